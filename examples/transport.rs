//! A transport written by hand, for a server that reads a count and answers with a first value.
//! `docs/transports.md` has the rules that it follows.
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
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{CoalesceLayer, Count, Range};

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

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let client = Arc::new(Client { server: start_server().await?, idle: Mutex::default() });
    let clock = ServiceBuilder::new()
        .layer(CoalesceLayer::new().close_on_regression(true))
        .timeout(Duration::from_secs(2))
        .service_fn(move |count| client.clone().allocate(count));

    let stamps = try_join_all((0..100).map(|_| clock.fresh())).await?;
    println!("timestamps {} to {}; requests: {}", stamps[0], stamps[99], clock.stats().requests);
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
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    Ok(address)
}
