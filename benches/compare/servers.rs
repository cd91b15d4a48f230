//! The real upstreams, each on a free loopback port, reached through the library's stores.

#[path = "../../examples/timelock/oracle/mod.rs"]
mod oracle;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tower::{BoxError, ServiceExt};
use tower_coalesce::store;

use crate::common::Upstream;
use crate::proxy::Proxy;

/// So that an overloaded contestant is slow, and does not time out and retry.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Servers {
    oracle: SocketAddr,
    redis: Option<Redis>,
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
        Ok(Self { oracle, redis, _oracle_runtime: runtime, _state: state })
    }

    pub fn has_redis(&self) -> bool {
        self.redis.is_some()
    }

    pub fn http(&self) -> impl Upstream {
        let url = format!("http://{}", self.oracle);
        store::TimeLock::new([url], "bench").unwrap().timeout(TIMEOUT).map_err(BoxError::from)
    }

    pub fn redis(&self, far: bool) -> impl Upstream {
        let redis = self.redis.as_ref().expect("Redis runs");
        let port = if far { redis.proxy.port } else { redis.address.port() };
        store::Redis::new(&format!("redis://127.0.0.1:{port}"), "bench")
            .unwrap()
            .timeout(TIMEOUT)
            .map_err(BoxError::from)
    }
}

impl Redis {
    /// Runs without persistence, so that the disk does not drown out the contestants. `None` if
    /// Redis is not installed.
    fn start(folder: &Path) -> Result<Option<Self>> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let proxy = Proxy::delayed(address.port(), Duration::from_millis(5));
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .current_dir(folder)
            .stdout(Stdio::null())
            .spawn();
        let redis = match process {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            process => Self { address, proxy, process: process? },
        };
        let start = Instant::now();
        while TcpStream::connect(address).is_err() {
            ensure!(start.elapsed() < Duration::from_secs(10), "Redis does not start");
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Some(redis))
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
