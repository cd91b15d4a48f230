//! The real upstreams, each on a free loopback port.

#[path = "../../examples/timelock/oracle/mod.rs"]
mod oracle;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tower::{BoxError, ServiceExt, service_fn};
use tower_coalesce::{Count, Range, Timestamp, store};

use crate::common::Upstream;
use crate::proxy::Proxy;

/// So that an overloaded contestant is slow, and does not time out and retry.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Servers {
    oracle: SocketAddr,
    redis: Redis,
    _oracle_runtime: Runtime,
    _state: TempDir,
}

struct Redis {
    address: SocketAddr,
    proxy: Proxy,
    process: Child,
}

impl Servers {
    pub fn start() -> Result<Self> {
        let state = tempfile::tempdir()?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let oracle = listener.local_addr()?;
        runtime.spawn(axum::serve(listener, oracle::app(state.path())?).into_future());
        let redis = Redis::start(state.path())?;
        runtime.block_on(plain_counter(redis.address.port()).create())?;
        Ok(Self { oracle, redis, _oracle_runtime: runtime, _state: state })
    }

    pub fn http(&self) -> impl Upstream {
        let url = format!("http://{}", self.oracle);
        store::TimeLock::new([url], "bench").unwrap().timeout(TIMEOUT).map_err(BoxError::from)
    }

    pub fn redis(&self) -> impl Upstream {
        plain_counter(self.redis.address.port()).map_err(BoxError::from)
    }

    pub fn far_redis(&self) -> impl Upstream {
        plain_counter(self.redis.proxy.port).map_err(BoxError::from)
    }

    /// What the shortest program gets.
    pub fn default_store(&self) -> impl Upstream {
        let url = format!("redis://{}", self.redis.address);
        store::Any::new(&url, "default").unwrap().map_err(BoxError::from)
    }

    /// What a program without this crate would send.
    pub async fn bare_incrby(&self) -> impl Upstream + use<> {
        let client = redis::Client::open(format!("redis://{}", self.redis.address)).unwrap();
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT));
        let connection =
            client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        service_fn(move |count: Count| {
            let mut connection = connection.clone();
            async move {
                let mut incrby = redis::cmd("INCRBY");
                let last = incrby.arg("bare").arg(count.get()).query_async(&mut connection).await?;
                Ok(Range::ending_at(Timestamp::new(last), count)?)
            }
        })
    }
}

/// The cheapest counter, which hides the least of the contestants' own costs.
fn plain_counter(port: u16) -> store::Redis {
    let redis = store::Redis::new(&format!("redis://127.0.0.1:{port}"), "plain").unwrap();
    redis.hybrid(false).assume_safe(true).timeout(TIMEOUT)
}

impl Redis {
    /// Runs with the stock settings. They keep no log, so the disk does not hide other costs.
    fn start(folder: &Path) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let proxy = Proxy::delayed(address.port(), Duration::from_millis(5));
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
            .current_dir(folder)
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start `redis-server`")?;
        let redis = Self { address, proxy, process };
        let start = Instant::now();
        while TcpStream::connect(address).is_err() {
            ensure!(start.elapsed() < Duration::from_secs(10), "Redis does not start");
            thread::sleep(Duration::from_millis(10));
        }
        Ok(redis)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
