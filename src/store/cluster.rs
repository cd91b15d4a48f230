//! A store's nodes, and a request's way through them.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower::retry::Retry;
use tower::timeout::Timeout;
use tower::{ServiceExt, service_fn};

use super::error::{Error, Failure, Kind};
use super::failover::{Failover, Rotation, Turn};
use super::net::Address;
use super::net::tls::Tls;

const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_FOR: Duration = Duration::from_secs(10);

/// One server. `C` is what its URL says beyond the address, and `S` holds its connections.
pub(super) struct Node<C, S> {
    pub(super) address: Address,
    pub(super) config: C,
    pub(super) tls: Tls,
    pub(super) state: S,
}

pub(super) struct Cluster<C, S> {
    store: &'static str,
    /// Never empty.
    nodes: Arc<[Arc<Node<C, S>>]>,
    rotation: Arc<Rotation>,
    pub(super) timeout: Duration,
    pub(super) retry_for: Duration,
}

impl<C: Clone, S: Default> Cluster<C, S> {
    pub(super) fn new(store: &'static str, nodes: Vec<(Address, C)>) -> Result<Self, Failure> {
        if nodes.is_empty() {
            return Err(Failure::permanent("no node was given"));
        }
        let rotation = Arc::new(Rotation::new(nodes.len()));
        let nodes = Self::unconnected(nodes.into_iter(), &Tls::default());
        Ok(Self { store, nodes, rotation, timeout: TIMEOUT, retry_for: RETRY_FOR })
    }

    /// Stops sharing connections with clones, so that none made with other credentials is used.
    pub(super) fn detach(&mut self, tls: Option<Tls>) {
        let tls = tls.unwrap_or_else(|| self.nodes[0].tls.clone());
        let nodes = self.nodes.iter().map(|node| (node.address.clone(), node.config.clone()));
        self.nodes = Self::unconnected(nodes, &tls);
    }

    fn unconnected(nodes: impl Iterator<Item = (Address, C)>, tls: &Tls) -> Arc<[Arc<Node<C, S>>]> {
        let node =
            |(address, config)| Node { address, config, tls: tls.clone(), state: S::default() };
        nodes.map(node).map(Arc::new).collect()
    }
}

impl<C, S> Cluster<C, S> {
    /// Runs `attempt` on one node after another, until it succeeds or [`Failover`] gives up.
    pub(super) async fn run<R, F>(&self, attempt: impl Fn(Arc<Node<C, S>>) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<R, Failure>>,
    {
        let attempts = service_fn(|turn| self.attempt(turn, &attempt));
        let policy = Failover::new(&self.rotation, self.retry_for);
        let result = Retry::new(policy, attempts).oneshot(self.rotation.first_turn()).await;
        result.map_err(|(Turn { node, number }, failure)| {
            let place = format!("{} at {}", self.store, self.nodes[node].address);
            failure.at(if number == 1 { place } else { format!("{place}, attempt {number}") })
        })
    }

    async fn attempt<R, F>(
        &self,
        turn: Turn,
        attempt: &impl Fn(Arc<Node<C, S>>) -> F,
    ) -> Result<R, (Turn, Failure)>
    where
        F: Future<Output = Result<R, Failure>>,
    {
        let node = &self.nodes[turn.node];
        let service = service_fn(|()| async {
            Ok::<_, Infallible>(match attempt(node.clone()).await {
                Err(failure) if failure.kind == Kind::Stale => attempt(node.clone()).await,
                result => result,
            })
        });
        let unanswered = self.rotation.leave_if_dropped(turn);
        let result = Timeout::new(service, self.timeout).oneshot(()).await;
        unanswered.disarm();
        let timed_out = |elapsed| {
            let what = format!("no reply in {:?}", self.timeout);
            Err(Failure::new(Kind::Unavailable, what).because(elapsed))
        };
        result.unwrap_or_else(timed_out).map_err(|failure| (turn, failure))
    }

    /// Adds the fields that all stores show. Nothing of a node but its address is free of secrets.
    pub(super) fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) -> fmt::Result {
        let nodes: Vec<_> = self.nodes.iter().map(|node| node.address.to_string()).collect();
        f.field("nodes", &nodes).field("timeout", &self.timeout);
        f.field("retry_for", &self.retry_for).finish_non_exhaustive()
    }
}

impl<C, S> Clone for Cluster<C, S> {
    fn clone(&self) -> Self {
        Self { nodes: self.nodes.clone(), rotation: self.rotation.clone(), ..*self }
    }
}
