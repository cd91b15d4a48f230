use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::store::backend::{Backend, Reply, Setting};
use crate::store::error::{Error, ErrorKind};
use crate::store::failure::Failure;
use crate::store::hybrid::{self, MILLISECOND};
use crate::store::service::store;
use crate::store::values::{Block, Values, number};
use crate::util::sync::Mutex;
use crate::{Count, Ordinal, Timestamp};

const STORE: &str = "Memory";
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
/// let clock = CoalesceLayer::new().close_on_regression(true).layer(memory.clone());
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
    pub(crate) backend: Local,
    pub(crate) values: Values<T>,
}

store!(Memory, timeout = "none", retry_for = "none", sequence = "counter");

impl Memory {
    /// Creates a counter at zero. It is independent of every other `Memory`.
    pub fn new() -> Self {
        Self { backend: Local::default(), values: Values::new() }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Memory<T> {
    /// Makes it a [hybrid counter](crate::store#hybrid-counters) on this machine's clock. The
    /// default is a plain counter.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.backend.is_hybrid = hybrid;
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
        self.backend.update(|counter| *counter = Counter { last, was_set: true });
    }
}

#[derive(Clone, Default)]
pub(crate) struct Local {
    counters: Arc<Mutex<HashMap<Arc<str>, Counter>>>,
    name: Arc<str>,
    is_hybrid: bool,
}

#[derive(Default)]
struct Counter {
    last: i64,
    /// Whether `set` was called since the last request. Unlike a real failover, `set` takes no time,
    /// so the clock may not have passed the lost values yet. The next hybrid request skips ahead.
    was_set: bool,
}

impl Local {
    fn update<R>(&self, update: impl FnOnce(&mut Counter) -> R) -> R {
        update(self.counters.lock().entry(self.name.clone()).or_default())
    }

    fn reply<'a, R>(
        &'a self,
        update: impl FnOnce(&mut Counter) -> Result<R, Error> + Send + 'a,
    ) -> Reply<'a, R> {
        Box::pin(async { self.update(update) })
    }
}

impl Counter {
    fn advance(&mut self, mut count: Count, is_hybrid: bool) -> Result<Block, Failure> {
        let mut last = self.last;
        if is_hybrid {
            let floor = hybrid::local_floor();
            last = last.max(floor + if self.was_set { MILLISECOND } else { 0 });
            // These requests take almost no time, so large counts would outrun the clock.
            let limit = u32::try_from(floor + MILLISECOND / 2 - last).ok().and_then(Count::new);
            count = count.min(limit.map_or(MIN_HYBRID_LIMIT, |limit| limit.max(MIN_HYBRID_LIMIT)));
        }
        let full = || Failure::counter(ErrorKind::BadCounter, "the counter would overflow");
        last = last.checked_add(count.get().into()).ok_or_else(full)?;
        *self = Self { last, was_set: false };
        Ok(Block::ending_at(last, count))
    }
}

impl Backend for Local {
    fn store(&self) -> &'static str {
        STORE
    }

    fn boxed(&self) -> Box<dyn Backend> {
        Box::new(self.clone())
    }

    fn set(&mut self, setting: Setting) {
        if let Setting::Hybrid(is_hybrid) = setting {
            self.is_hybrid = is_hybrid;
        }
    }

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name).field("hybrid", &self.is_hybrid);
    }

    fn select(&mut self, name: &str) -> Result<(), Error> {
        self.name = name.into();
        Ok(())
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn advance(&self, count: Count) -> Reply<'_, Block> {
        self.reply(move |counter| counter.advance(count, self.is_hybrid).map_err(|it| it.at(STORE)))
    }

    fn current(&self) -> Reply<'_, i128> {
        self.reply(|counter| Ok(counter.last.into()))
    }

    fn check(&self) -> Reply<'_, Option<i128>> {
        let clock = self.is_hybrid.then(hybrid::local_floor);
        self.reply(move |counter| Ok(Some(counter.last).max(clock).map(i128::from)))
    }

    fn create(&self) -> Reply<'_, ()> {
        self.reply(|_| Ok(()))
    }

    fn raise_to(&self, value: i64) -> Reply<'_, ()> {
        self.reply(move |counter| {
            counter.last = counter.last.max(value);
            Ok(())
        })
    }
}
