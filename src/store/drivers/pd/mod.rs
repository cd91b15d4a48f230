//! The PD store, which uses gRPC.
//!
//! All requests share one stream to the leader, whichever listed server their attempt is for. If no
//! stream is open, the attempt first finds the leader. It asks its own server, and every member
//! that the store has discovered.
//!
//! A *listed* server is one from the user's URLs. *Member* is PD's term for any server of the
//! cluster.

// Each module imports only from those below it.
mod stream;

mod directory;

mod grpc;
mod messages;

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use tokio::time::timeout;

use self::directory::Directory;
use self::grpc::Member;
use self::stream::Stream;
use crate::store::error::Error;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::handle::Store;
use crate::store::hybrid::Kind;
use crate::store::remote::base::{self, Base};
use crate::store::remote::net::Address;
use crate::store::server::{Change, Reply, Server, only_one_sequence, verify_raised};
use crate::store::service::store;
use crate::store::single_flight::SingleFlight;
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit, Verdict};
use crate::util::sync::Mutex;
use crate::{Count, Timestamp};

const STORE: &str = "PD";
/// PD has 262,144 values for each tick of its clock. In PD 8.5, a count that exceeds the tick's
/// remaining values stalls all clients until the next tick. By its source code, later PD advances
/// the clock instead.
const MAX_COUNT: Count = Count::new(10_000).unwrap();
/// An election can take over 20 s.
const RETRY_FOR: Duration = Duration::from_secs(30);

/// A store for the timestamp oracle of [PD](https://github.com/tikv/pd), the placement driver of
/// TiKV and TiDB.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Pd};
///
/// let pd = Pd::new(["http://a.example:2379", "http://b.example:2379", "http://c.example:2379"])?;
/// let clock = CoalesceLayer::new().layer(pd);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// The store has one sequence, of [hybrid values](crate::store#hybrid-counters). A request takes at
/// most 10,000 values, because large counts can stall every client of PD 8.5.
///
/// # Finding the leader
///
/// The store asks the servers that you list for the leader and the other servers. The URLs that the
/// servers advertise must therefore be reachable too. The store connects to those URLs with the
/// scheme that you listed, even if they advertise a different scheme.
///
/// All requests share one stream to the leader. If the leader stops replying, the store asks the
/// other servers who leads. It fails over as soon as a new leader is elected.
///
/// # When the values are safe
///
/// The values are safe as long as the cluster keeps its data.
///
/// In microservice mode, each keyspace group has its own sequence. By PD's source code, this store
/// gets the sequence of the default group. Its values are **not ordered against those of other
/// keyspace groups**.
///
/// Every request refuses these replies:
///
/// - A reply from a different cluster than the one that replied first. Before its first value, the
///   store also asks every listed server which cluster it belongs to.
/// - A timestamp with suffix bits, because its values are not consecutive. Suffix bits come from
///   `enable-local-tso` and from PD's active-active build.
///
/// `check` takes one value.
pub struct Pd<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(Pd, timeout = "2 s", retry_for = "30 s");

impl Pd {
    /// Creates a store from the client URLs of one or more servers. It does not connect yet. One
    /// string may hold several URLs, separated by commas.
    ///
    /// Fails on a bad URL, and on a mix of `http://` and `https://`.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let servers = base::nodes(urls, "pd+", "tls").and_then(|servers| {
            if servers.iter().any(|(_, base)| !base.path.is_empty()) {
                return Err(Failure::bad_url("it must be http://HOST:PORT, without a path"));
            }
            if servers.windows(2).any(|pair| pair[0].1.is_tls != pair[1].1.is_tls) {
                return Err(Failure::bad_url("all must start with http://, or all with https://"));
            }
            Ok(servers)
        });
        let hosts = servers.map_err(|failure| failure.at(STORE))?;
        let open = |address, base: &Base, cluster: &Arc<Cluster>| Listed {
            address,
            base: base.clone(),
            cluster: cluster.clone(),
            search: SingleFlight::default(),
        };
        Ok(Self::wrap(Store::remote(STORE, hosts, |it| it.options, open)?.only(Kind::Hybrid))
            .retry_for(RETRY_FOR))
    }
}

/// What the listed servers share.
#[derive(Default)]
struct Cluster {
    directory: Arc<Directory>,
    stream: Mutex<Option<Stream>>,
    permit: OnceLock<Permit>,
}

struct Listed {
    address: Address,
    base: Base,
    cluster: Arc<Cluster>,
    search: SingleFlight<Stream>,
}

impl Server for Listed {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            // Every reply names its cluster, so the listed servers need to be compared only once.
            let permit = match self.cluster.permit.get().filter(|_| !at.is_check) {
                Some(permit) => permit.clone(),
                None => at.permit().await?,
            };
            if !at.assume_safe {
                self.cluster.permit.get_or_init(|| permit.clone());
            }
            permit.grant(Kind::Hybrid, self.take(at, count).await?)
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let Some(value) = change.value() else { return Ok(()) };
            let steps = format!(
                "as an operator, POST {{\"tso\":\"{value}\"}} to /pd/api/v1/admin/reset-ts; the step \
                 must be less than 24 hours"
            );
            verify_raised(self.current(at).await?, value, &steps)
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.take(at, Count::ONE).await?.last()) })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.advance(at, Count::ONE).await?.block().last()) })
    }

    /// A listed server that is down passes, because the members that it named may still serve.
    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async {
            let (member, limit) = (self.member(at), at.time_for_other_servers());
            match timeout(limit, self.cluster.directory.ask(&member)).await {
                Ok(Err(failure)) if matches!(failure.fault, Fault::Permanent(_)) => Err(failure),
                _ => Ok(Verdict::default()),
            }
        })
    }

    fn select(&self, _: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        only_one_sequence()
    }
}

impl Listed {
    fn member(&self, at: &Attempt) -> Member {
        Member::listed(&self.address, &self.base, &at.connections.tls)
    }

    async fn take(&self, at: &Attempt, count: Count) -> Result<Block, Failure> {
        let open = self.cluster.stream.lock().clone().filter(Stream::is_open);
        let reused = open.is_some();
        let stream = match open {
            Some(stream) => stream,
            None => {
                let connect = |_| self.cluster.clone().connect(self.member(at));
                self.search.get_or_create(at, |_| false, connect).await?
            }
        };

        let mut reply = pin!(stream.request(count.min(MAX_COUNT)));
        // This needs no timer, because the attempt's timeout wakes the task.
        let reply = poll_fn(|cx| match reply.as_mut().poll(cx) {
            Poll::Pending if at.time_left().is_zero() => Poll::Ready(None),
            poll => poll.map(Some),
        });
        let Some(result) = reply.await else {
            self.cluster.stream.lock().take_if(|current| *current == stream);
            return Err(stream.abort(at.timeout));
        };
        result.map_err(|mut failure| {
            // The leader may have changed long ago, while the stream was idle.
            if reused && matches!(failure.fault, Fault::Disconnected | Fault::Unavailable) {
                failure.fault = Fault::Stale;
            }
            failure
        })
    }
}

impl Cluster {
    async fn connect(self: Arc<Self>, listed: Member) -> Result<Stream, Failure> {
        if let Some(stream) = self.stream.lock().clone().filter(Stream::is_open) {
            return Ok(stream);
        }
        let leader = self.directory.find_leader(listed).await?;
        // A search that began at another server may have opened a stream in the meantime.
        let mut current = self.stream.lock();
        current.take_if(|stream| !stream.is_open());
        Ok(current.get_or_insert_with(|| Stream::open(leader, self.directory.clone())).clone())
    }
}
