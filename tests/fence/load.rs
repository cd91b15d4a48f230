//! Clients that take large ranges from one counter, and check each range as it arrives.
//!
//! They call the store directly. A coalescer would refuse some repeated values, and so hide them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::{Any, Error, ErrorKind};

use crate::common::ledger::Tally;
use crate::common::redis::Site;
use crate::common::until;
use crate::{KEY, open};

/// Half a millisecond of a hybrid counter's clock, which is the most that one request is granted.
const RANGE: u32 = 1 << 17;
/// How often a new client starts, and how long it lives. It lives long enough to lower its fence.
const ARRIVALS: Duration = Duration::from_millis(300);
const LIFETIME: Duration = Duration::from_secs(3);

/// One long-running client for each URL, and a steady stream of new clients with the same URLs.
///
/// Its methods panic after a repeated value, a stale value or an error, unless the test expects
/// that. So does dropping it.
pub struct Load {
    log: Arc<Mutex<Log>>,
    tasks: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    tally: Tally,
    /// The new clients share the first one. Each long-running client has its own.
    clients: Vec<Progress>,
    expects_violations: bool,
    allowed_errors: Vec<ErrorKind>,
    unexpected_error: Option<Error>,
}

#[derive(Clone, Default)]
struct Progress {
    served: usize,
    failed: usize,
    last_served: Option<Instant>,
    longest_pause: Duration,
}

impl Load {
    /// More requests than the clients of two URLs ever have in flight.
    pub const MOST_IN_FLIGHT: usize = 15;

    /// Starts the clients, and waits until they are served.
    pub async fn start(urls: &[String]) -> Self {
        let log = Log { clients: vec![Progress::default()], ..Log::default() };
        let mut load = Self { log: Arc::new(Mutex::new(log)), tasks: JoinSet::new() };
        load.tasks.spawn(start_clients_forever(urls.to_vec(), load.log.clone()));
        urls.iter().for_each(|url| load.add_client(open(url)));
        load.assert_served().await;
        load.log().clients.iter_mut().for_each(|it| it.longest_pause = Duration::ZERO);
        load
    }

    /// Adds a long-running client.
    pub fn add_client(&mut self, store: Any) {
        let client = self.log().clients.len();
        self.log().clients.push(Progress::default());
        self.tasks.spawn(call_forever(client, store, Duration::from_millis(1), self.log.clone()));
    }

    /// Lets requests fail with this kind of error from now on.
    pub fn allow(&self, kind: ErrorKind) {
        self.log().allowed_errors.push(kind);
    }

    /// Waits until each long-running client, and the new clients together, have had more ranges.
    pub async fn assert_served(&self) {
        self.until_each_has_more("every client is served", 30, |it| it.served).await;
    }

    /// Like `assert_served`, but waits for the errors that `allow` permits.
    pub async fn assert_refused(&self) {
        self.until_each_has_more("every client is refused", 2, |it| it.failed).await;
    }

    /// Takes one range from another store, and checks it like all the others.
    pub async fn assert_serves(&self, store: Any) {
        let floor = self.log().tally.ledger.highest();
        let range = store.oneshot(Count::new(RANGE).unwrap()).await.unwrap();
        let verdict =
            self.log().tally.ledger.record(floor, range.first().get()..=range.last().get());
        assert_eq!(verdict, Ok(()));
    }

    /// Asserts that a new primary has every value in use. This finds a lost write even if the clock
    /// would pass it before the next value is granted.
    pub async fn assert_nothing_is_lost(&self, primary: &Site) {
        let highest = self.log().tally.ledger.highest().unwrap();
        let stored: u64 = primary.run(&["GET", KEY]).await;
        assert!(stored >= highest, "the new primary lacks {} values in use", highest - stored);
    }

    /// Returns how many ranges all the clients have had.
    pub fn served(&self) -> usize {
        self.log().clients.iter().map(|it| it.served).sum()
    }

    /// Returns the longest time for which a long-running client has had no value, up to its latest.
    pub fn longest_pause(&self) -> Duration {
        self.log().clients.iter().skip(1).map(|it| it.longest_pause).max().unwrap()
    }

    /// Prints `longest_pause` beside the test's name.
    pub fn print_pause(&self, event: &str) {
        let test = thread::current().name().unwrap_or_default().to_owned();
        println!("{test}: {event}: values paused for {:.2?}", self.longest_pause());
    }

    /// Accepts repeated and stale values, for tests which show that a fault is a real danger.
    pub fn expect_violations(&self) {
        self.log().expects_violations = true;
    }

    pub async fn until_values_repeat(&self) {
        until("two ranges overlap", async || self.log().tally.repeated > 0).await;
    }

    pub async fn until_a_value_is_stale(&self) {
        until("a range is stale", async || self.log().tally.stale > 0).await;
    }

    async fn until_each_has_more(&self, what: &str, more: usize, count: fn(&Progress) -> usize) {
        let before = self.log().clients.clone();
        until(what, async || {
            self.assert_no_surprise();
            self.log()
                .clients
                .iter()
                .zip(&before)
                .all(|(now, then)| count(now) >= count(then) + more)
        })
        .await;
    }

    fn assert_no_surprise(&self) {
        let log = self.log();
        let Log { tally: Tally { repeated, stale, .. }, expects_violations, .. } = *log;
        let error = log.unexpected_error.as_ref().map(|it| format!("{:?}: {it:#}", it.kind()));
        drop(log);
        let is_safe = repeated + stale == 0;
        assert!(is_safe || expects_violations, "{repeated} repeated and {stale} stale ranges");
        assert_eq!(error, None, "a request failed");
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.assert_no_surprise();
            assert!(self.tasks.try_join_next().is_none(), "a client panicked");
        }
    }
}

async fn start_clients_forever(urls: Vec<String>, log: Arc<Mutex<Log>>) {
    let mut clients = JoinSet::new();
    for url in urls.iter().cycle() {
        let calls = call_forever(0, open(url), Duration::from_millis(30), log.clone());
        clients.spawn(timeout(LIFETIME, calls));
        sleep(ARRIVALS).await;
        while let Some(client) = clients.try_join_next() {
            _ = client.expect("a client panicked");
        }
    }
}

/// `pause` leaves the servers some processor time.
async fn call_forever(client: usize, store: Any, pause: Duration, log: Arc<Mutex<Log>>) {
    loop {
        let floor = log.lock().unwrap().tally.ledger.highest();
        match store.clone().oneshot(Count::new(RANGE).unwrap()).await {
            Ok(range) => {
                log.lock().unwrap().record(client, floor, range.first().get(), range.last().get());
            }
            Err(error) => log.lock().unwrap().record_error(client, error),
        }
        sleep(pause).await;
    }
}

impl Log {
    fn record(&mut self, client: usize, floor: Option<u64>, first: u64, last: u64) {
        self.tally.record(floor, first..=last);
        let (progress, now) = (&mut self.clients[client], Instant::now());
        let pause = now - progress.last_served.replace(now).unwrap_or(now);
        progress.longest_pause = progress.longest_pause.max(pause);
        progress.served += 1;
    }

    fn record_error(&mut self, client: usize, error: Error) {
        self.clients[client].failed += 1;
        if !self.allowed_errors.contains(&error.kind()) {
            self.unexpected_error.get_or_insert(error);
        }
    }
}
