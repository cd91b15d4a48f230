use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, tempdir};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::OnceCell;
use tower_coalesce::store::Postgres;

use super::checks::PASSWORD;
use super::{DeadPort, Process, prints, run, until};

/// The user that runs the servers if the tests run as root. PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// `test` needs no password, `app` does, `secure` needs TLS too, and `client` a certificate.
const ACCESS: &str = "local all test trust
host all,replication test 127.0.0.1/32 trust
host all app 127.0.0.1/32 scram-sha-256
hostssl all secure 127.0.0.1/32 scram-sha-256
hostssl all client 127.0.0.1/32 cert
";

pub struct Server {
    process: Option<Process>,
    pub port: DeadPort,
    tools: PathBuf,
    folder: TempDir,
}

impl Server {
    /// A running server with the example's schema.
    pub async fn new() -> Self {
        let mut server = Self::unstarted().await;
        server.init().await;
        fs::write(server.folder().join("data/pg_hba.conf"), ACCESS).unwrap();
        server.start().await;
        server.sql(include_str!("../../examples/postgres/schema.sql")).await;
        let role = |name| format!("CREATE ROLE {name} SUPERUSER LOGIN PASSWORD '{PASSWORD}';");
        let roles = ["app", "secure", "client"].map(role).concat();
        // This is the default only from version 14.
        server.sql(&format!("SET password_encryption = 'scram-sha-256'; {roles}")).await;
        server
    }

    /// Writes the data folder. `initdb` is slow, so it runs only once in each process.
    async fn init(&self) {
        static FILES: OnceCell<Vec<(PathBuf, Option<Vec<u8>>)>> = OnceCell::const_new();
        let files = FILES.get_or_init(async || {
            let init = ["--username=test", "--no-locale", "--encoding=UTF8", "--no-sync"];
            prints(self.tool("initdb").args(init).arg("template")).await;
            read_tree(&self.folder().join("template"))
        });
        let (data, owner) = (self.folder().join("data"), self.folder().metadata().unwrap());
        for (path, content) in files.await {
            let path = data.join(path);
            match content {
                Some(content) => fs::write(&path, content).unwrap(),
                None => DirBuilder::new().mode(0o700).create(&path).unwrap(),
            }
            chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
    }

    /// Starts an asynchronous standby, and waits until it is attached.
    pub async fn standby(&self) -> Self {
        let count = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'";
        let before = self.sql(count).await;
        let standby = Self::standby_of(self.port.number()).await;
        until("the standby is attached", async || self.sql(count).await != before).await;
        standby
    }

    /// Starts a standby, for which this server's commits wait from now on.
    pub async fn synchronous_standby(&self) -> Self {
        let standby = Self::standby_of(self.port.number()).await;
        self.make_standby_synchronous().await;
        standby
    }

    /// Makes this server's commits wait for its only standby.
    pub async fn make_standby_synchronous(&self) {
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        // A reload would reach the checkpointer, which turns the waiting on, only some time later.
        self.sql("SELECT pg_reload_conf()").await;
        self.sql("CHECKPOINT").await;
        let state = "SELECT sync_state FROM pg_stat_replication";
        until("the standby is synchronous", async || self.sql(state).await == "sync").await;
    }

    /// Starts an asynchronous standby of the server that `port` leads to.
    pub async fn standby_of(port: u16) -> Self {
        let mut standby = Self::unstarted().await;
        prints(standby.copy_from(port).args(["--pgdata=data", "--write-recovery-conf"])).await;
        standby.start().await;
        standby
    }

    /// Waits until this standby has replayed the counter `orders` up to `last`.
    pub async fn until_it_has(&self, last: u64) {
        let has = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SELECT last >= {last} FROM counters WHERE name = 'orders'"
        );
        until("the standby has caught up", async || self.sql(&has).await.ends_with('t')).await;
    }

