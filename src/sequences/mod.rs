//! A map of coalescers that are opened on first use.

#[cfg(feature = "tokio")]
mod background;
mod future;
mod lru;
mod run;
mod striped;
mod table;

use std::borrow::Borrow;
use std::fmt;
use std::future::poll_fn;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use crate::error::BoxError;
use crate::{Coalesce, Error, Ordinal, Timestamp};
pub use future::SequenceFuture;
use run::BoxFuture;
use table::Table;

/// A coalescer for each key, such as a tenant, opened on first use and dropped when long unused.
///
/// You say how a key is opened. Clones are cheap and share one map.
///
/// ```
/// # #[cfg(not(feature = "tokio"))] fn main() {}
/// # #[cfg(feature = "tokio")]
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::{BoxError, Layer};
/// use tower_coalesce::{CoalesceLayer, Sequences};
///
/// # let (store, db) = (Store, Db);
/// let tenants = Sequences::new(move |name: String| {
///     let (store, db) = (store.clone(), db.clone());
///     async move {
///         let clock = CoalesceLayer::new().close_on_regression(true).layer(store.sequence(&name)?);
///         // The highest value in this tenant's data: anything up to it would be a repeat.
///         clock.observe(db.highest(&name).await?);
///         Ok::<_, BoxError>(clock)
///     }
/// });
///
/// let first = tenants.fresh("acme").await?; // Opens "acme".
/// let second = tenants.fresh("acme").await?; // Finds it open.
/// assert!(second > first);
/// # Ok(())
/// # }
/// # use tower_coalesce::{Count, Range, RangeError, Timestamp};
/// # #[derive(Clone)] struct Store;
/// # impl Store {
/// #     fn sequence(&self, _: &str) -> std::io::Result<tower::util::BoxService<Count, Range, RangeError>> {
/// #         let mut last = 7;
/// #         Ok(tower::util::BoxService::new(tower::service_fn(move |count: Count| {
/// #             last += u64::from(count.get());
/// #             std::future::ready(Range::ending_at(Timestamp::new(last), count))
/// #         })))
/// #     }
/// # }
/// # #[derive(Clone)] struct Db;
/// # impl Db {
/// #     async fn highest(&self, _: &str) -> std::io::Result<Timestamp> { Ok(Timestamp::new(7)) }
/// # }
/// ```
///
/// The upstream can be anything. The ready-made stores have `sequence`, which gives another counter
/// on the same connections.
///
/// Values of different keys are unrelated, and their calls are not batched together here. If you
/// need only that each tenant's values rise, one coalescer for all tenants does that with fewer
/// requests.
///
/// # Opening
///
/// Callers who meet at an unopened key share one run of `open`. It goes on for as long as any of
/// them is polled, and is dropped if they all leave. Other keys do not wait for it.
///
/// An error reaches those callers as [`Upstream`](crate::ErrorKind::Upstream), with yours as its
/// source, and a panic as [`Panicked`](crate::ErrorKind::Panicked). Neither is remembered, so the
/// next call tries again. There is no time limit: put one inside `open` if it can hang, since new
/// callers keep a hung run alive.
///
/// Every key that you pass is opened, and may leave a counter in your store for good. If keys come
/// from outside, let `open` refuse those that it does not know.
///
/// # A dropped key is opened again
///
/// Beyond [`max_open`](Self::max_open) keys, the least recently used are dropped. Nothing of them
/// is kept, not even the highest value seen, so the next coalescer cannot tell that the store has
/// gone backwards. The same is true after a restart, and the cure is the same: call
/// [`observe`](Coalesce::observe) in `open`, as above.
///
/// A key is dropped only if nobody can use its coalescer any more. So calls for one key are never
/// split between two coalescers, unless you [`forget`](Self::forget) it.
///
/// # A closed key stays closed
///
/// A coalescer that has [closed](crate::ErrorKind::Closed), as after a regression, is never
/// dropped: a new one would hand out values from a counter that is known to be unsafe. Its calls
/// fail, and other keys go on. Report [`closed`](Self::closed) in a health check, mend the counter,
/// and then [`forget`](Self::forget) the key.
///
/// # As a service
///
/// It is a `Service<K, Response = T>` that is always ready, since it cannot know the next key. A
/// call does what [`fresh`](Self::fresh) does, and waits in its future if that key's queue is full.
/// So `load_shed` needs a `concurrency_limit` beneath it, or else goes around the handle from
/// [`get`](Self::get).
///
/// # Without Tokio
///
/// The map spawns nothing. Build each coalescer with [`pair`](crate::CoalesceLayer::pair), and
/// start its worker, which ends when the key is dropped.
///
/// ```
/// use futures::executor::block_on;
/// use tower_coalesce::{CoalesceLayer, Range, Sequences};
///
/// let shards = Sequences::new(|shard: u32| async move {
///     let upstream = tower::service_fn(move |count| async move {
///         Range::starting_at(allocate(shard, count).await, count)
///     });
///     let (ids, worker) = CoalesceLayer::new().pair(upstream);
///     std::thread::Builder::new().spawn(|| block_on(worker))?;
///     Ok::<_, std::io::Error>(ids)
/// });
/// assert_eq!(block_on(shards.fresh(&3))?, 3_000);
/// # async fn allocate(shard: u32, _: tower_coalesce::Count) -> u64 { u64::from(shard) * 1_000 }
/// # Ok::<_, tower_coalesce::Error>(())
/// ```
pub struct Sequences<K = String, T = Timestamp> {
    table: Arc<Table<K, T>>,
}

