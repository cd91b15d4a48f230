//! A store's servers: one for each IP address of each host in its URL.

use std::pin::Pin;
use std::sync::Arc;

use tokio::time::Instant;
use tower::BoxError;

use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::retry::Background;
use crate::util::sync::Mutex;

/// One server. `C` is its settings from the URL, and `S` holds its connections.
pub(crate) struct Node<C, S> {
    pub(crate) address: Address,
    pub(crate) config: C,
    pub(crate) credentials: Credentials,
    pub(crate) state: S,
    pub(super) background: Background,
    pub(super) activity: Mutex<Activity>,
}

/// Distinguishes a server that hangs from one that is slow, or whose callers have short deadlines.
#[derive(Default)]
pub(super) struct Activity {
    /// See [`Node::note_reply`].
    pub(super) last_reply: Option<Instant>,
    /// The start of the oldest attempt that was cancelled since the server last answered one.
    pub(super) unanswered_since: Option<Instant>,
}

impl<C, S> Node<C, S> {
    /// Records a reply, which restarts the timeout of every attempt at this server.
    ///
    /// This is for stores whose attempts queue for a pool of connections. Such a store must apply
    /// its own timeout to each exchange.
    pub(crate) fn note_reply(&self) {
        *self.activity.lock() =
            Activity { last_reply: Some(Instant::now()), unanswered_since: None };
    }
}

/// The connection settings that come from setters, not from the URL.
#[derive(Clone, Default)]
pub(crate) struct Credentials {
    pub(crate) tls: Tls,
    password: Option<Arc<dyn Fn() -> Password + Send + Sync>>,
}

type Password = Pin<Box<dyn Future<Output = Result<String, BoxError>> + Send>>;

impl Credentials {
    pub(crate) fn set_password<F, E>(&mut self, password: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.password = Some(Arc::new(move || {
            let password = password();
            Box::pin(async move { password.await.map_err(Into::into) })
        }));
    }

    /// Returns the password for a new connection, or `None` if the URL's password applies.
    pub(crate) async fn password(&self) -> Result<Option<String>, Failure> {
        let Some(password) = &self.password else { return Ok(None) };
        let failed = |e| Failure::new(Fault::Unavailable, "cannot get the password").because(e);
        // A password that was read from a file ends in a line break.
        Ok(Some(password().await.map_err(failed)?.trim_end_matches(['\r', '\n']).to_owned()))
    }
}

/// Identifies a server by the index of its host in the URL, and the index of its IP address.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) host: usize,
    address: usize,
}

pub(super) struct Nodes<C, S> {
    /// Never empty.
    hosts: Vec<Host<C, S>>,
    credentials: Credentials,
    /// Where requests start.
    preferred: Mutex<Position>,
}

struct Host<C, S> {
    address: Address,
    config: C,
    /// Created on first use, because the number of addresses is known only after a DNS lookup.
    nodes: Mutex<Vec<Arc<Node<C, S>>>>,
}

impl<C, S> Nodes<C, S> {
    pub(super) fn new(hosts: Vec<(Address, C)>, credentials: Credentials) -> Self {
        let host = |(address, config)| Host { address, config, nodes: Mutex::default() };
        let hosts = hosts.into_iter().map(host).collect();
        Self { hosts, credentials, preferred: Mutex::default() }
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &Address> {
        self.hosts.iter().map(|host| &host.address)
    }

    pub(super) fn preferred(&self) -> Position {
        *self.preferred.lock()
    }

    pub(super) fn after(&self, Position { host, address }: Position) -> Position {
        if address + 1 < self.hosts[host].address.count() {
            Position { host, address: address + 1 }
        } else {
            Position { host: (host + 1) % self.hosts.len(), address: 0 }
        }
    }

    /// Makes new requests start after `position`. Requests that fail together advance the start
    /// only once.
    pub(super) fn fail_over(&self, position: Position) {
        let mut preferred = self.preferred.lock();
        if *preferred == position {
            *preferred = self.after(position);
        }
    }
}

impl<C: Clone, S: Default> Nodes<C, S> {
    /// Returns the same hosts with changed credentials and no connections.
    pub(super) fn with_credentials(&self, change: impl FnOnce(&mut Credentials)) -> Self {
        let mut credentials = self.credentials.clone();
        change(&mut credentials);
        let hosts = self.hosts.iter().map(|host| (host.address.clone(), host.config.clone()));
        Self::new(hosts.collect(), credentials)
    }

    pub(super) fn get(&self, position: Position) -> Arc<Node<C, S>> {
        let host = &self.hosts[position.host];
        let mut nodes = host.nodes.lock();
        for index in nodes.len()..=position.address {
            nodes.push(Arc::new(Node {
                address: host.address.nth(index),
                config: host.config.clone(),
                credentials: self.credentials.clone(),
                state: S::default(),
                background: Background::new(),
                activity: Mutex::default(),
            }));
        }
        nodes[position.address].clone()
    }
}
