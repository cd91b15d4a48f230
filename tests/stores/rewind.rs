//! A real counter that goes backwards beneath the layer.

use std::cell::{Cell, RefCell};

use futures::future::join_all;
use tokio::time::timeout;
use tower_coalesce::{Coalesce, Count, Timestamp};

use crate::common::checks::clients;
use crate::common::redis::{Site, VOLATILE};
use crate::common::{Ledger, PATIENCE, until};

/// Makes both mistakes: it trusts a server that loses writes, and creates the counter at each start.
async fn plain_clients(site: &Site) -> [Coalesce; 2] {
    let store = || site.store().assume_safe(true);
    store().create().await.unwrap();
    clients([store(), store()])
}

/// Calls until 200 calls have failed. If the coalescer had not closed, that many requests would
/// take the counter past its high-water mark.
async fn caller(clock: &Coalesce, alarmed: &Cell<bool>, ledger: &RefCell<Ledger>) {
    let mut refusals = 0;
    while refusals < 200 {
        let was_alarmed = alarmed.get();
        match clock.fresh().await {
            Ok(value) => {
                assert!(!was_alarmed, "{value} came after the regression");
                ledger.borrow_mut().record(None, value.get()..=value.get()).unwrap();
            }
            Err(error) => {
                assert!(error.is_regression(), "{error:#}");
                alarmed.set(true);
                refusals += 1;
            }
        }
        // Vary the callers' timing, so that requests overlap.
        let turns = ledger.borrow().highest().unwrap_or(0) % 7;
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn no_value_is_handed_out_after_a_rewind_under_load() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let clocks = plain_clients(&site).await;
    let (alarms, ledger) = ([Cell::new(false), Cell::new(false)], RefCell::default());

    let callers = (0..32).map(|n| caller(&clocks[n % 2], &alarms[n % 2], &ledger));
    let rewind = async {
        until("requests overlap", async || clocks[1].stats().in_flight > 1).await;
        let is_busy = |clock: &Coalesce| clock.latest() > Some(Timestamp::new(1000));
        until("both have had values", async || clocks.iter().all(is_busy)).await;
        site.run::<()>(&["SET", "clock", "0"]).await;
    };
    timeout(PATIENCE, async { tokio::join!(join_all(callers), rewind) }).await.unwrap();
    assert!(clocks.iter().all(Coalesce::is_closed));
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn observe_catches_a_rewind_across_a_restart_of_both_sides() {
    let site = Site::new();
    let server = site.start(VOLATILE).await;
    let [before, _] = plain_clients(&site).await;
    let committed = before.ranges().fresh(Count::new(1000).unwrap()).await.unwrap().last();
    drop(before);
    server.kill().await;
    let _server = site.start(VOLATILE).await;

    for unaware in plain_clients(&site).await {
        assert!(unaware.fresh().await.unwrap() < committed, "a new process cannot tell");
    }
    for after in plain_clients(&site).await {
        after.observe(committed);
        assert!(after.fresh().await.unwrap_err().is_regression());
        assert!(after.is_closed());
    }
}
