#![cfg(unix)]

#[path = "../../examples/postgres/order_id.rs"]
mod order_id;
#[path = "../../examples/postgres/transport.rs"]
mod transport;

use std::fs::File;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;

use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tokio_postgres::NoTls;
use tower::Layer;
use tower_coalesce::{Coalesce, CoalesceLayer};

use crate::support::{DeadPort, Process, Proxy, Traffic, example, fails_with, prints, until};
use order_id::OrderId;

/// Whom the server runs as when the tests run as root, which it refuses.
const NOBODY: u32 = 65534;

struct Server {
    process: Option<Process>,
    port: DeadPort,
    tools: PathBuf,
    folder: TempDir,
}

impl Server {
    async fn new() -> Self {
        let tools = prints(Command::new("pg_config").arg("--bindir")).await.trim().into();
        let folder = tempdir().unwrap();
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut server = Self { process: None, port: DeadPort::new(), tools, folder };
        let init = ["--username=test", "--auth=trust", "--no-locale", "--no-sync"];
        prints(server.tool("initdb").args(init)).await;
        server.start().await;
        let schema = include_str!("../../examples/postgres/schema.sql");
        prints(server.tool("psql").args([&server.url(), "--command", schema])).await;
        server
    }

    fn tool(&self, name: &str) -> Command {
        let owner = self.folder.path().metadata().unwrap();
        let mut command = Command::new(self.tools.join(name));
        command.uid(owner.uid()).gid(owner.gid()).current_dir(&self.folder).env("PGDATA", "data");
        command
    }

    async fn start(&mut self) {
        let mut command = self.tool("postgres");
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &self.port.number().to_string()]);
        // Defaults that lose commits and fail concurrent updates, unless the transport sets its own.
        command.args(["--synchronous_commit=off", "--wal_writer_delay=10s"]);
        command.arg("--default_transaction_isolation=serializable");
        command.stderr(File::create(self.folder.path().join("log")).unwrap());
        let url = self.url();
        let process = self.process.insert(Process::start(&mut command));
        process.until_up(async || tokio_postgres::connect(&url, NoTls).await.is_ok()).await;
    }

    /// SIGQUIT ends the backends too, and flushes nothing: the next start is a crash recovery.
    async fn crash(&mut self) {
        self.process.take().unwrap().stop("QUIT").await;
    }

    fn url(&self) -> String {
        url(self.port.number())
    }

    fn client(&self) -> Coalesce<OrderId> {
        CoalesceLayer::new().layer(transport::counter(&self.url(), "orders").unwrap())
    }
}

/// SIGKILL alone would leave the server's shared memory behind.
impl Drop for Server {
    fn drop(&mut self) {
        _ = self.tool("pg_ctl").args(["stop", "--mode=immediate"]).as_std_mut().output();
    }
}

fn url(port: u16) -> String {
    format!("postgres://test@127.0.0.1:{port}/postgres")
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn two_clients_stay_unique_and_fresh_across_a_crash() {
    let mut server = Server::new().await;
    let traffic = Traffic::start(&[server.client(), server.client()]);
    traffic.flows().await;

    let errors = traffic.errors();
    server.crash().await;
    until("calls fail", async || traffic.errors() > errors).await;
    server.start().await;
    traffic.flows().await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn silent_connection_is_replaced() {
    let server = Server::new().await;
    let proxy = Proxy::to(server.port.number()).await;
    proxy.assert_reconnects(transport::counter(&url(proxy.port), "orders").unwrap()).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn example_prints_its_ids_and_refuses_a_missing_row() {
    let server = Server::new().await;
    let output = prints(example("postgres").arg(server.url())).await;
    assert_eq!(output, "OrderId(1) to OrderId(100); requests: 1\n");

    let args = [&server.url(), "--counter", "' OR ''='"];
    fails_with(example("postgres").args(args), "no counter is named").await;
}

#[tokio::test]
async fn bad_or_unreachable_url_gets_one_line() {
    let dead = DeadPort::new();
    fails_with(example("postgres").arg(url(dead.number())), "error connecting to server").await;
    fails_with(example("postgres").arg("nonsense"), "invalid connection string").await;
}
