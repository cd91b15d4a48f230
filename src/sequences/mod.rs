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

/// A map with one coalescer for each key, such as a tenant.
///
/// You provide an `open` function, which builds a key's coalescer on first use. The map evicts the
/// least recently used keys when too many are open. Clones are cheap and share one map.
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
///         let clock = CoalesceLayer::new().layer(store.sequence(&name)?);
///         // Reject values that this tenant's data already contains.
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
/// Any upstream works. The built-in stores have a `sequence` method, which returns another counter
/// that uses the same connections.
///
/// Values of different keys are unrelated, and the map does not batch calls across keys. If you
/// only need each tenant's values to increase, use one coalescer for all tenants. It sends fewer
/// requests.
///
/// # Opening
///
/// Concurrent calls for a key that is not open share one attempt to `open` it. The attempt makes
/// progress while any of those calls is polled. It is dropped if all of them are cancelled, unless
/// you enable `finish_abandoned`. Calls for other keys do not wait for it.
///
/// If `open` returns an error, those calls fail with [`Upstream`](crate::ErrorKind::Upstream), and
/// your error is the source. If `open` panics, they fail with
/// [`Panicked`](crate::ErrorKind::Panicked). The map does not cache failures, so the next call
/// tries again.
///
/// The map sets no timeout. If `open` can hang, put a timeout inside it, because new calls keep a
/// hung attempt alive.
///
/// The map opens every key that you pass, and each may create a permanent counter in your store. If
/// keys come from untrusted input, make `open` reject unknown keys.
///
/// # An evicted key is opened again
///
/// When more than [`max_open`](Self::max_open) keys are open, the map evicts the least recently
/// used keys. It keeps nothing about an evicted key, not even the high-water mark. The key's next
/// coalescer therefore cannot detect a rewind, just as after a restart. To fix both cases, call
/// [`observe`](Coalesce::observe) in `open`, as in the example above, or a store's `check_above`.
///
/// The map evicts a key only if nothing else can use its coalescer. Calls for one key are therefore
/// never split between two coalescers, unless you [`forget`](Self::forget) the key.
///
/// # A closed key stays closed
///
/// The map never evicts a coalescer that has [closed](crate::ErrorKind::Closed), for example after
/// a rewind. A new coalescer would return values from a counter that is known to be unsafe. Calls
/// for the closed key fail, and other keys are not affected.
///
/// Report [`closed`](Self::closed) in a health check. After you have fixed the counter,
/// [`forget`](Self::forget) the key.
///
/// # As a service
///
/// `Sequences` is a `Service<K, Response = T>`, and a call does the same as [`fresh`](Self::fresh).
/// The service is always ready, because it cannot know the next key. If a key's queue is full, the
/// call waits in its future.
///
/// To shed load, put a `concurrency_limit` between `load_shed` and the map. Alternatively, apply
/// `load_shed` to the handle that [`get`](Self::get) returns.
///
/// # Without Tokio
///
/// The map does not need a runtime. Build each coalescer with [`pair`](crate::CoalesceLayer::pair),
/// and start its worker yourself. The worker ends when the key is evicted.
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
    /// Creates an empty map that calls `open` to build a key's coalescer [on first
    /// use](Self#opening).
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

    /// Sets how many keys stay open. The default is 10,000, and the setting applies to this map and
    /// all its clones.
    ///
    /// Set it above the number of keys in regular use. Otherwise, their calls often wait for
    /// `open`.
    ///
    /// When opening a key exceeds the limit, the map evicts the keys that were least recently
    /// passed to [`fresh`](Self::fresh) or [`get`](Self::get). The order is approximate: uses on
    /// different threads count as simultaneous, unless a key was opened between them.
    ///
    /// The map does not evict a key that has closed, has a waiting call, or has a handle outside
    /// the map. If there are too many such keys, the map exceeds the limit instead of failing a
    /// call. Each later open evicts a bounded number of keys, until the map is within its limit
    /// again.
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

    /// Returns a fresh value from this key's sequence, like [`Coalesce::fresh`].
    ///
    /// The key is cloned only if it has to be opened.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller, even a caller that waits for the same `open`.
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

    /// Returns a handle to this key's coalescer, opening the key if necessary.
    ///
    /// Use the handle for methods such as [`ranges`](Coalesce::ranges) and
    /// [`stats`](Coalesce::stats). The key stays open while you hold the handle.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future affects no other caller, even a caller that waits for the same `open`.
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

    /// Returns the keys whose coalescers have [closed](Self#a-closed-key-stays-closed), in no
    /// particular order.
    ///
    /// This method checks every open key, and sends no request.
    pub fn closed(&self) -> Vec<K> {
        self.table.closed()
    }

    /// Removes a key, so that the next call opens it again. Use it after you have fixed the counter
    /// of a [closed](Self::closed) key.
    ///
    /// Existing handles and calls keep the old coalescer. If the key is being opened, the waiting
    /// callers still get the resulting coalescer, but the map does not keep it.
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
