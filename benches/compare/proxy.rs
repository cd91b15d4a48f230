//! A TCP proxy that makes a server on loopback seem far away.
//!
//! It runs on plain threads, since Tokio's timer would add up to a millisecond of its own.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub struct Proxy {
    pub address: SocketAddr,
    accepted: Arc<AtomicUsize>,
}

impl Proxy {
    /// How many it has ever accepted.
    #[allow(dead_code, reason = "only the benchmark of the stores asks")]
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }
}

/// Adds `delay` to each round trip. It runs until the process ends.
pub fn start(server: SocketAddr, delay: Duration) -> io::Result<Proxy> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = Proxy { address: listener.local_addr()?, accepted: Arc::default() };
    let accepted = proxy.accepted.clone();
    thread::spawn(move || {
        for client in listener.incoming() {
            accepted.fetch_add(1, Ordering::Relaxed);
            client.and_then(|client| relay(client, server, delay)).expect("the proxy connects");
        }
    });
    Ok(proxy)
}

/// Holds each piece of a reply for `delay`, without holding up the next.
fn relay(client: TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(server)?));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;

    let (from, to) = (client.clone(), server.clone());
    thread::spawn(move || {
        // A client may leave with a reset. Either way, this ends the other two threads.
        let _ = io::copy(&mut &*from, &mut &*to);
        to.shutdown(Shutdown::Both)
    });
    let (hold, held) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 16_384];
        while let Ok(length @ 1..) = (&*server).read(&mut buffer) {
            let _ = hold.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        held.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            (&*client).write_all(&bytes)
        })
    });
    Ok(())
}