impl<K, T> Sequences<K, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    T: Ordinal + 'static,
{
    /// An empty map, which calls `open` for a key's coalescer [when it needs one](Self#opening).
    ///
    /// `open` may use the map, but must not wait for the key that it is opening.
    pub fn new<F, Fut, E>(open: F) -> Self
    where
        F: Fn(K) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Coalesce<T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let open = move |key| -> BoxFuture<_> {
            let opening = open(key);
            Box::pin(async { opening.await.map_err(Error::upstream) })
        };
        Self { table: Arc::new(Table::new(Arc::new(open))) }
    }

    /// How many keys to keep open, for this map and all its clones. The default is 10,000.
    ///
    /// An open that exceeds it drops the keys that were least recently passed to
    /// [`fresh`](Self::fresh) or [`get`](Self::get). It spares any that has closed, has a call
    /// waiting, or has a handle outside the map. If those alone are too many, the map grows rather
    /// than fail a call, and later opens shrink it again. Uses on different threads count as
    /// simultaneous unless an open came between them.
    ///
    /// Set it above the number of keys in regular use, or their calls keep waiting for `open`.
    #[must_use]
    pub fn max_open(self, max_open: NonZeroUsize) -> Self {
        self.table.set_max_open(max_open);
        self
    }

    /// Lets `open` finish in the background after all of its callers have gone. This is off by
    /// default, and applies to this map and all its clones.
    ///
    /// Enable it if callers have a deadline. Otherwise, a key whose `open` takes longer than the
    /// deadline may never open, because each attempt is dropped with its last caller. Also put a
    /// timeout inside `open`, since cancelling the callers no longer stops an attempt that hangs.
    ///
    /// Each attempt gets a task on the Tokio runtime of the caller that started it. If that caller
    /// is outside a runtime, this setting has no effect. The task is aborted when you
    /// [`forget`](Self::forget) the key or drop the last clone of the map.
    #[cfg(feature = "tokio")]
    #[must_use]
    pub fn finish_abandoned(self, finish_abandoned: bool) -> Self {
        self.table.set_finish_abandoned(finish_abandoned);
        self
    }

    /// A fresh value of this key's sequence, as from [`Coalesce::fresh`]. The key is copied only if
    /// it has to be opened.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller, not even one who waits for the same open.
    pub async fn fresh<Q>(&self, key: &Q) -> Result<T, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + Sync + ?Sized,
    {
        let call = {
            let mut coalescer = match self.table.get(key) {
                Some(coalescer) => coalescer,
                // Boxed, so that the future stays small in the common case.
                None => Box::pin(self.get(key)).await?,
            };
            poll_fn(|cx| coalescer.poll_ready(cx)).await?;
            // The waiting call keeps the key open. Dropping the handle now is cheaper than later,
            // when another thread may own the cache line of its reference count.
            coalescer.call(())
        };
        call.await
    }

    /// This key's coalescer, for [`ranges`](Coalesce::ranges), [`stats`](Coalesce::stats) and the
    /// rest. The key stays open for as long as you hold the handle.
    ///
    /// # Cancel safety
    ///
    /// As for [`fresh`](Self::fresh).
    pub async fn get<Q>(&self, key: &Q) -> Result<Coalesce<T>, Error>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + Sync + ?Sized,
    {
        loop {
            if let Some(coalescer) = self.table.get(key) {
                return Ok(coalescer);
            }
            if let Some(opened) = self.table.join(key.to_owned()) {
                return opened.await;
            }
        }
    }

    /// Returns the open keys and their coalescers, in no particular order.
    ///
    /// Use it to read each key's [`latest`](Coalesce::latest) and [`stats`](Coalesce::stats). It
    /// sends no request, and does not count as a use of the keys. A key cannot be evicted while you
    /// hold its handle, so drop the snapshot when you have read it.
    pub fn snapshot(&self) -> Vec<(K, Coalesce<T>)> {
        self.table.snapshot()
    }

    /// The keys whose coalescers have [closed](Self#a-closed-key-stays-closed), in no order. It
    /// looks at every open key, and sends no request.
    pub fn closed(&self) -> Vec<K> {
        self.table.closed()
    }

    /// Removes a key, so that the next call opens it anew. Use it once the counter of a
    /// [closed](Self::closed) key has been mended.
    ///
    /// Handles and calls that exist keep the old coalescer. So do the callers of an open that is
    /// under way, whose coalescer the map does not keep.
    pub fn forget<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.table.forget(key);
    }
}

impl<K, T> Service<K> for Sequences<K, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    T: Ordinal + 'static,
{
    type Response = T;
    type Error = Error;
    type Future = SequenceFuture<T>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, key: K) -> Self::Future {
        let sequences = self.clone();
        SequenceFuture(Box::pin(async move { sequences.fresh(&key).await }))
    }
}

impl<K, T> Clone for Sequences<K, T> {
    fn clone(&self) -> Self {
        Self { table: self.table.clone() }
    }
}

impl<K, T> fmt::Debug for Sequences<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, max_open) = self.table.occupancy();
        f.debug_struct("Sequences").field("open", &open).field("max_open", &max_open).finish()
    }
}
