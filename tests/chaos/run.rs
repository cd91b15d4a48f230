//! Plays one scenario, and checks safety, recovery and the use of resources.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use tokio::runtime::{Builder, Handle};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tower_coalesce::store::{self, Any, ErrorKind};

use crate::clients::{Client, FailedCall, Log, Password, name};
use crate::common::PATIENCE;
use crate::common::checks::one;
use crate::history::Outcome;
use crate::refusals::Refusals;
use crate::resources::Endpoints;
use crate::scenario::Scenario;
use crate::setups::SetUp;
use crate::{checker, faults};

/// The default of `timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// The `timeout` of a tuned store. Even short faults outlast it.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// The default of `retry_for`.
const RETRY_FOR: Duration = Duration::from_secs(10);
/// The longest pause that a store makes between two attempts.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Added to each time limit, for a machine that is busy with other scenarios.
pub const SLACK: Duration = Duration::from_secs(2);

/// The attempts that a store may finish in the background for one server.
const BACKGROUND_ATTEMPTS: usize = 32;
/// The tasks that one connection may need.
const TASKS_PER_CONNECTION: usize = 3;
/// How often a store may connect for each connection that it keeps.
const CONNECTS_PER_SECOND: f64 = 15.0;

/// Panics if a check fails. Returns a line that describes the run.
pub fn run<S: SetUp>(scenario: &Scenario) -> String {
    // The clients have a runtime to themselves, so that their tasks can be counted.
    let clients = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let harness = Builder::new_current_thread().enable_all().build().unwrap();
    harness.block_on(async {
        let mut set_up = S::start(scenario).await;
        Run::new(scenario, &set_up, clients.handle().clone()).play(&mut set_up).await
    })
}

struct Run<'a> {
    scenario: &'a Scenario,
    runtime: Handle,
    endpoints: Endpoints,
    stores: Vec<Any>,
    log: Arc<Mutex<Log>>,
    password_calls: Arc<AtomicUsize>,
    /// The most connections that all the stores together keep open.
    kept_connections: usize,
}

impl<'a> Run<'a> {
    fn new(scenario: &'a Scenario, set_up: &impl SetUp, runtime: Handle) -> Self {
        let password_calls = Arc::<AtomicUsize>::default();
        let store = |client: &crate::scenario::Client| {
            let Some(tuning) = client.tuning else {
                return Any::new(&set_up.url(), &name(0)).unwrap();
            };
            let password = Password { delay: tuning.password_delay, calls: password_calls.clone() };
            set_up.store(password).hybrid(scenario.is_hybrid).unwrap().timeout(SHORT_TIMEOUT)
        };
        Self {
            scenario,
            runtime,
            endpoints: set_up.endpoints(),
            stores: scenario.clients.iter().map(store).collect(),
            log: Arc::new(Mutex::new(Log::new(scenario))),
            password_calls,
            kept_connections: scenario.clients.len() * set_up.connections_per_store(),
        }
    }

    async fn play(mut self, set_up: &mut impl SetUp) -> String {
        let start = Instant::now();
        let client = |(index, store): (usize, &Any)| {
            Arc::new(Client::new(self.scenario, index, store.clone(), self.log.clone()))
        };
        let clients: Vec<_> = self.stores.iter().enumerate().map(client).collect();
        let callers = clients.iter().map(|it| self.runtime.spawn(it.clone().call_forever()));
        let callers: Vec<_> = callers.collect();

        let under_faults = async {
            let strikes = faults::inject(set_up, self.scenario, start).await;
            set_up.settle().await;
            let last_start = self.scenario.clients.iter().map(|it| it.starts_at).max().unwrap();
            tokio::time::sleep_until(start + last_start).await;
            let healed = Instant::now();
            self.assert_values_are_safe();
            self.assert_all_are_served(healed).await;
            (strikes, healed, healed.elapsed())
        };
        let (strikes, healed, recovery) = tokio::select! {
            outcome = under_faults => outcome,
            never = self.assert_resources_stay_bounded(&clients, start) => match never {},
        };

        for caller in callers {
            caller.abort();
            assert!(caller.await.unwrap_err().is_cancelled(), "a caller panicked");
        }
        let last_calls = clients.into_iter().map(|client| self.runtime.spawn(client.call_all()));
        let last_calls = timeout(PATIENCE, join_all(last_calls)).await.expect("a sequence hangs");
        assert!(last_calls.iter().all(Result::is_ok), "a caller panicked");
        self.assert_values_are_safe();
        let refusals = Refusals { scenario: self.scenario, strikes: &strikes, healed };
        self.assert_faults_explain_failed_calls(&refusals);
        refusals.assert_unsafe_server_served_no_new_client(&self.log.lock().unwrap());
        self.assert_resources_are_released().await;

        let log = self.log.lock().unwrap();
        let calls = || log.histories.iter().flat_map(|history| &history.calls);
        let served = calls().filter(|call| matches!(call.outcome, Outcome::Served { .. })).count();
        format!(
            "{:?}; {served} of {} calls served, {} failed; recovered in {recovery:.1?}",
            Vec::from_iter(strikes.iter().map(|it| it.action)),
            calls().count(),
            log.failures.len(),
        )
    }

