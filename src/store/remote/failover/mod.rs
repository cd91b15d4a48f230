//! A store's nodes, and a request's way through them.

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
use self::node::{Nodes, Place};
use self::policy::{Failover, Report, Step};
use crate::store::error::Error;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::retry::{RETRY_FOR, TIMEOUT};

/// How long a node may owe an answer to callers who give up, before later ones pass it by.
const HUNG_AFTER: Duration = Duration::from_millis(250);

/// `C` is what a node's URL says beyond the address, and `S` holds a node's connections.
pub(crate) struct Cluster<C, S> {
    store: &'static str,
    nodes: Arc<Nodes<C, S>>,
    pub(crate) timeout: Duration,
    pub(crate) retry_for: Duration,
}

impl<C, S> Cluster<C, S>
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

    /// Also stops sharing connections with clones, so that none made with other credentials is used.
    pub(crate) fn change_credentials(&mut self, change: impl FnOnce(&mut Credentials)) {
        self.nodes = Arc::new(self.nodes.unconnected(change));
    }

    /// Runs `operation` on one node after another, until it succeeds or [`Failover`] gives up.
    pub(crate) async fn run<R, F>(&self, operation: impl Fn(Attempt<C, S>) -> F) -> Result<R, Error>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let mut place = self.nodes.preferred();
        let mut failover = Failover::new(self.retry_for);
        loop {
            let attempt = Attempt::new(self.nodes.get(place), self.timeout);
            // A later attempt has only part of the caller's time. Its node gets all of it in the
            // next request.
            let blame = failover.is_first().then_some((&*self.nodes, place));
            let mut guard = LeaveOnDrop { blame, attempt: &attempt };
            let result = attempt.run(&operation).await;
            guard.blame = None;
            let failure = match result {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };

            let next = self.nodes.after(place);
            let Step { leave, pause } = failover.plan(place, next, &attempt.address, failure);
            if leave {
                self.nodes.leave(place);
                place = next;
            }
            match pause {
                None => return Err(failover.into_error(self.store)),
                // Even an empty sleep lasts until the timer's next tick.
                Some(Duration::ZERO) => {}
                Some(pause) => sleep(pause).await,
            }
        }
    }

    /// Runs `operation` once on every node. A node that does not serve is no failure here, since
    /// requests would pass it by.
    pub(crate) async fn survey<F>(
        &self,
        operation: impl Fn(Attempt<C, S>) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (mut place, mut report) = (Place::default(), Report::default());
        loop {
            let attempt = Attempt::new(self.nodes.get(place), self.timeout);
            match attempt.run(&operation).await {
                Err(failure) if matches!(failure.fault, Fault::Permanent(_)) => {
                    report.note(place, &attempt.address, failure);
                }
                _ => {}
            }
            place = self.nodes.after(place);
            if place == Place::default() {
                return report.into_error(self.store, 1).map_or(Ok(()), Err);
            }
        }
    }

    /// Adds the fields that all stores show. Nothing of a node but its address is free of secrets.
    pub(crate) fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        let nodes: Vec<_> = self.nodes.listed().map(Address::to_string).collect();
        f.field("nodes", &nodes)
            .field("timeout", &self.timeout)
            .field("retry_for", &self.retry_for);
    }
}

impl<C, S> Clone for Cluster<C, S> {
    fn clone(&self) -> Self {
        Self { nodes: self.nodes.clone(), ..*self }
    }
}

/// Lets callers whose deadline is shorter than the timeout leave a hung node too.
struct LeaveOnDrop<'a, C, S> {
    blame: Option<(&'a Nodes<C, S>, Place)>,
    attempt: &'a Attempt<C, S>,
}

impl<C, S> Drop for LeaveOnDrop<'_, C, S> {
    fn drop(&mut self) {
        if let Some((nodes, place)) = self.blame.filter(|_| self.attempt.abandon() >= HUNG_AFTER) {
            nodes.leave(place);
        }
    }
}
