//! A caller's side of a statement: it is submitted, and again while its row is locked.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::batch::{Job, Reply, Share};
use super::dispatch::{Dispatcher, submit};
use super::sql::Rows;
use super::url::Config;
use crate::store::cluster::Attempt;
use crate::store::failure::{Failure, Fault};

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Server = Attempt<Config, Dispatcher>;

impl Server {
    /// Runs `sql` and commits it durably. With `share`, it may leave with others instead.
    ///
    /// A row that is locked is waited for in the server, which is fair among processes, as soon as
    /// a connection can be spared for that. Until then it is tried again after each pause.
    pub(super) async fn commit(
        &self,
        sql: &str,
        mut share: Option<Share>,
    ) -> Result<Rows, Failure> {
        let next_patience = || self.state.patience.clone().acquire_owned();
        let mut in_line = pin!(next_patience());
        let (mut patience, mut pause, mut locked_since) = (None, FIRST_PAUSE, None);
        loop {
            let (reply, answer) = oneshot::channel();
            let job = Job {
                sql: sql.to_owned(),
                share: share.clone().filter(|_| patience.is_none()),
                timeout: self.timeout,
                patience: patience.take(),
                reply,
            };
            submit(&self.node, job);
            let lost =
                |_| Failure::new(Fault::Stale, "the task that had the connection was dropped");
            match answer.await.map_err(lost)? {
                Reply::Split { max_jobs } => {
                    share = share.filter(|_| max_jobs > 1).map(|it| Share { max_jobs, ..it });
                }
                Reply::Done(Err(failure)) if failure.fault == Fault::Locked => {
                    if locked_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout / 2 {
                        return Err(failure.saying("another transaction holds the counter's lock"));
                    }
                    // The pause must not look like the server's silence.
                    let wait = pause.min(self.timeout / 4);
                    if let Ok(permit) = timeout(wait, &mut in_line).await {
                        patience = permit.ok();
                        in_line.set(next_patience());
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Reply::Done(result) => return result,
            }
        }
    }
}
