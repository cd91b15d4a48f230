//! The network between a client and its server: an address that can move, and replies that can be
//! slow or held back.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

pub struct Link {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    server: AtomicU16,
    delay: Duration,
    is_held: watch::Sender<bool>,
    connections: AtomicUsize,
    round_trips: AtomicUsize,
}

impl Link {
    pub async fn to(server: u16) -> Self {
        Self::delayed(server, Duration::ZERO).await
    }

    /// Every reply takes at least `delay`.
    pub async fn delayed(server: u16, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared { server: server.into(), delay, ..Shared::default() });
        let link = Self { port, shared: shared.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                shared.connections.fetch_add(1, SeqCst);
                tokio::spawn(shared.clone().relay(client));
            }
        });
        link
    }

    /// Leads new connections to another server. The open ones stay where they are.
    pub fn move_to(&self, server: u16) {
        self.shared.server.store(server, SeqCst);
    }

    /// Holds back what the server sends, until `release`.
    pub fn hold(&self) {
        self.shared.is_held.send_replace(true);
    }

    pub fn release(&self) {
        self.shared.is_held.send_replace(false);
    }

    /// How many were ever opened.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// How often a client has spoken, having had a reply since it last did.
    pub fn round_trips(&self) -> usize {
        self.shared.round_trips.load(SeqCst)
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.server.load(SeqCst))).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let is_answered = AtomicBool::new(true);

        let requests = async {
            let mut bytes = vec![0; 1 << 16];
            while let length @ 1.. = from_client.read(&mut bytes).await? {
                self.round_trips.fetch_add(is_answered.swap(false, SeqCst).into(), SeqCst);
                to_server.write_all(&bytes[..length]).await?;
            }
            to_server.shutdown().await
        };
        let replies = async {
            let (mut bytes, mut is_held) = (vec![0; 1 << 16], self.is_held.subscribe());
            while let length @ 1.. = from_server.read(&mut bytes).await? {
                // Even an empty sleep lasts until the timer's next tick.
                if !self.delay.is_zero() {
                    sleep(self.delay).await;
                }
                is_held.wait_for(|is_held| !is_held).await.unwrap();
                is_answered.store(true, SeqCst);
                to_client.write_all(&bytes[..length]).await?;
            }
            to_client.shutdown().await
        };
        tokio::try_join!(requests, replies).map(drop)
    }
}
