use std::sync::Arc;

use tokio::io::{AsyncReadExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tower::timeout::error::Elapsed;

use super::checks::{Store, find, one};
use super::{PATIENCE, until};

/// A TCP proxy whose open connections can go silent, as when a firewall forgets them.
pub struct Proxy {
    pub port: u16,
    events: Arc<Events>,
}

struct Events {
    silence: Notify,
    /// One permit for each silent connection that was sent a request.
    swallowed: Semaphore,
    /// One for each that its client then closed.
    closed: Semaphore,
}

impl Proxy {
    pub async fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (swallowed, closed) = (Semaphore::new(0), Semaphore::new(0));
        let events = Arc::new(Events { silence: Notify::new(), swallowed, closed });
        let shared = events.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, shared.clone()));
            }
        });
        Self { port, events }
    }

    /// Makes the connections that are open now go silent.
    pub fn silence(&self) {
        self.events.silence.notify_waiters();
    }

    /// Asserts that `store`, which must not retry, closes and replaces a silent connection, both when
    /// a request on it is dropped and when one times out.
    pub async fn assert_reconnects(&self, store: impl Store) {
        let one = || one(&store);
        let closed =
            |n| until("it is closed", async move || self.events.closed.available_permits() == n);
        let first = one().await.unwrap();

        self.silence();
        tokio::select! {
            result = one() => panic!("a silent connection gave {result:?}"),
            _ = self.events.swallowed.acquire() => {}
        }
        closed(1).await;
        assert_eq!(one().await.unwrap(), first + 1);

        self.silence();
        let error = timeout(PATIENCE, one()).await.expect("it has no timeout").unwrap_err();
        assert!(find::<Elapsed>(&error).is_some(), "{error}");
        assert_eq!(one().await.unwrap(), first + 2);
        closed(2).await;
    }
}

async fn relay(mut client: TcpStream, server: u16, events: Arc<Events>) {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await.unwrap();
    tokio::select! {
        biased;
        () = events.silence.notified() => {}
        _ = copy_bidirectional(&mut client, &mut server) => return,
    }
    if client.read_u8().await.is_err() {
        return;
    }
    events.swallowed.add_permits(1);
    _ = copy(&mut client, &mut sink()).await;
    events.closed.add_permits(1);
}