    /// No value is repeated or stale, and no coalescer has had to refuse one.
    fn assert_values_are_safe(&self) {
        let log = self.log.lock().unwrap();
        let verdicts = log.histories.iter().map(checker::check).enumerate();
        let violation = verdicts.filter_map(|(n, it)| Some((n, it.err()?))).next();
        let regression =
            log.failures.iter().map(|it| &it.error).find(|it| it.is_regression()).cloned();
        drop(log);
        assert_eq!(violation, None, "a sequence has an unsafe history");
        assert!(regression.is_none(), "{:#}", regression.unwrap());
    }

    /// Every client is served within the bound. A request may first wait out an attempt that began
    /// earlier, and then meet one silent connection for each server.
    async fn assert_all_are_served(&self, healed: Instant) {
        let attempts = self.scenario.kind.servers() as u32 + 2;
        let limit = attempts * (self.timeout() + LONGEST_PAUSE) + SLACK;
        loop {
            let waiting = self
                .log
                .lock()
                .unwrap()
                .clients
                .iter()
                .position(|it| it.last_served < Some(healed));
            let Some(client) = waiting else { return };
            if healed.elapsed() > limit {
                let store = self.stores[client].clone().retry_for(Duration::ZERO);
                let direct = one(&store).await.map_err(|error| format!("{error:#}"));
                panic!("client {client} was not served within {limit:?}; its store: {direct:?}");
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn assert_faults_explain_failed_calls(&self, refusals: &Refusals) {
        for &FailedCall { began, took, ref error } in &self.log.lock().unwrap().failures {
            let kind = error.find::<store::Error>().map(store::Error::kind);
            if kind == Some(ErrorKind::Unavailable) {
                assert!(took >= RETRY_FOR, "a call gave up after only {took:?}: {error:#}");
                let is_in_outage = began < refusals.healed;
                assert!(is_in_outage, "a call failed although the servers answered: {error:#}");
            } else {
                let is_true = kind.is_some_and(|kind| refusals.allow(kind, began, began + took));
                assert!(is_true, "no fault explains {kind:?}: {error:#}");
            }
        }
    }

    /// None of the limits depends on the number of sequences or callers.
    async fn assert_resources_stay_bounded(
        &self,
        clients: &[Arc<Client>],
        start: Instant,
    ) -> Infallible {
        let background = clients.len() * self.scenario.kind.servers() * BACKGROUND_ATTEMPTS;
        // A connection that has been replaced stays open until the attempts on it have timed out.
        let most_connections = 4 * self.kept_connections;
        let most_tasks = clients.len() + background + most_connections * TASKS_PER_CONNECTION;
        loop {
            let tasks = self.runtime.metrics().num_alive_tasks();
            let tasks = tasks.saturating_sub(clients.iter().map(|it| it.coalescers()).sum());
            assert!(tasks <= most_tasks, "{tasks} tasks, besides the coalescers");
            let connections = self.connections().await;
            assert!(connections <= most_connections, "{connections} connections");
            let (calls, seconds) =
                (self.password_calls.load(SeqCst), start.elapsed().as_secs_f64());
            let most_calls = self.kept_connections as f64 * CONNECTS_PER_SECOND * (seconds + 1.0);
            assert!(calls as f64 <= most_calls, "{calls} calls of password_with in {seconds:.1} s");
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Idle stores keep only their connections, and dropped stores keep nothing.
    async fn assert_resources_are_released(&mut self) {
        self.until_idle("idle", self.kept_connections).await;
        self.stores.clear();
        self.until_idle("dropped", 0).await;
    }

    /// Waits until the stores are within their limits, and have not connected for a whole pause.
    async fn until_idle(&self, state: &str, most_connections: usize) {
        let start = Instant::now();
        loop {
            let before = self.password_calls.load(SeqCst);
            sleep(LONGEST_PAUSE).await;
            let connects = self.password_calls.load(SeqCst) - before;
            let connections = self.connections().await;
            let tasks = self.runtime.metrics().num_alive_tasks();
            let most_tasks = most_connections * TASKS_PER_CONNECTION;
            if connects == 0 && connections <= most_connections && tasks <= most_tasks {
                return;
            }
            assert!(
                start.elapsed() < 4 * self.timeout() + SLACK,
                "{state} stores have {connections} connections, {tasks} tasks, {connects} new connects"
            );
        }
    }

    fn timeout(&self) -> Duration {
        if self.scenario.has_default_settings { DEFAULT_TIMEOUT } else { SHORT_TIMEOUT }
    }

    async fn connections(&self) -> usize {
        let endpoints = self.endpoints.clone();
        spawn_blocking(move || endpoints.connections()).await.unwrap()
    }
}
