//! Runs the parts of the shared suite that need direct access to a server.

use tower_coalesce::store::{Any, Memory};

use crate::common::checks::ODD_NAMES;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::suite::connections::{Connected, manages_its_connections};
use crate::common::suite::stored::{
    Stored, continues_from_its_number_and_never_wraps, names_stay_text,
};
use crate::common::{PATIENCE, postgres, redis, until};
use crate::hybrid::now;

fn open(url: &str) -> Any {
    Any::new(url, "commits").unwrap().timeout(PATIENCE)
}

async fn keeps_plain_counters(store: &Any, stored: &impl Stored) {
    assert_eq!(names_stay_text(store, stored).await, [1; ODD_NAMES.len()]);
    continues_from_its_number_and_never_wraps(store, stored).await;
}

#[tokio::test]
async fn memory_keeps_its_counters() {
    let memory = Memory::new().values::<i64>();
    keeps_plain_counters(&memory.clone().values().into(), &memory).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_keeps_its_counters_and_connections() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    keeps_plain_counters(&open(&site.url()), &site).await;
    manages_its_connections(&site).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn hybrid_redis_keeps_names_as_text() {
    let (site, before) = (Site::new(), now() as u64);
    let _server = site.start(VOLATILE).await;
    let values = names_stay_text(&open(&site.url()).hybrid(true).unwrap(), &site).await;
    assert!(values.iter().all(|&value| value > before), "{values:?}");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_keeps_its_counters_and_connections() {
    let server = postgres::Server::new().await;
    keeps_plain_counters(&open(&server.url()), &server).await;
    let escapes = open(&format!("{}?options=-cstandard_conforming_strings%3Doff", server.url()));
    assert_eq!(names_stay_text(&escapes, &server).await, [2; ODD_NAMES.len()]);
    manages_its_connections(&server).await;
}

impl Stored for Memory<i64> {
    const OVERFLOW: &str = "overflow";

    async fn get(&self, name: &str) -> i64 {
        self.sequence(name).unwrap().current().await.unwrap()
    }

    async fn set(&self, counters: &[(&str, i64)]) {
        counters.iter().for_each(|&(name, last)| self.sequence(name).unwrap().set(last));
    }
}

impl Stored for Site {
    const OVERFLOW: &str = "overflow";

    async fn get(&self, name: &str) -> i64 {
        self.run(&["GET", name]).await
    }

    async fn set(&self, counters: &[(&str, i64)]) {
        let pairs = counters.iter().flat_map(|(name, last)| [name.to_string(), last.to_string()]);
        let pairs: Vec<_> = pairs.collect();
        let command: Vec<_> = ["MSET"].into_iter().chain(pairs.iter().map(|it| &**it)).collect();
        self.run(&command).await
    }
}

impl Connected for Site {
    const MAX_CONNECTIONS: usize = 1;

    fn port(&self) -> u16 {
        self.port.number()
    }

    fn url_through(port: u16) -> String {
        redis::url(port)
    }

    async fn hang_up(&self) {
        self.run::<()>(&["CONFIG", "SET", "timeout", "1"]).await;
        until("the server hangs up", async || self.info("connected_clients").await == 1).await;
        self.run::<()>(&["CONFIG", "SET", "timeout", "0"]).await;
    }
}

impl Stored for postgres::Server {
    const OVERFLOW: &str = "bigint out of range";

    async fn get(&self, name: &str) -> i64 {
        let query = format!("SELECT last FROM counters WHERE name = $x${name}$x$");
        self.sql(&query).await.parse().unwrap()
    }

    async fn set(&self, counters: &[(&str, i64)]) {
        let rows = counters.iter().map(|(name, last)| format!("($x${name}$x$, {last})"));
        let rows = rows.collect::<Vec<_>>().join(", ");
        let or_update = "ON CONFLICT (name) DO UPDATE SET last = excluded.last";
        self.sql(&format!("INSERT INTO counters VALUES {rows} {or_update}")).await;
    }
}

impl Connected for postgres::Server {
    const MAX_CONNECTIONS: usize = 8;

    fn port(&self) -> u16 {
        self.port.number()
    }

    fn url_through(port: u16) -> String {
        postgres::url(&[port])
    }

    async fn hang_up(&self) {
        let query = "SELECT bool_or(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity \
                     WHERE backend_type = 'client backend' AND application_name <> 'psql'";
        assert_eq!(self.sql(query).await, "t");
    }
}
