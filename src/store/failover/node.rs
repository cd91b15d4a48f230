//! A store's servers: one for each IP address of each host in its URL.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::background::Background;
use super::progress::Progress;
use crate::store::remote::net::Address;
use crate::store::server::Server;
use crate::store::verdict::{History, Verifier};
use crate::util::sync::Mutex;

/// One server, and what the store knows about it.
pub(crate) struct Node {
    pub(crate) position: Position,
    pub(crate) address: Option<Address>,
    pub(crate) server: Arc<dyn Server>,
    pub(crate) verifier: Verifier,
    /// Whether its latest tests, on behalf of another server, timed out.
    pub(crate) was_silent: AtomicBool,
    pub(super) progress: Arc<Progress>,
    pub(super) background: Background,
}

/// Identifies a server by the index of its host in the URL, and the index of its IP address.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) host: usize,
    address: usize,
}

pub(crate) struct ServerList {
    /// Empty if the only server has no address.
    hosts: Vec<Address>,
    /// Returns an `open` whose servers share nothing with those of earlier calls.
    factory: Arc<dyn Fn() -> Open + Send + Sync>,
    open: Open,
    /// Created on first use, because the number of addresses is known only after a DNS lookup.
    nodes: Mutex<Vec<Arc<Node>>>,
    /// Where requests start.
    preferred: Mutex<Position>,
    pub(crate) history: Arc<History>,
}

type Open = Box<dyn Fn(Position) -> Arc<dyn Server> + Send + Sync>;

impl ServerList {
    pub(crate) fn remote<C, Shared, S>(
        hosts: Vec<(Address, C)>,
        open: impl Fn(Address, &C, &Arc<Shared>) -> S + Send + Sync + 'static,
    ) -> Self
    where
        C: Send + Sync + 'static,
        Shared: Default + Send + Sync + 'static,
        S: Server,
    {
        let addresses = hosts.iter().map(|(address, _)| address.clone()).collect();
        let plan = Arc::new((hosts, open));
        let factory = move || -> Open {
            let (plan, shared) = (plan.clone(), Arc::default());
            Box::new(move |position| {
                let ((address, config), open) = (&plan.0[position.host], &plan.1);
                Arc::new(open(address.nth(position.address), config, &shared))
            })
        };
        Self::new(addresses, Arc::new(factory), Arc::default())
    }

    pub(crate) fn local(server: Arc<dyn Server>) -> Self {
        let factory = move || -> Open {
            let server = server.clone();
            Box::new(move |_| server.clone())
        };
        Self::new(Vec::new(), Arc::new(factory), Arc::default())
    }

    /// Returns the same servers, with no connections.
    pub(crate) fn disconnected(&self) -> Self {
        Self::new(self.hosts.clone(), self.factory.clone(), self.history.clone())
    }

    fn new(
        hosts: Vec<Address>,
        factory: Arc<dyn Fn() -> Open + Send + Sync>,
        history: Arc<History>,
    ) -> Self {
        let (nodes, preferred) = Default::default();
        Self { hosts, open: factory(), factory, nodes, preferred, history }
    }

    pub(crate) fn listed(&self) -> impl Iterator<Item = &Address> {
        self.hosts.iter()
    }

    /// Returns the servers that are known so far.
    pub(crate) fn all(&self) -> Vec<Arc<Node>> {
        let next = |it: &Position| Some(self.after(*it)).filter(|it| *it != Position::default());
        std::iter::successors(Some(Position::default()), next).map(|it| self.get(it)).collect()
    }

    pub(crate) fn preferred(&self) -> Arc<Node> {
        let position = *self.preferred.lock();
        self.get(position)
    }

    pub(super) fn get(&self, position: Position) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.iter().find(|node| node.position == position) {
            return node.clone();
        }
        let node = Arc::new(Node {
            position,
            address: self.hosts.get(position.host).map(|host| host.nth(position.address)),
            server: (self.open)(position),
            verifier: Verifier::default(),
            was_silent: false.into(),
            progress: Arc::default(),
            background: Background::new(),
        });
        nodes.push(node.clone());
        node
    }

    pub(super) fn after(&self, Position { host, address }: Position) -> Position {
        if self.hosts.get(host).is_some_and(|host| address + 1 < host.count()) {
            Position { host, address: address + 1 }
        } else {
            Position { host: (host + 1) % self.hosts.len().max(1), address: 0 }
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
