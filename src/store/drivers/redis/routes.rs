//! Finds the primary for a key, under Sentinel and Cluster. Sentinel has one primary for all slots.
//!
//! Each server in the URL has its own answer. If an answer is out of date, the request fails, and
//! the store moves on to the next server's answer. All answers share the connections.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cluster::{self, Shard};
use super::fence::Fence;
use super::link::Link;
use super::reply::ANNOUNCE_ADVICE;
use super::sentinel::{self, Sentinels};
use super::url::{Config, Topology};
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::discovery::first_answer;
use crate::store::remote::net::Address;
use crate::store::single_flight::SingleFlight;
use crate::util::sync::Mutex;

/// How many other servers one search may ask.
const MAX_OTHERS: usize = 15;

/// A server that takes writes.
pub(super) struct Primary {
    pub(super) link: Arc<Link>,
    pub(super) fence: Arc<Fence>,
}

/// The servers that all clones of a store share.
#[derive(Default)]
pub(super) struct Directory {
    /// By address.
    primaries: Mutex<HashMap<String, Arc<Primary>>>,
    /// The nodes in the latest answer.
    peers: Mutex<Vec<Address>>,
    sentinels: Arc<Sentinels>,
}

impl Directory {
    pub(super) fn primary(&self, address: Address, config: &Arc<Config>) -> Arc<Primary> {
        let new = |address| {
            let link = Arc::new(Link::new(address, config.clone()));
            Arc::new(Primary {
                fence: Arc::new(Fence::new(link.clone(), self.sentinels.clone())),
                link,
            })
        };
        if !config.topology.is_discovered() {
            return new(address);
        }
        self.primaries.lock().entry(address.to_string()).or_insert_with(|| new(address)).clone()
    }
}

/// One answer, with the redirects that have corrected it since.
struct Routes {
    /// Sorted by their slots.
    ranges: Vec<(RangeInclusive<u16>, Arc<Primary>)>,
    moved: Mutex<HashMap<u16, Arc<Primary>>>,
}

impl Routes {
    fn get(&self, slot: u16) -> Option<Arc<Primary>> {
        let index = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        let range = self.ranges.get(index).filter(|(slots, _)| slots.contains(&slot));
        self.moved.lock().get(&slot).or(range.map(|(_, primary)| primary)).cloned()
    }
}

/// The routes that one server in the URL gave.
pub(super) struct Router {
    address: Address,
    config: Arc<Config>,
    directory: Arc<Directory>,
    /// They stay in use during a search, so that one failed shard does not hold up the others.
    routes: SingleFlight<Arc<Routes>>,
    searches: AtomicUsize,
}

impl Router {
    pub(super) fn new(address: Address, config: Arc<Config>, directory: Arc<Directory>) -> Self {
        Self { address, config, directory, routes: SingleFlight::default(), searches: 0.into() }
    }

    /// Returns the slot's primary, and asks for it first if it is unknown or has failed.
    pub(super) async fn find(
        self: &Arc<Self>,
        at: &Attempt,
        slot: u16,
    ) -> Result<Arc<Primary>, Failure> {
        let is_trusted =
            |it: &Arc<Routes>| it.get(slot).is_some_and(|it| !it.link.is_suspect.load(Relaxed));
        let routes =
            self.routes.get_or_create(at, is_trusted, |at| self.clone().search(at)).await?;
        let unserved = || format!("no node serves slot {slot}; if one should, {ANNOUNCE_ADVICE}");
        routes.get(slot).ok_or_else(|| Failure::new(Fault::Unavailable, unserved()))
    }

    pub(super) fn last_known(&self, slot: u16) -> Option<Arc<Primary>> {
        self.routes.get()?.get(slot)
    }

    /// Returns the primary that a redirect names, and remembers it if the redirect is permanent.
    pub(super) fn redirect(&self, slot: u16, address: Address, is_permanent: bool) -> Arc<Primary> {
        let primary = self.directory.primary(address, &self.config);
        if let Some(routes) = self.routes.get().filter(|_| is_permanent) {
            routes.moved.lock().insert(slot, primary.clone());
        }
        primary
    }

    async fn search(self: Arc<Self>, at: Arc<Attempt>) -> Result<Arc<Routes>, Failure> {
        let (directory, mut servers) = (&self.directory, self.others());
        // A node that is cut off from its Cluster keeps naming old primaries, and it may be the only
        // server in the URL. So every second search starts at a peer.
        let is_peer_first =
            self.searches.fetch_add(1, Relaxed) % 2 == 1 && !directory.peers.lock().is_empty();
        let own = usize::from(is_peer_first).min(servers.len());
        servers.insert(own, self.address.clone());
        let questions = servers.into_iter().map(|address| self.clone().ask(at.clone(), address));
        let shards = first_answer(questions.collect(), own).await?;

        // This closes the connections that no route and no request uses.
        directory.primaries.lock().retain(|_, primary| Arc::strong_count(primary) > 1);
        let (mut ranges, mut peers) = (Vec::new(), Vec::new());
        for Shard { slots, primary, replicas } in shards {
            peers.extend(replicas.into_iter().flatten().chain([primary.clone()]));
            let primary = directory.primary(primary, &self.config);
            primary.link.is_suspect.store(false, Relaxed);
            ranges.extend(slots.into_iter().map(|slots| (slots, primary.clone())));
        }
        if matches!(self.config.topology, Topology::Cluster) {
            *directory.peers.lock() = peers;
        }
        ranges.sort_by_key(|(slots, _)| *slots.start());
        Ok(Arc::new(Routes { ranges, moved: Mutex::default() }))
    }

    /// Returns the servers that can answer in place of this one.
    fn others(&self) -> Vec<Address> {
        let mut by_name = HashMap::new();
        for address in self.config.listed.iter().chain(self.directory.peers.lock().iter()) {
            by_name.insert(address.to_string(), address.clone());
        }
        by_name.remove(&self.address.to_string());
        // A map's order is random, which spreads the questions over the servers.
        by_name.into_values().take(MAX_OTHERS).collect()
    }

    /// Asks on a new connection, because a shared one may be blocked by `WAIT`, or be silent.
    async fn ask(
        self: Arc<Self>,
        at: Arc<Attempt>,
        address: Address,
    ) -> Result<Vec<Shard>, Failure> {
        let shards = match &self.config.topology {
            Topology::Sentinel(service) => {
                let primary = sentinel::ask(&at, &self.config, &address, service).await;
                primary.map(|primary| {
                    vec![Shard { slots: vec![0..=u16::MAX], primary, replicas: Vec::new() }]
                })
            }
            _ => cluster::ask(&at, &self.config, &address).await,
        };
        shards.map_err(|mut failure| {
            // Another server in the URL may be set up correctly.
            if let Fault::Permanent(kind) | Fault::Counter(kind) = failure.fault {
                failure.fault = Fault::Refused(kind);
            }
            failure
        })
    }
}
