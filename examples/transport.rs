//! A transport written by hand, for a server that reads a count and answers with a first value.
//! `docs/transports.md` has the rules that it follows, and `docs/production.md` explains the order
//! of the layers.
//!
//! ```text
//! cargo run --example transport
//! ```

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};
use tower::retry::Policy;
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const CALLER_DEADLINE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const RETRIES: u32 = 5;

struct Client {
    server: SocketAddr,
    idle: Mutex<Vec<TcpStream>>,
}

impl Client {
    /// Takes a connection from the pool, and returns it only after reading the reply. If this future
    /// fails or is dropped, the connection closes, so no other request can read that reply.
    async fn allocate(self: Arc<Self>, count: Count) -> Result<Range, BoxError> {
        let idle = self.idle.lock().unwrap().pop();
        let mut stream = match idle {
            Some(stream) => stream,
            None => TcpStream::connect(self.server).await?,
        };
        stream.write_u32(count.get()).await?;
        let first = stream.read_u64().await?;
        self.idle.lock().unwrap().push(stream);
        Ok(Range::starting_at(first.into(), count)?)
    }
}

/// Retries transient failures, and doubles the pause each time. A retry is always safe: if the
/// failed attempt took a range, that range becomes a gap.
#[derive(Clone, Default)]
struct Backoff {
    retries: u32,
}

impl Policy<Count, Range, BoxError> for Backoff {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Count, result: &mut Result<Range, BoxError>) -> Option<Sleep> {
        let error = result.as_ref().err()?;
        let is_transient = error.is::<io::Error>() || error.is::<Elapsed>();
        if !is_transient || self.retries == RETRIES {
            return None;
        }
        eprintln!("retrying: {error}");
        let pause = FIRST_PAUSE * (1 << self.retries);
        self.retries += 1;
        Some(sleep(pause))
    }

    fn clone_request(&mut self, count: &Count) -> Option<Count> {
        Some(*count)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let client = Arc::new(Client { server: start_server().await?, idle: Mutex::default() });

    // The layers beneath the coalescer act once for each batch.
    let clock = ServiceBuilder::new()
        // The retries can outlast the callers' deadline. Letting the request finish keeps its
        // connection, and records the cause of an outage.
        .layer(CoalesceLayer::new().finish_abandoned(true))
        .retry(Backoff::default())
        .timeout(ATTEMPT_TIMEOUT)
        .service_fn(move |count| client.clone().allocate(count));

    // Pass the highest value in your data, so that a counter that went backwards is refused.
    clock.observe(Timestamp::new(0));

    // The layers above it act once for each call. `load_shed` refuses calls while the queue is full,
    // because `timeout` does not cover the wait in `poll_ready`.
    let stamps = ServiceBuilder::new().load_shed().timeout(CALLER_DEADLINE).service(clock.clone());

    let values = try_join_all((0..100).map(|_| stamps.clone().oneshot(()))).await?;
    println!("timestamps {} to {}; requests: {}", values[0], values[99], clock.stats().requests);
    Ok(())
}

/// Stands in for your store. A real store makes its counter durable before it answers.
async fn start_server() -> io::Result<SocketAddr> {
    async fn answer(mut stream: TcpStream) -> io::Result<()> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        loop {
            let count = stream.read_u32().await?;
            stream.write_u64(NEXT.fetch_add(count.into(), Ordering::SeqCst)).await?;
        }
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        // Close the first connection, so that there is a failure to retry.
        drop(listener.accept().await);
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    Ok(address)
}
