//! A TCP proxy that makes a server on loopback seem far away.
//!
//! It runs on plain threads, since Tokio's timer would add up to a millisecond of its own.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(5);

/// Returns the proxy's address. It runs until the process ends.
pub fn start(server: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming() {
            client.and_then(|client| relay(client, server)).expect("the proxy connects");
        }
    });
    Ok(address)
}

/// Holds each piece of a reply for [`DELAY`], without holding up the next.
fn relay(client: TcpStream, server: SocketAddr) -> io::Result<()> {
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
            let _ = hold.send((Instant::now() + DELAY, buffer[..length].to_vec()));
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
