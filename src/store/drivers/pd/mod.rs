//! PD, over gRPC.
//!
//! An attempt at a listed node uses the one stream to the leader. If there is none, it first asks
//! that node, and the members that are known by then, who leads.

// Each module imports only from those below it.
mod stream;

mod directory;

mod grpc;
mod messages;

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use self::directory::Directory;
use self::grpc::Member;
use self::stream::Stream;
use crate::store::backend::verify_raised;
use crate::store::error::Error;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::base::{self, Base};
use crate::store::remote::failover::Cluster;
use crate::store::remote::{At, Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::util::sync::Mutex;
use crate::{Count, Timestamp};

/// PD has 262,144 values for each tick of its clock. A count that does not fit in what is left of
/// them stalls all of its clients until the next tick.
const MAX_COUNT: Count = Count::new(10_000).unwrap();
/// An election can take over 20 s.
const RETRY_FOR: Duration = Duration::from_secs(30);

/// The timestamp oracle of [PD](https://github.com/tikv/pd), the placement driver of TiKV and TiDB.
///
/// ```
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, store::Pd};
///
/// let pd = Pd::new(["http://a.example:2379", "http://b.example:2379", "http://c.example:2379"])?;
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(pd);
/// # Ok::<_, tower_coalesce::store::Error>(())
/// ```
///
/// A cluster has one sequence, of [hybrid values](crate::store#hybrid-counters). A request takes at
/// most 10,000 of them.
///
/// # Finding the leader
///
/// The listed members tell who leads and who else belongs to the cluster, so the URLs that members
/// advertise must be reachable too. They are reached with the scheme of the listed ones, whatever
/// their own is. All requests share one stream to the leader. While that is silent the other
/// members are asked who leads, so a frozen leader is left as soon as it has a successor.
///
/// # When the values are safe
///
/// As long as the cluster keeps its data. All URLs must belong to one cluster: a reply from another
/// than the first to answer is refused. So is one from a cluster with local allocators
/// (`enable-local-tso`), whose values are not consecutive. `check` takes a value, and asks every
/// listed member which cluster it belongs to.
pub struct Pd<T = Timestamp> {
    pub(crate) backend: Remote<Oracle>,
    pub(crate) values: Values<T>,
}

store!(Pd, timeout = "2 s", retry_for = "30 s");

impl Pd {
    /// Takes the client URLs of one or more members. One string may hold several, with commas
    /// between them.
    ///
    /// Fails on a bad URL, and on a mix of `http://` and `https://`.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let members = base::nodes(urls, "tls").and_then(|members| {
            if members.iter().any(|(_, base)| !base.path.is_empty()) {
                return Err(Failure::bad_url("it must be http://HOST:PORT, without a path"));
            }
            if members.windows(2).any(|pair| pair[0].1.is_tls != pair[1].1.is_tls) {
                return Err(Failure::bad_url("all must start with http://, or all with https://"));
            }
            Ok(members)
        });
        let backend = Remote::new(members, Ok(Oracle::default()))?;
        Ok(Self { backend, values: Values::new() }.retry_for(RETRY_FOR))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Oracle {
    directory: Arc<Directory>,
    stream: Arc<Mutex<Option<Stream>>>,
}

impl Counter for Oracle {
    const STORE: &'static str = "PD";
    type Config = Base;
    /// Locked during a search for the leader, so that concurrent requests share one.
    type State = tokio::sync::Mutex<()>;

    fn debug(&self, _: &mut fmt::DebugStruct<'_, '_>) {}

    fn is_hybrid(&self) -> bool {
        true
    }

    fn disconnect(&mut self) {
        *self = Self::default();
    }

    async fn advance(&self, node: &At<Self>, count: Count) -> Result<Block, Failure> {
        let open = self.stream.lock().clone().filter(Stream::is_open);
        let reused = open.is_some();
        let stream = match open {
            Some(stream) => stream,
            // Boxed, or every request's future would be as large as a search.
            None => Box::pin(self.connect(node)).await?,
        };

        let mut reply = pin!(stream.request(count.min(MAX_COUNT)));
        // The attempt's own timer wakes this when the time is up.
        let reply = poll_fn(|cx| match reply.as_mut().poll(cx) {
            Poll::Pending if node.time_left().is_zero() => Poll::Ready(None),
            poll => poll.map(Some),
        });
        let Some(result) = reply.await else {
            self.stream.lock().take_if(|current| *current == stream);
            return Err(stream.give_up(node.timeout));
        };
        result.map_err(|mut failure| {
            // The leader may have changed long ago, while the stream was idle.
            if reused && matches!(failure.fault, Fault::Disconnected | Fault::Unavailable) {
                failure.fault = Fault::Stale;
            }
            failure
        })
    }

    async fn check_nodes(&self, cluster: &Cluster<Base, Self::State>) -> Result<(), Error> {
        let ask = |node: At<Self>| {
            let directory = self.directory.clone();
            async move { directory.ask(&Member::listed(&node)).await.map(drop) }
        };
        cluster.survey(ask).await
    }

    async fn raise_to(&self, node: &At<Self>, value: i64) -> Result<(), Failure> {
        let steps = format!(
            "as an operator, POST {{\"tso\":\"{value}\"}} to /pd/api/v1/admin/reset-ts, which moves \
             it by less than 24 hours"
        );
        verify_raised(self.current(node).await?, value, &steps)
    }
}

impl Oracle {
    async fn connect(&self, node: &At<Self>) -> Result<Stream, Failure> {
        let _searching = node.state.lock().await;
        if let Some(stream) = self.stream.lock().clone().filter(Stream::is_open) {
            return Ok(stream);
        }
        let leader = self.directory.find_leader(Member::listed(node)).await?;
        // A search that began at another node may have ended first.
        let mut current = self.stream.lock();
        current.take_if(|stream| !stream.is_open());
        Ok(current.get_or_insert_with(|| Stream::open(leader, self.directory.clone())).clone())
    }
}
