//! Runs the snippets of `docs/clients.md` with `redis-cli` and `psql`, in turns with the stores.

use std::fs;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use tokio::process::Command;
use tower::ServiceExt;
use tower_coalesce::store::Any;
use tower_coalesce::{Count, Timestamp};

use crate::common::checks::PASSWORD;
use crate::common::postgres::Server;
use crate::common::redis::{DURABLE, Site, VOLATILE};
use crate::common::{Ledger, prints};

const FIRST_HYBRID: u64 = 1 << 58;
/// The clock needs 15 s for as many values as the first count. None is a multiple of the 64 to which
/// a double rounds a hybrid value.
const COUNTS: [u32; 4] = [4_000_000_001, 1, 100_003, 37];
const ROUNDS: usize = 2;

/// A client's values, or what it printed instead.
type Taken = Result<RangeInclusive<u64>, String>;

/// Returns the page's first block in `language`.
fn snippet(language: &str) -> String {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/clients.md")).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

async fn take_with(command: &mut Command) -> Taken {
    let text = prints(command).await;
    match text.trim().split(['\n', '|']).map(str::parse::<u64>).collect::<Vec<_>>()[..] {
        [Ok(last), Ok(count)] => Ok(last - count + 1..=last),
        _ => Err(text.trim().to_owned()),
    }
}

async fn redis_cli(site: &Site, count: impl ToString, server: &str) -> Taken {
    fs::write(site.folder().join("advance.lua"), snippet("lua")).unwrap();
    let mut command = Command::new("redis-cli");
    command.current_dir(site.folder()).env("REDISCLI_AUTH", PASSWORD);
    command.args(["-h", "127.0.0.1", "-p", &site.port.number().to_string()]);
    take_with(command.args(["--eval", "advance.lua", "orders", ",", &count.to_string(), server]))
        .await
}

async fn psql(server: &Server, name: &str, count: impl ToString) -> Taken {
    server.write("advance.sql", snippet("sql").as_bytes());
    let mut command = Command::new("psql");
    command.current_dir(server.folder()).arg(server.url());
    command.args(["-X", "-qAt", "-v", "ON_ERROR_STOP=1", "-v", &format!("name={name}")]);
    take_with(command.args(["-v", &format!("count={}", count.to_string()), "-f", "advance.sql"]))
        .await
}

fn clock() -> u64 {
    Timestamp::from_hybrid_time(SystemTime::now()).unwrap().get()
}

/// Lets `other` and the store take each of `COUNTS` in turns, and records their values. Returns the
/// ranges that `other` got.
async fn take_turns(
    ledger: &mut Ledger,
    store: &Any<u64>,
    other: impl AsyncFn(u32) -> Taken,
) -> Vec<RangeInclusive<u64>> {
    let mut ranges = Vec::new();
    for count in COUNTS.repeat(ROUNDS) {
        let theirs = other(count).await.unwrap();
        assert!((1..=u64::from(count)).contains(&(theirs.end() - theirs.start() + 1)));
        ledger.record(ledger.highest(), theirs.clone()).unwrap();
        ranges.push(theirs);

        let ours = store.clone().oneshot(Count::new(count).unwrap()).await.unwrap();
        ledger.record(ledger.highest(), ours.first()..=ours.last()).unwrap();
    }
    ranges
}

/// Takes one counter from plain to hybrid, and then far ahead of the clock.
async fn shares_each_kind(url: &str, other: impl AsyncFn(u32) -> Taken) {
    let store = Any::new(url, "orders").unwrap().values::<u64>();
    let mut ledger = Ledger::default();

    // Plain counters have no gaps, even where a double would round their values.
    for start in [0, FIRST_HYBRID / 2 + 1] {
        store.create_above(start).await.unwrap();
        let ranges = take_turns(&mut ledger, &store, &other).await;
        assert_eq!(ranges[0], start + 1..=start + u64::from(COUNTS[0]));
        let total = 2 * ROUNDS as u64 * COUNTS.map(u64::from).iter().sum::<u64>();
        assert_eq!(ledger.highest(), Some(start + total));
    }

    store.raise_to(FIRST_HYBRID - 2).await.unwrap();
    assert_eq!(other(1).await, Ok(FIRST_HYBRID - 1..=FIRST_HYBRID - 1));
    assert_eq!(other(1).await, Ok(FIRST_HYBRID..=FIRST_HYBRID));
    let before = clock();
    let ranges = take_turns(&mut ledger, &store, &other).await;
    assert!(*ranges[0].start() >= before, "the counter did not catch up with the clock");
    assert!(ledger.highest().unwrap() <= clock() + (2 << 18), "the counter passed the clock");

    // No gap hides a rounding error while the counter is an hour ahead.
    let ahead = clock() + (3_600_000 << 18) + 1;
    store.raise_to(ahead).await.unwrap();
    assert_eq!(*take_turns(&mut ledger, &store, &other).await[0].start(), ahead + 1);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn the_script_shares_each_kind_of_counter() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    shares_each_kind(&site.url(), async |count| redis_cli(&site, count, "durable").await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_statement_shares_each_kind_of_counter() {
    let server = Server::new().await;
    shares_each_kind(&server.url(), async |count| psql(&server, "orders", count).await).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn the_script_repeats_nothing_when_a_stock_redis_loses_the_key() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let store = Any::new(&site.url(), "orders").unwrap().values::<u64>();
    let flush = async || site.run::<()>(&["FLUSHALL"]).await;
    let mut ledger = Ledger::default();

    let loses_its_own_write = async |count| {
        let taken = redis_cli(&site, count, "volatile").await;
        flush().await;
        taken
    };
    take_turns(&mut ledger, &store, loses_its_own_write).await;
    let finds_no_key = async |count| {
        flush().await;
        redis_cli(&site, count, "volatile").await
    };
    take_turns(&mut ledger, &store, finds_no_key).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn the_script_refuses_what_could_repeat_values_and_changes_nothing() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let ahead = (clock() + (3_600_000 << 18)).to_string();
    for (stored, count, server, cause) in [
        (None, "1", "durable", "missing"),
        (Some("7"), "1", "volatile", "plain"),
        (Some(&*ahead), "1", "volatile", "ahead of the clock"),
        (Some("7"), "-1", "durable", "pass a count"),
        (Some("7"), "1.5", "durable", "pass a count"),
        (Some("7"), "1", "mistyped", "durable or volatile"),
    ] {
        if let Some(value) = stored {
            site.run::<()>(&["SET", "orders", value]).await;
        }
        let error = redis_cli(&site, count, server).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(site.run::<Option<String>>(&["GET", "orders"]).await.as_deref(), stored);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_statement_commits_durably_and_neither_creates_nor_lowers_a_counter() {
    let mut server = Server::new().await;
    server.sql("CHECKPOINT").await;
    assert_eq!(psql(&server, "orders", 5).await, Ok(1..=5));
    // The server's default is an asynchronous commit, which this crash would lose.
    server.crash().await;
    server.start().await;

    assert_eq!(psql(&server, "missing", 1).await, Err(String::new()));
    assert_eq!(psql(&server, "orders", -1).await, Err(String::new()));
    assert_eq!(server.sql("SELECT name, last FROM counters").await, "orders|5");
}
