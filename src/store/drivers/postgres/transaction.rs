//! A caller's side of a statement: it is submitted, and again while its row is locked.
//!
//! A locked row is *busy* if other processes keep committing on it, and *held* if it does not move.
//! A busy row is waited for in the server, which is fair among processes. That takes a connection,
//! and a pooler's too, so a held row is only looked at now and then, in statements that skip it.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::batch::{Job, Reply, Share};
use super::dispatch::{Dispatcher, submit};
use super::sql::Rows;
use super::url::Config;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::failover::Attempt;
use crate::util::sync::Mutex;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Server = Attempt<Config, Dispatcher>;

/// What earlier requests have learnt of a row's lock.
#[derive(Clone, Copy)]
pub(super) struct Contention {
    is_held: bool,
    /// How long to wait in the server. It doubles whenever it was too short for a busy row.
    patience: Duration,
}

impl Default for Contention {
    fn default() -> Self {
        Self { is_held: false, patience: Duration::from_millis(50) }
    }
}

impl Server {
    /// Runs `sql` and commits it durably.
    pub(super) async fn commit(&self, sql: &str) -> Result<Rows, Failure> {
        self.commit_shared(sql, None, &Mutex::default()).await
    }

    /// The same, but with `share` it may leave with others instead.
    pub(super) async fn commit_shared(
        &self,
        sql: &str,
        mut share: Option<Share>,
        learnt: &Mutex<Contention>,
    ) -> Result<Rows, Failure> {
        let Contention { mut is_held, mut patience } = *learnt.lock();
        let (mut permit, mut seen, mut pause, mut locked_since) = (None, None, FIRST_PAUSE, None);
        loop {
            // The server's refusal must arrive before the connection is given up.
            patience = patience.min(self.timeout / 2);
            let (reply, answer) = oneshot::channel();
            let job = Job {
                sql: sql.to_owned(),
                share: share.clone().filter(|_| permit.is_none()),
                timeout: self.timeout,
                patience: if is_held { Duration::ZERO } else { patience },
                permit: permit.take(),
                reply,
            };
            submit(&self.node, job);
            let lost =
                |_| Failure::new(Fault::Stale, "the task that had the connection was dropped");
            is_held = match answer.await.map_err(lost)? {
                Reply::Split { max_jobs } => {
                    share = share.filter(|_| max_jobs > 1).map(|it| Share { max_jobs, ..it });
                    continue;
                }
                Reply::Skipped { last } => seen.replace(last.clone()).is_none_or(|it| it == last),
                Reply::Done(Err(failure)) if failure.fault == Fault::Locked => {
                    patience *= 2;
                    // Only a shared statement can look at a row without waiting for it.
                    share.is_some()
                }
                Reply::Done(result) => {
                    learnt.lock().is_held = false;
                    return result;
                }
            };

            if locked_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout {
                return Err(Failure::new(
                    Fault::Locked,
                    "another transaction has locked the counter",
                ));
            }
            // A longer wait here would look like the server's silence.
            let longest = self.timeout / 4;
            if is_held {
                learnt.lock().is_held = true;
                sleep(pause.min(longest)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            } else {
                *learnt.lock() = Contention { is_held, patience };
                let next = self.state.may_wait().acquire_owned();
                permit = timeout(longest, next).await.ok().and_then(Result::ok);
            }
        }
    }
}
