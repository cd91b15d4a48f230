//! The one retry loop, which runs an operation on one server after another.

mod attempt;
mod background;
mod node;
mod policy;
mod progress;
#[cfg(all(test, not(coalesce_loom)))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::attempt::Attempt;
pub(crate) use self::node::{Node, ServerList};
use self::policy::{Decision, Failover};
pub(crate) use self::progress::Progress;
use super::error::Error;
use super::failure::{CatchPanic, Failure, Fault};
use super::handle::Store;
use super::server::{Reply, Server};

/// If a server leaves cancelled requests unanswered for this long, new requests start at the next
/// server.
const HUNG_AFTER: Duration = Duration::from_millis(250);

/// Calls one method of a [`Server`].
pub(super) trait Operation<R>:
    for<'a> Fn(&'a dyn Server, &'a Attempt) -> Reply<'a, R> + Copy + Send + Sync + 'static
{
}

impl<R, F> Operation<R> for F where
    F: for<'a> Fn(&'a dyn Server, &'a Attempt) -> Reply<'a, R> + Copy + Send + Sync + 'static
{
}

impl Store {
    /// Runs `operation` on one server after another, until it succeeds or [`Failover`] gives up.
    pub(super) async fn run<R: Send + 'static>(
        &self,
        is_check: bool,
        operation: impl Operation<R>,
    ) -> Result<R, Error> {
        self.admit_tls()?;
        let mut node = self.servers.preferred();
        let mut failover = Failover::new(self.settings.retry_for);
        let mut may_repeat = true;
        loop {
            let attempt = Attempt::new(self.clone(), node.clone(), is_check, Instant::now());
            // A cancellation counts against a server only in the first attempt, because a later
            // attempt had only part of the caller's time.
            let first = failover.is_first().then(|| (attempt.ticket(), attempt.started));
            let mut guard = FailOverOnDrop { servers: &self.servers, node: &node, first };
            let result = node.background.finish_on_drop(run_once(attempt, operation)).await;
            guard.first = None;
            drop(guard);
            let failure = match result {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            may_repeat = !(may_repeat && matches!(failure.fault, Fault::Stale | Fault::OldVerdict));
            if !may_repeat {
                continue;
            }

            let next = self.servers.after(node.position);
            let Decision { fails_over, pause } = failover.plan(&node, next, failure);
            if fails_over {
                self.servers.fail_over(node.position);
                node = self.servers.get(next);
            }
            match pause {
                None => return Err(failover.into_error(self.label)),
                // Even an empty sleep lasts until the timer's next tick.
                Some(Duration::ZERO) => {}
                Some(pause) => sleep(pause).await,
            }
        }
    }
}

async fn run_once<R>(at: Attempt, operation: impl Operation<R>) -> Result<R, Failure> {
    let work = CatchPanic::new(operation(at.server(), &at));
    let result = if at.server().enforces_timeout() { work.await } else { at.limit(work).await };
    match &result {
        Err(failure) if failure.may_change_server() => at.node.verifier.discard(),
        Err(failure) if !failure.leaves_connection_usable() => {}
        _ => at.node.progress.note_reply(at.ticket(), at.started, at.timeout),
    }
    result
}

/// Fails over from a server that hangs, even if the callers' deadline is shorter than the timeout.
struct FailOverOnDrop<'a> {
    servers: &'a ServerList,
    node: &'a Arc<Node>,
    /// The ticket and the start of a request's first attempt, while it runs.
    first: Option<(u64, Instant)>,
}

impl Drop for FailOverOnDrop<'_> {
    fn drop(&mut self) {
        let Some((ticket, started)) = self.first else { return };
        if self.node.progress.note_cancellation(ticket, started) >= HUNG_AFTER {
            self.servers.fail_over(self.node.position);
        }
    }
}
