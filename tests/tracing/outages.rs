//! An outage is logged when it starts and when it ends, and never floods the log.

use std::io;
use std::time::Duration;

use tokio::time::sleep;
use tower::{BoxError, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Range};

use crate::{Diary, subscribe};

#[derive(Clone, Copy)]
enum Reply {
    Good,
    Error,
    Backward,
    Panic,
}

#[derive(Debug, thiserror::Error)]
#[error("no node answered")]
struct Unreachable(#[source] io::Error);

/// The events of one request every 100 ms, which get these runs of replies.
fn events(runs: &[(Reply, usize)]) -> Vec<String> {
    let replies: Vec<_> = runs.iter().flat_map(|&(reply, times)| vec![reply; times]).collect();
    let calls = replies.len();
    let mut replies = replies.into_iter().zip(1_u64..);
    let upstream = service_fn(move |count: Count| {
        let (reply, next) = replies.next().unwrap();
        async move {
            sleep(Duration::from_millis(100)).await;
            match reply {
                Reply::Good => Ok::<_, BoxError>(Range::starting_at(next, count)?),
                Reply::Error => Err(Unreachable(io::Error::other("connection refused")).into()),
                Reply::Backward => Ok(Range::starting_at(0, count)?),
                Reply::Panic => std::panic::resume_unwind(Box::new("boom")),
            }
        }
    });

    let diary = Diary::default();
    let _default = subscribe(diary.clone());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let (clock, worker) = CoalesceLayer::new().close_on_regression(false).pair(upstream);
        clock.observe(0);
        let caller = async move {
            for _ in 0..calls {
                let _ = clock.fresh().await;
            }
        };
        tokio::join!(caller, worker);
    });
    let mut lines = diary.take();
    lines.retain(|line| line.contains("message="));
    lines
}

fn levels(runs: &[(Reply, usize)]) -> Vec<String> {
    events(runs).iter().map(|line| line[..4].to_owned()).collect()
}

#[test]
fn healthy_requests_log_nothing() {
    assert_eq!(events(&[(Reply::Good, 10)]), [""; 0]);
}

#[test]
fn long_outage_is_one_warning_with_every_cause_and_one_note() {
    let lines = events(&[(Reply::Good, 2), (Reply::Error, 1_000), (Reply::Good, 200)]);
    let [warning, note] = &lines[..] else { panic!("{lines:#?}") };
    for part in ["WARN", "upstream request failed", "no node answered", "connection refused"] {
        assert!(warning.contains(part), "{warning}");
    }
    for part in ["INFO", "upstream requests succeed again", "failed_requests=1000"] {
        assert!(note.contains(part), "{note}");
    }
}

#[test]
fn later_outage_is_logged_again() {
    let outage = [(Reply::Error, 3), (Reply::Good, 200)];
    assert_eq!(levels(&outage.repeat(2)), ["WARN", "INFO", "WARN", "INFO"]);
}

#[test]
fn outage_that_starts_just_after_another_is_logged_if_it_lasts() {
    let runs = [(Reply::Error, 1), (Reply::Good, 1), (Reply::Error, 1_000)];
    assert_eq!(levels(&runs), ["WARN", "INFO", "WARN"]);
}

#[test]
fn failures_that_alternate_with_successes_warn_once_in_ten_seconds() {
    for failure in [Reply::Error, Reply::Backward, Reply::Panic] {
        // For 55 seconds.
        let levels = levels(&[(failure, 1), (Reply::Good, 1)].repeat(275));
        assert_eq!(levels, ["WARN", "INFO"].repeat(6));
    }
}

#[test]
fn regression_in_the_middle_of_an_outage_has_a_warning_of_its_own() {
    let lines = events(&[(Reply::Error, 5), (Reply::Backward, 500), (Reply::Error, 5)]);
    let [_, regression] = &lines[..] else { panic!("{lines:#?}") };
    assert!(regression.contains("upstream went backwards"), "{regression}");
}
