//! A TimeLock client on hyper, as a `Service<Count, Response = Range>`.
//!
//! It follows TimeLock's source, and has not met a real cluster. It speaks plain HTTP; for TLS,
//! wrap the connector.

mod attempt;
mod failover;

use std::time::Duration;

use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{Count, Range};

use attempt::{Attempt, Cluster};
use failover::Failover;

pub type TimeLock = BoxCloneSyncService<Count, Range, BoxError>;

#[derive(Clone)]
pub struct Config {
    /// The base URL of each node, which may hold a path.
    pub nodes: Vec<String>,
    /// TimeLock creates a namespace on first use, so a typo draws from an unrelated sequence.
    pub namespace: String,
    pub token: String,
    /// For one attempt, up to the last byte of its reply.
    pub timeout: Duration,
    /// Retrying is always safe: an attempt with an unknown outcome only leaves a gap.
    pub retries: u32,
}

impl Config {
    pub fn new(nodes: Vec<String>, namespace: String, token: String) -> Self {
        Self { nodes, namespace, token, timeout: Duration::from_secs(2), retries: 13 }
    }
}

/// Checks `config`, and connects on first use.
pub fn timelock(config: &Config) -> anyhow::Result<TimeLock> {
    let cluster = Cluster::new(config)?;
    let failover = Failover::new(config);
    let leader = failover.clone();
    let service = ServiceBuilder::new()
        .map_request(move |count| Attempt { count, node: leader.node() })
        .retry(failover)
        .timeout(config.timeout)
        .service_fn(move |attempt| cluster.clone().send(attempt));
    Ok(BoxCloneSyncService::new(service))
}
