//! A TCP proxy on loopback that delays, pauses, cuts and counts connections.
//!
//! The proxy has its own thread, so it needs no runtime and keeps working while a test blocks one.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

/// Forwards connections from `port` to a server. Dropping it closes the port and the connections.
///
/// A fault applies to all bytes that are sent after its method returns.
#[must_use]
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
}

#[derive(Default)]
struct Shared {
    settings: watch::Sender<Settings>,
    counts: Mutex<Counts>,
}

/// Connections are numbered from zero, in the order in which they were accepted.
#[derive(Default)]
struct Settings {
    server: u16,
    round_trip: Duration,
    connect_delay: Duration,
    cut_below: usize,
    silent_below: usize,
    holds_requests: bool,
    holds_replies: bool,
    paused_clients: Vec<IpAddr>,
}

#[derive(Default)]
struct Counts {
    accepted: usize,
    open: BTreeSet<usize>,
    round_trips: usize,
    request_bytes: usize,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        Self::delayed(server, Duration::ZERO)
    }

    pub fn delayed(server: u16, round_trip: Duration) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let _context = runtime.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let port = listener.local_addr().unwrap().port();

        let settings = watch::Sender::new(Settings { server, round_trip, ..Settings::default() });
        let shared = Arc::new(Shared { settings, counts: Mutex::default() });
        let proxy = Self { port, shared: shared.clone(), runtime: Some(runtime) };
        tokio::spawn(async move {
            loop {
                let (client, address) = listener.accept().await.expect("the proxy cannot accept");
                tokio::spawn(Connection::new(address.ip(), shared.clone()).run(client));
            }
        });
        proxy
    }

    /// Delays each reply that the server sends from now on. Replies do not delay each other.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.change(|it| it.round_trip = round_trip);
    }

    /// Makes new connections wait before they reach the server. The TCP handshake is not delayed.
    pub fn set_connect_delay(&self, delay: Duration) {
        self.change(|it| it.connect_delay = delay);
    }

    /// Sends new connections to another server. If nothing listens there, they are closed at once.
    pub fn retarget(&self, server: u16) {
        self.change(|it| it.server = server);
    }

    /// Closes the open connections, and discards the bytes in transit.
    pub fn cut(&self) {
        let accepted = self.connections();
        self.change(|it| it.cut_below = accepted);
    }

    /// Stops forwarding on the open connections, like a firewall that has dropped their state. New
    /// connections work.
    pub fn silence(&self) {
        let accepted = self.connections();
        self.change(|it| it.silent_below = accepted);
    }

    /// Stops forwarding on open and new connections, as a network partition does.
    pub fn pause(&self) {
        self.change(|it| (it.holds_requests, it.holds_replies) = (true, true));
    }

    /// Like `pause`, but only for the connections that come from `client`.
    pub fn pause_from(&self, client: IpAddr) {
        self.change(|it| it.paused_clients.push(client));
    }

    /// Stops forwarding replies on open and new connections. Requests still reach the server.
    pub fn hold_replies(&self) {
        self.change(|it| it.holds_replies = true);
    }

    /// Ends `silence`, the pauses and `hold_replies`, and delivers the bytes that they held back.
    pub fn resume(&self) {
        self.change(|it| {
            (it.silent_below, it.holds_requests, it.holds_replies) = (0, false, false);
            it.paused_clients.clear();
        });
    }

    /// Returns how many connections were ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.counts().accepted
    }

    /// Returns how many connections neither their client nor the proxy has closed.
    pub fn open_connections(&self) -> usize {
        self.shared.counts().open.len()
    }

    /// Returns how many of the open connections `silence` has stopped.
    pub fn silent_connections(&self) -> usize {
        let silent_below = self.shared.settings.borrow().silent_below;
        self.shared.counts().open.range(..silent_below).count()
    }

    /// Returns how often a client has sent bytes, either first or after a reply.
    pub fn round_trips(&self) -> usize {
        self.shared.counts().round_trips
    }

    /// Returns how many bytes clients have sent, including those that are held back.
    pub fn request_bytes(&self) -> usize {
        self.shared.counts().request_bytes
    }

    fn change(&self, change: impl FnOnce(&mut Settings)) {
        self.shared.settings.send_modify(change);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which panics inside another runtime.
        self.runtime.take().unwrap().shutdown_background();
    }
}

