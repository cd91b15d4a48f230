//! Finds the primary for a key, under Sentinel and Cluster. Sentinel has one primary for all slots.
//!
//! Each server in the URL has its own answer. If an answer is out of date, the request fails, and
//! the failover policy moves on to the next server's answer. All answers share the connections.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::key::Key;
use super::server::{Server, SharedConnection};
use super::url::Topology;
use super::{cluster, sentinel};
use crate::store::failure::{Failure, Fault};
use crate::store::remote::At;
use crate::store::remote::discovery::first_answer;
use crate::store::remote::net::Address;
use crate::store::single_flight::SingleFlight;
use crate::util::sync::Mutex;

/// How many other servers one search may ask.
const MAX_OTHERS: usize = 15;

/// What a Sentinel or a Cluster node answered.
pub(super) struct Layout {
    pub(super) primaries: Vec<(RangeInclusive<u16>, Address)>,
    /// More servers that can be asked next time.
    pub(super) peers: Vec<Address>,
}

/// A server that was named as a primary.
pub(super) struct Primary {
    address: Address,
    pub(super) connection: SharedConnection,
    was_used: AtomicBool,
}

impl Primary {
    pub(super) fn start_using<'a>(&'a self, attempt: &'a At<Key>) -> Server<'a> {
        self.was_used.store(true, Relaxed);
        Server { attempt, address: &self.address, connection: &self.connection }
    }

    /// Every failure of a server closes its connection. So the store asks again before it reconnects.
    fn is_trusted(&self) -> bool {
        self.connection.is_open() || !self.was_used.load(Relaxed)
    }
}

/// The discovered servers, which all clones of a store share.
#[derive(Default)]
pub(super) struct Directory {
    /// By address.
    primaries: Mutex<HashMap<String, Arc<Primary>>>,
    /// From the latest answer.
    peers: Mutex<Vec<Address>>,
}

impl Directory {
    pub(super) fn primary(&self, address: Address) -> Arc<Primary> {
        let mut primaries = self.primaries.lock();
        let primary = primaries.entry(address.to_string()).or_insert_with(|| {
            Arc::new(Primary { address, connection: Default::default(), was_used: false.into() })
        });
        primary.clone()
    }

    /// Closes the connections that no route and no request uses.
    fn prune(&self) {
        self.primaries.lock().retain(|_, primary| Arc::strong_count(primary) > 1);
    }

    /// Returns the servers that can answer in place of the attempt's own.
    fn others(&self, attempt: &At<Key>) -> Vec<Address> {
        let mut by_name = HashMap::new();
        for address in attempt.config.listed.iter().chain(self.peers.lock().iter()) {
            by_name.insert(address.to_string(), address.clone());
        }
        by_name.remove(&attempt.address.to_string());
        // A map's order is random, which spreads the questions over the servers.
        by_name.into_values().take(MAX_OTHERS).collect()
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
#[derive(Default)]
pub(super) struct Router {
    /// Stays in use during a search, so that one failed shard does not hold up the others.
    latest: Mutex<Option<Arc<Routes>>>,
    search: SingleFlight<Arc<Routes>>,
    searches: AtomicUsize,
}

impl Router {
    /// Returns the slot's primary, and asks for it first if it is unknown or has failed.
    pub(super) async fn find(
        &self,
        attempt: &At<Key>,
        directory: &Arc<Directory>,
        slot: u16,
    ) -> Result<Arc<Primary>, Failure> {
        if let Some(primary) = self.last_known(slot).filter(|it| it.is_trusted()) {
            return Ok(primary);
        }
        self.search.discard_if(|_| true);
        let directory = directory.clone();
        let search = |attempt| async move { search(&attempt, &directory).await };
        let routes = self.search.get_or_create(attempt, &attempt.address, search).await?;
        let unserved = || Failure::new(Fault::Unavailable, format!("no node serves slot {slot}"));
        routes.get(slot).ok_or_else(unserved)
    }

    pub(super) fn last_known(&self, slot: u16) -> Option<Arc<Primary>> {
        self.latest.lock().as_ref()?.get(slot)
    }

    pub(super) fn remember(&self, slot: u16, primary: &Arc<Primary>) {
        if let Some(routes) = &*self.latest.lock() {
            routes.moved.lock().insert(slot, primary.clone());
        }
    }
}

async fn search(attempt: &At<Key>, directory: &Directory) -> Result<Arc<Routes>, Failure> {
    let router = &attempt.state.router;
    let mut servers = directory.others(attempt);
    // A node that is cut off from its Cluster keeps naming old primaries, and it may be the only
    // server in the URL. So every second search starts at a peer.
    let is_peer_first =
        router.searches.fetch_add(1, Relaxed) % 2 == 1 && !directory.peers.lock().is_empty();
    let own = usize::from(is_peer_first).min(servers.len());
    servers.insert(own, attempt.address.clone());
    let questions = servers.into_iter().map(|address| ask(attempt.clone(), address));
    let Layout { mut primaries, peers } = first_answer(questions.collect(), own).await?;

    primaries.sort_by_key(|(slots, _)| *slots.start());
    let ranges = primaries.into_iter().map(|(slots, address)| (slots, directory.primary(address)));
    let routes = Arc::new(Routes { ranges: ranges.collect(), moved: Mutex::default() });
    *router.latest.lock() = Some(routes.clone());
    *directory.peers.lock() = peers;
    directory.prune();
    Ok(routes)
}

/// Asks on a new connection, because a shared one may be blocked by `WAIT`, or be silent.
async fn ask(attempt: At<Key>, address: Address) -> Result<Layout, Failure> {
    let layout = match &attempt.config.topology {
        Topology::Sentinel(service) => sentinel::ask(&attempt, &address, service).await,
        _ => cluster::ask(&attempt, &address).await,
    };
    layout.map_err(|mut failure| {
        // Another server in the URL may be set up correctly.
        if let Fault::Permanent(kind) | Fault::Counter(kind) = failure.fault {
            failure.fault = Fault::Refused(kind);
        }
        failure
    })
}
