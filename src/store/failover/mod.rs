//! Runs a request on one server after another.

mod attempt;
mod node;
mod policy;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::node::{Credentials, Node};
use self::node::{Nodes, Position};
use self::policy::{Decision, Failover, Report};
use crate::store::error::Error;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::retry::{RETRY_FOR, TIMEOUT};

/// If a server leaves cancelled requests unanswered for this long, new requests start at the next
/// server.
const HUNG_AFTER: Duration = Duration::from_millis(250);

/// The servers in a store's URL. `C` is a server's settings from the URL, and `S` holds its
/// connections.
pub(crate) struct ServerList<C, S> {
    store: &'static str,
    nodes: Arc<Nodes<C, S>>,
    pub(crate) timeout: Duration,
    pub(crate) retry_for: Duration,
}

impl<C, S> ServerList<C, S>
where
    C: Clone + Send + Sync + 'static,
    S: Default + Send + Sync + 'static,
{
    pub(crate) fn new(store: &'static str, hosts: Vec<(Address, C)>) -> Result<Self, Failure> {
        if hosts.is_empty() {
            return Err(Failure::config("no node was given"));
        }
        let nodes = Arc::new(Nodes::new(hosts, Credentials::default()));
        Ok(Self { store, nodes, timeout: TIMEOUT, retry_for: RETRY_FOR })
    }

    /// Also stops sharing connections with clones, because those connections used the old
    /// credentials.
    pub(crate) fn change_credentials(&mut self, change: impl FnOnce(&mut Credentials)) {
        self.nodes = Arc::new(self.nodes.with_credentials(change));
    }

    /// Runs `operation` on one server after another, until it succeeds or [`Failover`] gives up.
    pub(crate) async fn run<R, F>(&self, operation: impl Fn(Attempt<C, S>) -> F) -> Result<R, Error>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let mut position = self.nodes.preferred();
        let mut failover = Failover::new(self.retry_for);
        loop {
            let attempt = Attempt::new(self.nodes.get(position), self.timeout);
            // A cancellation counts against a server only in the first attempt, because a later
            // attempt had only part of the caller's time.
            let fail_over_from = failover.is_first().then_some((&*self.nodes, position));
            let mut guard = FailOverOnDrop { fail_over_from, attempt: &attempt };
            let result = attempt.run(&operation).await;
            guard.fail_over_from = None;
            let failure = match result {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };

            let next = self.nodes.after(position);
            let Decision { fails_over, pause } =
                failover.plan(position, next, &attempt.address, failure);
            if fails_over {
                self.nodes.fail_over(position);
                position = next;
            }
            match pause {
                None => return Err(failover.into_error(self.store)),
                // Even an empty sleep lasts until the timer's next tick.
                Some(Duration::ZERO) => {}
                Some(pause) => sleep(pause).await,
            }
        }
    }

    /// Runs `operation` once on every server, and reports only permanent failures. After any other
    /// failure, a request would fail over.
    pub(crate) async fn run_on_each<F>(
        &self,
        operation: impl Fn(Attempt<C, S>) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (mut position, mut report) = (Position::default(), Report::default());
        loop {
            let attempt = Attempt::new(self.nodes.get(position), self.timeout);
            match attempt.run(&operation).await {
                Err(failure) if matches!(failure.fault, Fault::Permanent(_)) => {
                    report.note(position, &attempt.address, failure);
                }
                _ => {}
            }
            position = self.nodes.after(position);
            if position == Position::default() {
                return report.into_error(self.store, 1).map_or(Ok(()), Err);
            }
        }
    }

    /// Adds the fields that all stores show. Only a server's address is certain to contain no
    /// secret.
    pub(crate) fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        let nodes: Vec<_> = self.nodes.listed().map(Address::to_string).collect();
        f.field("nodes", &nodes)
            .field("timeout", &self.timeout)
            .field("retry_for", &self.retry_for);
    }
}

impl<C, S> Clone for ServerList<C, S> {
    fn clone(&self) -> Self {
        Self { nodes: self.nodes.clone(), ..*self }
    }
}

/// Fails over from a server that hangs, even if the callers' deadline is shorter than the timeout.
struct FailOverOnDrop<'a, C, S> {
    fail_over_from: Option<(&'a Nodes<C, S>, Position)>,
    attempt: &'a Attempt<C, S>,
}

impl<C, S> Drop for FailOverOnDrop<'_, C, S> {
    fn drop(&mut self) {
        if let Some((nodes, position)) =
            self.fail_over_from.filter(|_| self.attempt.record_cancellation() >= HUNG_AFTER)
        {
            nodes.fail_over(position);
        }
    }
}
