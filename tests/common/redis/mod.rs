//! Redis servers: alone, under Sentinel, and as a Cluster.

mod clients;
mod clock;
mod cluster;
mod sentinel;
mod server;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::{FromRedisValue, RedisResult};
use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tokio::time::timeout;
use tower_coalesce::store::Redis;

pub use self::clients::{call_tenants, with_password};
pub use self::cluster::Cluster;
pub use self::sentinel::{SERVICE, Sentinels};
pub use self::server::Server;
use super::checks::PASSWORD;
use super::{DeadPort, Process, until};

pub const DURABLE: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];
pub const VOLATILE: &[&str] = &["--appendonly", "no"];

/// What outlasts a restart of the server.
pub struct Site {
    pub port: DeadPort,
    folder: TempDir,
    has_own_clock: bool,
}

impl Site {
    pub fn new() -> Self {
        Self { port: DeadPort::new(), folder: tempdir().unwrap(), has_own_clock: false }
    }

    /// Returns a site whose server's clock `set_clock` can move.
    pub fn with_own_clock() -> Self {
        let site = Self { has_own_clock: true, ..Self::new() };
        clock::set(site.folder(), Duration::ZERO);
        site
    }

    /// Puts the running server's clock this far ahead of the machine's. A restart keeps that.
    pub async fn set_clock(&self, ahead: Duration) {
        clock::set(self.folder(), ahead);
        let before = SystemTime::now();
        let (seconds, micros): (u64, u64) = self.run(&["TIME"]).await;
        let read_at = UNIX_EPOCH + Duration::from_micros(seconds * 1_000_000 + micros) - ahead;
        // The server's time is rounded down.
        let expected = before - Duration::from_millis(1)..=SystemTime::now();
        assert!(expected.contains(&read_at), "the server's clock is not {ahead:?} ahead");
    }

    pub async fn start(&self, settings: &[&str]) -> Process {
        self.launch(&[], settings, "DBSIZE").await
    }

    /// Starts a server with a configuration file, which it may rewrite and reads again at a restart.
    pub async fn start_with_file(&self, file: &str, settings: &[&str]) -> Process {
        fs::write(self.folder().join("redis.conf"), file).unwrap();
        self.launch(&["./redis.conf"], settings, "PING").await
    }

    /// Starts a Sentinel that names `primary` for `SERVICE`, and never fails over. Unless `more`
    /// configuration gives it the primary's password, it does not learn of a failover either.
    pub async fn start_sentinel(&self, primary: u16, more: &str) -> Process {
        let file = format!("sentinel monitor {SERVICE} 127.0.0.1 {primary} 9\n{more}\n");
        self.start_with_file(&file, &["--sentinel"]).await
    }

    /// Starts a Cluster node that knows no other node.
    pub async fn start_cluster_node(&self, bus: &DeadPort, settings: &[&str]) -> Process {
        let cluster = ["--cluster-enabled", "yes", "--cluster-port", &bus.number().to_string()];
        self.start(&[&cluster, settings].concat()).await
    }

    /// Assigns all slots to this Cluster node, and waits until it serves them.
    pub async fn take_all_slots(&self) {
        self.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
        until("the Cluster is up", async || self.poll::<()>(&["GET", "a"]).await.is_some()).await;
    }

    /// Returns how often the server has run `command`, including the times that it refused to.
    pub async fn calls(&self, command: &str) -> u64 {
        let info = self.run::<redis::InfoDict>(&["INFO", "commandstats"]).await;
        let stats: String = info.get(&format!("cmdstat_{command}")).unwrap_or_default();
        let fields = stats.split(',').filter_map(|field| field.split_once('='));
        let counts = fields.filter(|(name, _)| matches!(*name, "calls" | "rejected_calls"));
        counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum()
    }

    /// The server is up once the command `probe` succeeds.
    async fn launch(&self, file: &[&str], settings: &[&str], probe: &str) -> Process {
        let mut command = Command::new("redis-server");
        command.args(file).args(["--bind", "127.0.0.1", "--port", &self.port.number().to_string()]);
        command.args(["--save", "", "--logfile", "log", "--requirepass", PASSWORD]).args(settings);
        command.current_dir(&self.folder);
        if self.has_own_clock {
            command.env("LD_PRELOAD", &*clock::LIBRARY);
        }
        let mut server = Process::restartable(command);
        server.until_up(async || self.try_run::<()>(&[probe]).await.is_ok()).await;
        server
    }

    /// Turns the running server into a replica of the one that `port` leads to.
    pub async fn follow(&self, port: u16) {
        self.run::<()>(&["CONFIG", "SET", "masterauth", PASSWORD]).await;
        self.run::<()>(&["REPLICAOF", "127.0.0.1", &port.to_string()]).await;
    }

    /// `rules` are the arguments of `ACL SETUSER`.
    pub async fn add_user(&self, rules: &str) {
        let words: Vec<_> = ["ACL", "SETUSER"].into_iter().chain(rules.split(' ')).collect();
        self.run(&words).await
    }

    pub async fn until_it_has(&self, key: &str) {
        until("the key is there", async || self.try_run(&["EXISTS", key]).await == Ok(true)).await;
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        url(self.port.number())
    }

    pub fn store(&self) -> Redis {
        Redis::new(&self.url(), "clock").unwrap()
    }

    /// Runs a command on a connection of its own.
    pub async fn run<R: FromRedisValue>(&self, words: &[&str]) -> R {
        self.try_run(words).await.unwrap()
    }

    /// A number that `INFO` reports.
    pub async fn info(&self, name: &str) -> u64 {
        self.run::<redis::InfoDict>(&["INFO"]).await.get(name).unwrap()
    }

    /// Returns a field of `INFO`, or `None` if the field is missing or the server does not answer
    /// within a second.
    pub async fn field(&self, name: &str) -> Option<String> {
        self.poll::<redis::InfoDict>(&["INFO"]).await?.get(name)
    }

    /// Runs a command on a server that may be down or frozen.
    pub async fn poll<R: FromRedisValue>(&self, words: &[&str]) -> Option<R> {
        timeout(Duration::from_secs(1), self.try_run(words)).await.ok()?.ok()
    }

    pub async fn try_run<R: FromRedisValue>(&self, words: &[&str]) -> RedisResult<R> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        redis::Cmd::new().arg(words).query_async(&mut connection).await
    }
}

/// Returns a URL for the Sentinels at these ports. It already has a query.
pub fn sentinel_url(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    let hosts = hosts.join(",");
    format!("redis+sentinel://:{PASSWORD}@{hosts}/{SERVICE}?sentinel_password={PASSWORD}")
}

pub fn url(port: u16) -> String {
    format!("redis://:{PASSWORD}@127.0.0.1:{port}")
}
