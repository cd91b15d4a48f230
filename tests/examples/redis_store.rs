#[path = "../../examples/redis/transport.rs"]
mod transport;

use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower::{Layer, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, ErrorKind};

use crate::support::{DeadPort, Process, Proxy, Traffic, example, fails_with, prints, until};

const DURABLE: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];
const VOLATILE: &[&str] = &["--appendonly", "no"];

/// What outlasts a restart of the server.
struct Site {
    port: DeadPort,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        Self { port: DeadPort::new(), folder: tempdir().unwrap() }
    }

    async fn start(&self, persistence: &[&str]) -> Process {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.port.number().to_string()]);
        command.args(["--save", "", "--logfile", "log"]).args(persistence);
        let mut server = Process::start(command.current_dir(&self.folder));
        let probe = transport::counter(&self.port.url("redis"), "probe").unwrap();
        server.until_up(async || probe.clone().oneshot(Count::ONE).await.is_ok()).await;
        server
    }

    fn client(&self) -> Coalesce {
        CoalesceLayer::new().layer(transport::counter(&self.port.url("redis"), "clock").unwrap())
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn two_clients_stay_unique_and_fresh_across_a_kill_with_appendfsync_always() {
    let site = Site::new();
    let server = site.start(DURABLE).await;
    let traffic = Traffic::start(&[site.client(), site.client()]);
    traffic.flows().await;

    let errors = traffic.errors();
    server.kill().await;
    until("calls fail", async || traffic.errors() > errors).await;
    let _server = site.start(DURABLE).await;
    traffic.flows().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn kill_without_persistence_is_a_regression() {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    let clock = site.client();
    let range = clock.ranges().fresh(Count::new(1000).unwrap()).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (1, 1000));

    server.kill().await;
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Upstream);
    let _server = site.start(VOLATILE).await;
    assert_eq!(clock.fresh().await.unwrap_err().kind(), ErrorKind::Regressed);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn silent_connection_is_replaced() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let proxy = Proxy::to(site.port.number()).await;
    let url = format!("redis://127.0.0.1:{}", proxy.port);
    proxy.assert_reconnects(transport::counter(&url, "clock").unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn example_prints_its_timestamps() {
    let (site, mut example) = (Site::new(), example("redis"));
    let _server = site.start(DURABLE).await;
    let output = prints(example.arg(site.port.url("redis"))).await;
    assert_eq!(output, "timestamps 1 to 100; requests: 1\n");
}

#[tokio::test]
async fn bad_or_unreachable_url_gets_one_line() {
    let dead = DeadPort::new();
    fails_with(example("redis").arg(dead.url("redis")), "cannot connect to 127.0.0.1:").await;
    fails_with(example("redis").arg(dead.url("http")), "bad URL").await;
}
