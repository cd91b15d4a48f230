//! A MariaDB server on loopback.

use std::fs::File;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};
use tempfile::{TempDir, tempdir};
use tokio::process::Command;

use crate::common::checks::PASSWORD;
use crate::common::{DeadPort, Process, prints};

pub struct Server {
    pub process: Process,
    pub port: DeadPort,
    folder: TempDir,
}

impl Server {
    /// Starts a server with the database `shop` and its user `app`.
    pub async fn start(settings: &[&str]) -> Self {
        let (folder, port) = (tempdir().unwrap(), DeadPort::new());
        let user = prints(Command::new("id").arg("-un")).await;
        let shared = [
            "--no-defaults".to_owned(),
            format!("--user={}", user.trim()),
            format!("--datadir={}/data", folder.path().display()),
            format!("--tmpdir={}", folder.path().display()),
            "--innodb-log-file-size=4M".to_owned(),
        ];
        let install = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        prints(Command::new("mariadb-install-db").args(&shared).args(install)).await;

        let mut command = Command::new("/usr/sbin/mariadbd");
        command.args(shared).args(["--bind-address=127.0.0.1", "--socket=socket"]);
        command.arg(format!("--port={}", port.number()));
        // Defaults that lose commits and store wrong numbers, unless the driver sets its own.
        command.args(["--autocommit=0", "--sql-mode="]).args(settings);
        command.stderr(File::create(folder.path().join("log")).unwrap());
        let mut server = Self { process: Process::restartable(command), port, folder };
        server.until_up().await;
        let user = format!("CREATE USER app@localhost IDENTIFIED BY '{PASSWORD}'");
        server
            .sql(&format!("CREATE DATABASE shop; {user}; GRANT ALL ON shop.* TO app@localhost"))
            .await;
        server
    }

    /// Kills the server with SIGKILL, and starts it again.
    pub async fn restart(&mut self) {
        self.process.restart().await;
        self.until_up().await;
    }

    /// Runs statements as the administrator.
    pub async fn sql(&self, sql: &str) {
        let mut connection = Conn::new(self.administrator()).await.unwrap();
        let mut results = connection.query_iter(format!("{sql}; COMMIT")).await.unwrap();
        while !results.is_empty() {
            results.for_each(drop).await.unwrap();
        }
    }

    pub async fn has_rows(&self, query: &str) -> bool {
        let mut connection = Conn::new(self.administrator()).await.unwrap();
        connection.exec_first::<Row, _, _>(query, ()).await.unwrap().is_some()
    }

    async fn until_up(&mut self) {
        let options = self.administrator();
        self.process.until_up(async || Conn::new(options.clone()).await.is_ok()).await;
    }

    fn administrator(&self) -> OptsBuilder {
        let socket = format!("{}/data/socket", self.folder.path().display());
        OptsBuilder::default().socket(Some(socket)).user(Some("root"))
    }
}

pub fn url(port: u16) -> String {
    format!("mysql://app:{PASSWORD}@127.0.0.1:{port}/shop")
}
