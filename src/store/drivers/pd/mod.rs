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
use crate::store::failover::ServerList;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::base::{self, Base};
use crate::store::remote::{At, Counter, Remote};
use crate::store::service::store;
use crate::store::values::{Block, Values};
use crate::util::sync::Mutex;
use crate::{Count, Timestamp};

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
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(pd);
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
/// - A reply from a different cluster than the one that replied first. List the servers of one
///   cluster only.
/// - A timestamp with suffix bits, because its values are not consecutive. Suffix bits come from
///   `enable-local-tso` and from PD's active-active build.
///
/// `check` takes one value, and asks every listed server which cluster it belongs to.
pub struct Pd<T = Timestamp> {
    pub(crate) backend: Remote<Oracle>,
    pub(crate) values: Values<T>,
}

store!(Pd, timeout = "2 s", retry_for = "30 s");

impl Pd {
    /// Creates a store from the client URLs of one or more servers. It does not connect yet. One
    /// string may hold several URLs, separated by commas.
    ///
    /// Fails on a bad URL, and on a mix of `http://` and `https://`.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let servers = base::nodes(urls, "tls").and_then(|servers| {
            if servers.iter().any(|(_, base)| !base.path.is_empty()) {
                return Err(Failure::bad_url("it must be http://HOST:PORT, without a path"));
            }
            if servers.windows(2).any(|pair| pair[0].1.is_tls != pair[1].1.is_tls) {
                return Err(Failure::bad_url("all must start with http://, or all with https://"));
            }
            Ok(servers)
        });
        let backend = Remote::new(servers, Ok(Oracle::default()))?;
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
    /// Locked during a search for the leader, so that concurrent requests share that search.
    type State = tokio::sync::Mutex<()>;

    fn debug(&self, _: &mut fmt::DebugStruct<'_, '_>) {}

    fn is_hybrid(&self) -> bool {
        true
    }

    fn disconnect(&mut self) {
        *self = Self::default();
    }

    async fn advance(&self, server: &At<Self>, count: Count) -> Result<Block, Failure> {
        let open = self.stream.lock().clone().filter(Stream::is_open);
        let reused = open.is_some();
        let stream = match open {
            Some(stream) => stream,
            // Boxed, because this future is large and most requests never need it.
            None => Box::pin(self.connect(server)).await?,
        };

        let mut reply = pin!(stream.request(count.min(MAX_COUNT)));
        // This needs no timer, because the attempt's timeout wakes the task.
        let reply = poll_fn(|cx| match reply.as_mut().poll(cx) {
            Poll::Pending if server.time_left().is_zero() => Poll::Ready(None),
            poll => poll.map(Some),
        });
        let Some(result) = reply.await else {
            self.stream.lock().take_if(|current| *current == stream);
            return Err(stream.abort(server.timeout));
        };
        result.map_err(|mut failure| {
            // The leader may have changed long ago, while the stream was idle.
            if reused && matches!(failure.fault, Fault::Disconnected | Fault::Unavailable) {
                failure.fault = Fault::Stale;
            }
            failure
        })
    }

    async fn check_each_server(
        &self,
        servers: &ServerList<Base, Self::State>,
    ) -> Result<(), Error> {
        let ask = |server: At<Self>| {
            let directory = self.directory.clone();
            async move { directory.ask(&Member::listed(&server)).await.map(drop) }
        };
        servers.run_on_each(ask).await
    }

    async fn raise_to(&self, server: &At<Self>, value: i64) -> Result<(), Failure> {
        let steps = format!(
            "as an operator, POST {{\"tso\":\"{value}\"}} to /pd/api/v1/admin/reset-ts; the step \
             must be less than 24 hours"
        );
        verify_raised(self.current(server).await?, value, &steps)
    }
}

impl Oracle {
    async fn connect(&self, server: &At<Self>) -> Result<Stream, Failure> {
        let _searching = server.state.lock().await;
        if let Some(stream) = self.stream.lock().clone().filter(Stream::is_open) {
            return Ok(stream);
        }
        let leader = self.directory.find_leader(Member::listed(server)).await?;
        // A search that began at another server may have opened a stream in the meantime.
        let mut current = self.stream.lock();
        current.take_if(|stream| !stream.is_open());
        Ok(current.get_or_insert_with(|| Stream::open(leader, self.directory.clone())).clone())
    }
}
