//! Checks the ranges that several clients take from one hybrid counter.
//!
//! Two primaries that share a clock rarely grant the same single value. So these clients ask for
//! ranges that span half a millisecond, which soon overlap if there are two primaries.

use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::Redis;

use crate::common::ledger::Tally;
use crate::common::{PATIENCE, until};

const CALLERS_PER_CLIENT: usize = 2;

pub struct History {
    log: Arc<Mutex<Log>>,
    callers: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    tally: Tally,
    /// The number of ranges that each client has received.
    served: Vec<usize>,
    first_error: Option<String>,
}

impl History {
    /// Starts the first client, and waits until it is served.
    pub async fn start(store: Redis) -> Self {
        let mut history = Self { log: Arc::default(), callers: JoinSet::new() };
        history.add_client(store);
        history.assert_served().await;
        history
    }

    pub fn add_client(&mut self, store: Redis) {
        let mut log = self.log.lock().unwrap();
        for _ in 0..CALLERS_PER_CLIENT {
            let store = store.clone().retry_for(PATIENCE / 2);
            self.callers.spawn(call_forever(log.served.len(), store, self.log.clone()));
        }
        log.served.push(0);
    }

    /// Waits until each client has received more ranges. Panics if any request so far has failed, or
    /// has returned a repeated or stale value.
    pub async fn assert_served(&self) {
        let before = self.log.lock().unwrap().served.clone();
        until("every client is served", async || {
            let log = self.log.lock().unwrap();
            assert_eq!((log.tally.repeated, log.tally.stale, &log.first_error), (0, 0, &None));
            log.served.iter().zip(&before).all(|(now, before)| now - before >= 100)
        })
        .await;
    }

    pub async fn until_values_repeat(&self) {
        until("two ranges overlap", async || self.log.lock().unwrap().tally.repeated > 0).await;
    }
}

async fn call_forever(client: usize, store: Redis, log: Arc<Mutex<Log>>) {
    loop {
        let floor = log.lock().unwrap().tally.ledger.highest();
        let result = store.clone().oneshot(Count::new(1 << 17).unwrap()).await;
        let mut log = log.lock().unwrap();
        let (first, last) = match result {
            Ok(range) => (range.first().get(), range.last().get()),
            Err(error) => {
                log.first_error.get_or_insert(format!("{error:#}"));
                return;
            }
        };
        log.tally.record(floor, first..=last);
        log.served[client] += 1;
    }
}
