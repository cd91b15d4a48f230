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
/// What a hybrid request may take in any case. The clock passes that many values in 30 ns.
const FEWEST: Count = Count::new(8).unwrap();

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
/// Clones share their counters, so `sequence` gives each clone the same counter for a name. It needs no runtime, `check` always passes, and `timeout`, `retry_for`
/// and `tls` have no effect.
///
/// # When the values are safe
///
/// Within one run of one process.
pub struct Memory<T = Timestamp> {
    pub(crate) backend: Local,
    pub(crate) values: Values<T>,
}

store!(Memory, timeout = "none", retry_for = "none", sequence = "counter");

impl Memory {
    /// A new counter, which shares nothing with any other.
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
    /// Makes it a [hybrid counter](crate::store#hybrid-counters), on this machine's clock.
    #[must_use]
    pub fn hybrid(mut self, hybrid: bool) -> Self {
        self.backend.is_hybrid = hybrid;
        self
    }

    /// Sets the last value, even if that is lower, to rehearse a regression. A value that is no
    /// `i64` leaves the counter at its maximum.
    pub fn set(&self, last: T)
    where
        T: Ordinal + TryFrom<i64>,
    {
        let last = number(last).unwrap_or(i64::MAX);
        self.backend.update(|tally| *tally = Tally { last, was_set: true });
    }
}

#[derive(Clone, Default)]
pub(crate) struct Local {
    tallies: Arc<Mutex<HashMap<Arc<str>, Tally>>>,
    name: Arc<str>,
    is_hybrid: bool,
}

#[derive(Default)]
struct Tally {
    last: i64,
    /// `set` loses values in no time, so the clock need not have passed them yet.
    was_set: bool,
}

impl Local {
    fn update<R>(&self, update: impl FnOnce(&mut Tally) -> R) -> R {
        update(self.tallies.lock().entry(self.name.clone()).or_default())
    }

    fn reply<'a, R>(
        &'a self,
        update: impl FnOnce(&mut Tally) -> Result<R, Error> + Send + 'a,
    ) -> Reply<'a, R> {
        Box::pin(async { self.update(update) })
    }
}

impl Tally {
    fn advance(&mut self, mut count: Count, is_hybrid: bool) -> Result<Block, Failure> {
        let mut last = self.last;
        if is_hybrid {
            let floor = hybrid::local_floor();
            last = last.max(floor + if self.was_set { MILLISECOND } else { 0 });
            // Nothing slows these requests down, so they must be cut to stay with the clock.
            let room = u32::try_from(floor + MILLISECOND / 2 - last).ok().and_then(Count::new);
            count = count.min(room.map_or(FEWEST, |room| room.max(FEWEST)));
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
        self.reply(move |tally| tally.advance(count, self.is_hybrid).map_err(|it| it.at(STORE)))
    }

    fn current(&self) -> Reply<'_, i128> {
        self.reply(|tally| Ok(tally.last.into()))
    }

    fn check(&self) -> Reply<'_, Option<i128>> {
        let clock = self.is_hybrid.then(hybrid::local_floor);
        self.reply(move |tally| Ok(Some(tally.last).max(clock).map(i128::from)))
    }

    fn create(&self) -> Reply<'_, ()> {
        self.reply(|_| Ok(()))
    }

    fn raise_to(&self, value: i64) -> Reply<'_, ()> {
        self.reply(move |tally| {
            tally.last = tally.last.max(value);
            Ok(())
        })
    }
}