    /// Changes a setting, also for open sessions and across restarts.
    pub async fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {setting} = '{value}'")).await;
        self.sql("SELECT pg_reload_conf()").await;
        let show = format!("SHOW {setting}");
        until("the setting applies", async || self.sql(&show).await == value).await;
    }

    /// Moves the clock that the user `app` sees by an `interval`, such as `1 hour`. The first call
    /// applies only to later sessions.
    pub async fn set_clock_ahead(&self, interval: &str) {
        let shadow = format!(
            "SET synchronous_commit = on; ALTER ROLE app SET search_path = public, pg_catalog; \
             CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql \
             AS $$SELECT pg_catalog.clock_timestamp() + interval '{interval}'$$"
        );
        self.sql(&shadow).await;
    }

    /// Takes the copy that `restore` goes back to.
    pub async fn back_up(&self) {
        prints(self.copy_from(self.port.number()).arg("--pgdata=backup")).await;
    }

    pub async fn restore(&mut self) {
        self.crash().await;
        fs::rename(self.folder().join("data"), self.folder().join("lost")).unwrap();
        fs::rename(self.folder().join("backup"), self.folder().join("data")).unwrap();
        self.start().await;
    }

    /// Locks the rows that meet `condition`, until the result is dropped.
    pub async fn lock_rows(&self, condition: &str) -> impl Sized + use<> {
        self.hold(&format!("SELECT FROM counters WHERE {condition} FOR UPDATE")).await
    }

    /// Runs `sql` in a transaction that stays open until the result is dropped.
    pub async fn hold(&self, sql: &str) -> impl Sized + use<> {
        let url = self.url() + "?application_name=psql";
        let (holder, driver) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(driver);
        holder
            .batch_execute(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {sql}"))
            .await
            .unwrap();
        holder
    }

    /// Starts PgBouncer in transaction mode, with one connection to this server.
    pub async fn pooler(&self) -> (Process, DeadPort) {
        self.pooler_to(self.port.number()).await
    }

    /// Like `pooler`, for whichever server the port `server` leads to.
    pub async fn pooler_to(&self, server: u16) -> (Process, DeadPort) {
        let port = DeadPort::new();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_file = users\n\
             auth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = 1\n\
             server_login_retry = 1\n",
            port.number()
        );
        self.write("pgbouncer.ini", settings.as_bytes());
        self.write("users", format!("\"app\" \"{PASSWORD}\"\n").as_bytes());
        let mut command = self.command("pgbouncer");
        command.args(["-q", "pgbouncer.ini"]);
        let mut process = Process::restartable(command);
        process.until_up(async || self.accepts(&app_url(port.number())).await).await;
        (process, port)
    }

    async fn unstarted() -> Self {
        let tools = prints(Command::new("pg_config").arg("--bindir")).await.trim().into();
        let folder = tempdir().unwrap();
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { process: None, port: DeadPort::new(), tools, folder }
    }

    pub async fn start(&mut self) {
        let mut command = self.tool("postgres");
        command.args(["-h", "127.0.0.1", "-p", &self.port.number().to_string()]);
        command.arg("-k").arg(self.folder());
        // Defaults that lose commits, fail concurrent updates and hide warnings, unless the store
        // sets its own.
        command.args(["--synchronous_commit=off", "--wal_writer_delay=10s"]);
        command
            .args(["--default_transaction_isolation=serializable", "--client_min_messages=error"]);
        command.stderr(File::create(self.folder().join("log")).unwrap());
        let mut process = Process::start(&mut command);
        // A standby refuses serializable transactions, but lets a client connect.
        process.until_up(async || self.accepts(&self.url()).await).await;
        self.process = Some(process);
    }

    /// SIGQUIT ends the backends too, and flushes nothing: the next start is a crash recovery.
    pub async fn crash(&mut self) {
        self.process.take().unwrap().stop("QUIT").await;
    }

    /// Shuts the server down cleanly, and starts it again.
    pub async fn restart(&mut self) {
        self.process.take().unwrap().stop("INT").await;
        self.start().await;
    }

    /// Returns the running server's main process.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server is down")
    }

    pub async fn promote(&self) {
        prints(self.tool("pg_ctl").arg("promote")).await;
    }

    pub async fn sql(&self, sql: &str) -> String {
        self.sql_at(&self.url(), sql).await
    }

    pub async fn sql_at(&self, url: &str, sql: &str) -> String {
        prints(self.tool("psql").args([url, "-XAtc", sql])).await.trim().to_owned()
    }

    /// Writes a file that only the server can read.
    pub fn write(&self, name: &str, content: &[u8]) {
        use std::os::unix::fs::PermissionsExt;
        let (path, owner) = (self.folder().join(name), self.folder().metadata().unwrap());
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// Returns what the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("log")).unwrap()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        url(&[self.port.number()])
    }

    pub fn store(&self) -> Postgres {
        Postgres::new(&self.url(), "orders").unwrap()
    }

    /// Returns whether a query through `url` reaches a server.
    pub async fn answers(&self, url: &str) -> bool {
        run(self.tool("psql").args([url, "-Xc", "SELECT"])).await.status.success()
    }

    async fn accepts(&self, url: &str) -> bool {
        // `psql` takes long to start, so it first waits for the port to open.
        let config: tokio_postgres::Config = url.parse().unwrap();
        TcpStream::connect(("127.0.0.1", config.get_ports()[0])).await.is_ok()
            && run(self.tool("psql").args([url, "-Xc", ""])).await.status.success()
    }

    fn copy_from(&self, port: u16) -> Command {
        let mut command = self.tool("pg_basebackup");
        command.args(["--checkpoint=fast", "--no-sync", "--dbname", &url(&[port])]);
        command
    }

    fn tool(&self, name: &str) -> Command {
        self.command(self.tools.join(name))
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let owner = self.folder().metadata().unwrap();
        let mut command = Command::new(program.as_ref());
        command.uid(owner.uid()).gid(owner.gid()).current_dir(&self.folder).env("PGDATA", "data");
        command.env("HOME", self.folder());
        command
    }
}

/// SIGKILL alone would leave the server's shared memory behind.
impl Drop for Server {
    fn drop(&mut self) {
        self.process.iter().for_each(Process::wake);
        _ = self.tool("pg_ctl").args(["stop", "--mode=immediate"]).as_std_mut().output();
    }
}

/// Returns each folder and file under `root`, with a file's content. Parents come first.
fn read_tree(root: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let (mut tree, mut unread) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = unread.pop() {
        let content = path.is_file().then(|| fs::read(&path).unwrap());
        if content.is_none() {
            unread.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        tree.push((path.strip_prefix(root).unwrap().to_owned(), content));
    }
    tree
}

pub fn url(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://test@{}/postgres", hosts.join(","))
}

pub fn app_url(port: u16) -> String {
    format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/postgres")
}
