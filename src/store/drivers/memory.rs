use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::Failure;
use crate::store::handle::Store;
use crate::store::hybrid::{self, Kind, MILLISECOND};
use crate::store::server::{Change, Reply, Server};
use crate::store::service::store;
use crate::store::values::{Block, number};
use crate::store::verdict::{Grant, Permit};
use crate::util::sync::Mutex;
use crate::{Count, Ordinal, Timestamp};

/// A hybrid request may always take this many values. The clock passes them in 30 ns.
const MIN_HYBRID_LIMIT: Count = Count::new(8).unwrap();

/// A counter in this process, for tests and development. Its first value is 1.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use tower::Layer;
/// use tower_coalesce::{CoalesceLayer, Timestamp, store::Memory};
///
/// let memory = Memory::new();
/// let clock = CoalesceLayer::new().layer(memory.clone());
/// assert_eq!(clock.fresh().await?.get(), 1);
///
/// memory.set(Timestamp::new(0)); // As if a server had lost its writes.
/// assert!(clock.fresh().await.unwrap_err().is_regression());
/// # Ok(())
/// # }
/// ```
///
/// Clones share their counters, including the counters that [`sequence`](Self::sequence) returns.
///
/// This store needs no runtime. `check` always passes, and `timeout`, `retry_for` and `tls` have no
/// effect.
///
/// # When the values are safe
///
/// The values are unique only within one run of one process. Nothing is saved.
pub struct Memory<T = Timestamp> {
    store: Store,
    values: PhantomData<fn() -> T>,
}

store!(Memory, timeout = "none", retry_for = "none", sequence = "counter");

impl Memory {
    /// Creates a counter at zero. It is independent of every other `Memory`.
    pub fn new() -> Self {
        Self::wrap(Store::local("Memory", Counters::default()))
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Memory<T> {
    /// Chooses between a [hybrid counter](crate::store#hybrid-counters) on this machine's clock and
    /// a plain one. By default, the counter keeps the kind that it has.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.store.settings_mut().hybrid = Some(hybrid);
        self
    }

    /// Sets the counter to `last`, even if that lowers it. Use it to simulate a rewind in a test.
    ///
    /// If `last` does not fit in an `i64`, the counter is set to its maximum.
    pub fn set(&self, last: T)
    where
        T: Ordinal + TryFrom<i64>,
    {
        let last = number(last).unwrap_or(i64::MAX);
        self.store.server().set(&self.store.settings().name, last);
    }
}

#[derive(Default)]
struct Counters(Mutex<HashMap<Arc<str>, Counter>>);

#[derive(Default)]
struct Counter {
    last: i64,
    /// Whether `set` was called since the last request. Unlike a real failover, `set` takes no time,
    /// so the clock may not have passed the lost values yet. The next hybrid request skips ahead.
    was_set: bool,
}

impl Counters {
    fn update<'a, R>(
        &'a self,
        at: &'a Attempt,
        update: impl FnOnce(&mut Counter) -> Result<R, Failure> + Send + 'a,
    ) -> Reply<'a, R> {
        Box::pin(async { update(self.0.lock().entry(at.name.clone()).or_default()) })
    }
}

impl Counter {
    fn advance(&mut self, mut count: Count, hybrid: Option<bool>) -> Result<Grant, Failure> {
        let (mut last, kind) = (self.last, Kind::of(self.last, hybrid));
        if kind == Kind::Hybrid {
            let floor = hybrid::local_floor();
            last = last.max(floor + if self.was_set { MILLISECOND } else { 0 });
            // These requests take almost no time, so large counts would outrun the clock.
            let limit = u32::try_from(floor + MILLISECOND / 2 - last).ok().and_then(Count::new);
            count = count.min(limit.map_or(MIN_HYBRID_LIMIT, |limit| limit.max(MIN_HYBRID_LIMIT)));
        }
        let full = || Failure::counter(ErrorKind::BadCounter, "the counter would overflow");
        last = last.checked_add(count.get().into()).ok_or_else(full)?;
        *self = Self { last, was_set: false };
        Permit::untested().grant(kind, Block::ending_at(last, count))
    }
}

impl Server for Counters {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        self.update(at, move |counter| counter.advance(count, at.hybrid))
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        self.update(at, |counter| Ok(counter.last.into()))
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        self.update(at, |counter| Ok(hybrid::local_base(counter.last, at.hybrid).into()))
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        self.update(at, move |counter| {
            counter.last = counter.last.max(change.value().unwrap_or(i64::MIN));
            Ok(())
        })
    }

    fn set(&self, name: &Arc<str>, last: i64) {
        self.0.lock().insert(name.clone(), Counter { last, was_set: true });
    }
}