impl Shared {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap()
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Requests,
    Replies,
}

/// Bytes in transit. An empty chunk is the end of the stream.
struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
}

struct Connection {
    number: usize,
    client: IpAddr,
    is_answered: AtomicBool,
    shared: Arc<Shared>,
}

impl Connection {
    fn new(client: IpAddr, shared: Arc<Shared>) -> Self {
        let mut counts = shared.counts();
        let number = counts.accepted;
        counts.accepted += 1;
        counts.open.insert(number);
        drop(counts);
        Self { number, client, is_answered: true.into(), shared }
    }

    async fn run(self, mut client: TcpStream) {
        tokio::select! {
            () = self.until(|it| self.number < it.cut_below) => {}
            _ = self.relay(&mut client) => {}
        }
        self.shared.counts().open.remove(&self.number);
    }

    /// Reading never waits for writing, so the counts stay current during a fault.
    async fn relay(&self, client: &mut TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (requests, queued_requests) = unbounded_channel();
        let (replies, queued_replies) = unbounded_channel();
        let receive = async {
            self.read(Direction::Requests, from_client, requests).await;
            self.shared.counts().open.remove(&self.number);
            Ok(())
        };
        let forward = async {
            let mut server = self.connect().await?;
            let (from_server, to_server) = server.split();
            // If one direction fails, the other still delivers what it has.
            _ = tokio::join!(
                self.write(Direction::Requests, queued_requests, to_server),
                self.read(Direction::Replies, from_server, replies),
                self.write(Direction::Replies, queued_replies, to_client),
            );
            Ok(())
        };
        tokio::try_join!(receive, forward).map(drop)
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let delay = self.shared.settings.borrow().connect_delay;
        sleep_until(Instant::now() + delay).await;
        self.until_forwarding(Direction::Requests).await;
        let port = self.shared.settings.borrow().server;
        let server = TcpStream::connect(("127.0.0.1", port)).await?;
        server.set_nodelay(true)?;
        Ok(server)
    }

    async fn read(&self, direction: Direction, mut from: ReadHalf<'_>, to: UnboundedSender<Chunk>) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            // A reset is forwarded as the end of the stream.
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let mut due = Instant::now();
            match direction {
                Direction::Requests if length > 0 => {
                    let mut counts = self.shared.counts();
                    counts.round_trips += usize::from(self.is_answered.swap(false, SeqCst));
                    counts.request_bytes += length;
                }
                Direction::Requests => {}
                Direction::Replies => due += self.shared.settings.borrow().round_trip,
            }
            if to.send(Chunk { due, bytes: buffer[..length].to_vec() }).is_err() || length == 0 {
                return;
            }
        }
    }

    async fn write(
        &self,
        direction: Direction,
        mut from: UnboundedReceiver<Chunk>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(Chunk { due, bytes }) = from.recv().await {
            sleep_until(due).await;
            self.until_forwarding(direction).await;
            if let Direction::Replies = direction {
                self.is_answered.store(true, SeqCst);
            }
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    }

    async fn until_forwarding(&self, direction: Direction) {
        self.until(|it| {
            let is_held = match direction {
                Direction::Requests => it.holds_requests,
                Direction::Replies => it.holds_replies,
            };
            let is_paused = it.paused_clients.contains(&self.client);
            !is_held && !is_paused && self.number >= it.silent_below.max(it.cut_below)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&Settings) -> bool) {
        self.shared.settings.subscribe().wait_for(condition).await.unwrap();
    }
}

/// Sleeps on a thread, because Tokio's timer would add up to a millisecond to each round trip.
async fn sleep_until(due: Instant) {
    if due > Instant::now() {
        _ = spawn_blocking(move || thread::sleep(due.duration_since(Instant::now()))).await;
    }
}
