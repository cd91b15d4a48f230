//! The nodes of a store: one for each address of each host that its URL lists.

use std::pin::Pin;
use std::sync::Arc;

use tokio::time::Instant;
use tower::BoxError;

use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::retry::Background;
use crate::util::sync::Mutex;

/// One server. `C` is what its URL says beyond the address, and `S` holds its connections.
pub(crate) struct Node<C, S> {
    pub(crate) address: Address,
    pub(crate) config: C,
    pub(crate) credentials: Credentials,
    pub(crate) state: S,
    pub(super) background: Background,
    pub(super) pulse: Mutex<Pulse>,
}

/// What tells a node that hangs from one that is slow, or whose callers are impatient.
#[derive(Default)]
pub(super) struct Pulse {
    /// See [`Node::note_reply`].
    pub(super) replied: Option<Instant>,
    /// When the oldest attempt began that was dropped, with none served since.
    pub(super) owed_since: Option<Instant>,
}

impl<C, S> Node<C, S> {
    /// For a store whose attempts wait in line for its own connections, and which times each
    /// exchange itself: notes that the node has replied, so that those who wait go on waiting.
    pub(crate) fn note_reply(&self) {
        *self.pulse.lock() = Pulse { replied: Some(Instant::now()), owed_since: None };
    }
}

/// What a connection is made with, beside the URL.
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

    /// The password for a new connection, unless that is the URL's.
    pub(crate) async fn password(&self) -> Result<Option<String>, Failure> {
        let Some(password) = &self.password else { return Ok(None) };
        let failed = |e| Failure::new(Fault::Unavailable, "cannot get the password").because(e);
        // One that was read from a file ends in a line break.
        Ok(Some(password().await.map_err(failed)?.trim_end_matches(['\r', '\n']).to_owned()))
    }
}

/// Which of the listed hosts a node belongs to, and which of that host's addresses it is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) host: usize,
    address: usize,
}

pub(super) struct Nodes<C, S> {
    /// Never empty.
    hosts: Vec<Host<C, S>>,
    credentials: Credentials,
    /// Where requests start.
    preferred: Mutex<Place>,
}

struct Host<C, S> {
    address: Address,
    config: C,
    /// Each is made when it is first needed, as only a look-up tells how many there are.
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

    pub(super) fn preferred(&self) -> Place {
        *self.preferred.lock()
    }

    pub(super) fn after(&self, Place { host, address }: Place) -> Place {
        if address + 1 < self.hosts[host].address.count() {
            Place { host, address: address + 1 }
        } else {
            Place { host: (host + 1) % self.hosts.len(), address: 0 }
        }
    }

    /// Requests that fail together move the preference by one, not by one each.
    pub(super) fn leave(&self, place: Place) {
        let mut preferred = self.preferred.lock();
        if *preferred == place {
            *preferred = self.after(place);
        }
    }
}

impl<C: Clone, S: Default> Nodes<C, S> {
    /// The same hosts, with other credentials.
    pub(super) fn unconnected(&self, change: impl FnOnce(&mut Credentials)) -> Self {
        let mut credentials = self.credentials.clone();
        change(&mut credentials);
        let hosts = self.hosts.iter().map(|host| (host.address.clone(), host.config.clone()));
        Self::new(hosts.collect(), credentials)
    }

    pub(super) fn get(&self, place: Place) -> Arc<Node<C, S>> {
        let host = &self.hosts[place.host];
        let mut nodes = host.nodes.lock();
        for index in nodes.len()..=place.address {
            nodes.push(Arc::new(Node {
                address: host.address.nth(index),
                config: host.config.clone(),
                credentials: self.credentials.clone(),
                state: S::default(),
                background: Background::new(),
                pulse: Mutex::default(),
            }));
        }
        nodes[place.address].clone()
    }
}
