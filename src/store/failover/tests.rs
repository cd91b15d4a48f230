//! The failover that all stores share, on a paused clock and without sockets.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::Attempt;
use crate::Count;
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::{Failure, Fault};
use crate::store::handle::Store;
use crate::store::remote::net::Address;
use crate::store::server::{Change, Reply, Server};
use crate::store::verdict::Grant;

const MS: Duration = Duration::from_millis(1);

/// Takes a server's index, and makes its reply.
type Script = Arc<dyn Fn(usize) -> Reply<'static, ()> + Send + Sync>;

struct Scripted(usize, Arc<Mutex<Option<Script>>>);

impl Server for Scripted {
    fn advance<'a>(&'a self, _: &'a Attempt, _: Count) -> Reply<'a, Grant> {
        unreachable!("these tests take no values")
    }

    fn change<'a>(&'a self, _: &'a Attempt, _: Change) -> Reply<'a, ()> {
        self.1.lock().unwrap().as_ref().unwrap()(self.0)
    }
}

struct Servers(Store, Arc<Mutex<Option<Script>>>);

impl Servers {
    async fn run<F>(&self, script: impl Fn(usize) -> F + Send + Sync + 'static) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        *self.1.lock().unwrap() = Some(Arc::new(move |index| Box::pin(script(index))));
        self.0.change(Change::Create).await
    }
}

fn three_servers() -> Servers {
    let hosts = (0..3).map(|index| (Address::tcp("node", index).unwrap(), index.into()));
    let script = Arc::<Mutex<_>>::default();
    let shared = script.clone();
    let open = move |_, index: &usize, _: &Arc<()>| Scripted(*index, shared.clone());
    Servers(Store::remote("store", hosts.collect(), |_| Default::default(), open).unwrap(), script)
}

/// Makes a request that fails on every server. Returns the server and the time of each attempt.
async fn fail(servers: &Servers, fault: Fault) -> (Vec<usize>, Vec<Duration>) {
    let (started, (sender, asked)) = (Instant::now(), std::sync::mpsc::channel());
    let request = servers.run(move |index| {
        sender.send((index, started.elapsed())).unwrap();
        async move { Err(Failure::new(fault, "no")) }
    });
    request.await.unwrap_err();
    asked.try_iter().unzip()
}

#[tokio::test(start_paused = true)]
async fn leader_is_found_within_a_pause_of_its_election() {
    for election in (0..9000).step_by(100).map(|time| time * MS) {
        let (servers, started) = (three_servers(), Instant::now());
        let request = servers.run(move |index| async move {
            let leads = index == 2 && started.elapsed() >= election;
            leads.then_some(()).ok_or(Failure::new(Fault::Unavailable, "308"))
        });
        request.await.unwrap();
        assert!(started.elapsed() <= election + 251 * MS, "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_with_jitter_and_end_after_ten_seconds() {
    let (nodes, times) = fail(&three_servers(), Fault::Unavailable).await;
    assert!(nodes.iter().enumerate().all(|(turn, &node)| node == turn % 3));
    assert!((10_000 * MS..=10_001 * MS).contains(times.last().unwrap()));
    assert!((120..270).contains(&times.len()), "{} attempts", times.len());
    assert_ne!(times, fail(&three_servers(), Fault::Unavailable).await.1);
}

#[tokio::test(start_paused = true)]
async fn zero_retry_for_tries_each_server_once_without_a_pause() {
    let mut servers = three_servers();
    servers.0.settings_mut().retry_for = Duration::ZERO;
    for fault in [Fault::Disconnected, Fault::Unavailable, Fault::Busy] {
        assert_eq!(fail(&servers, fault).await, (vec![0, 1, 2], vec![Duration::ZERO; 3]));
    }
}

#[tokio::test(start_paused = true)]
async fn permanent_failure_fails_over_and_a_bad_counter_does_not() {
    let servers = three_servers();
    assert_eq!(fail(&servers, Fault::Permanent(ErrorKind::Other)).await.0, [0]);
    assert_eq!(fail(&servers, Fault::Counter(ErrorKind::Other)).await.0, [1]);
    assert_eq!(fail(&servers, Fault::Counter(ErrorKind::Other)).await.0, [1]);
}

#[tokio::test(start_paused = true)]
async fn deadline_that_allows_one_attempt_reaches_the_leader() {
    let servers = three_servers();
    let request = || {
        let request = servers.run(|index| async move {
            sleep(400 * MS).await;
            match index {
                0 => pending().await,
                1 => Err(Failure::new(Fault::Unavailable, "308")),
                _ => Ok(()),
            }
        });
        timeout(700 * MS, request)
    };
    assert!(request().await.is_err(), "it hangs at the first server");
    assert!(request().await.is_err(), "the second server leaves too little time for the third");
    request().await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn short_deadlines_fail_over_only_from_a_server_that_hangs_or_refuses() {
    let refusal = Err(Failure::new(Fault::Unavailable, "no"));
    for (round_trip, reply, expected) in
        [(20 * MS, Ok(()), 0), (60_000 * MS, Ok(()), 1), (20 * MS, refusal, 1)]
    {
        let (servers, last) = (three_servers(), Arc::new(Mutex::new(0)));
        for _ in 0..80 {
            let (last, reply) = (last.clone(), reply.clone());
            let request = servers.run(move |index| {
                *last.lock().unwrap() = index;
                let reply = reply.clone();
                sleep(round_trip).map(|()| reply)
            });
            assert!(timeout(5 * MS, request).await.is_err());
        }
        assert_eq!(*last.lock().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn longest_durations_do_not_overflow() {
    let mut servers = three_servers();
    let settings = servers.0.settings_mut();
    (settings.timeout, settings.retry_for) = (Duration::MAX, Duration::MAX);
    let request = servers.run(|_| async { Err::<(), _>(Failure::new(Fault::Unavailable, "no")) });
    assert!(timeout(60_000 * MS, request).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn servers_that_fail_alike_share_one_explanation() {
    let servers = three_servers();
    let request = servers.run(|index| async move {
        let what = if index == 0 { "wrong service" } else { "wrong password" };
        Err::<(), _>(Failure::new(Fault::Refused(ErrorKind::Denied), what))
    });
    assert_eq!(
        request.await.unwrap_err().to_string(),
        "store at node:0: wrong service; at node:1 and at node:2, attempt 3: wrong password"
    );
}
