//! The one boundary between the public store types and their implementations.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use super::error::{Error, ErrorKind};
use super::failure::Failure;
use super::remote::net::tls::Tls;
use super::values::Block;
use crate::Count;

pub(crate) type Reply<'a, R> = Pin<Box<dyn Future<Output = Result<R, Error>> + Send + 'a>>;

/// The operations of a store, including their retries. Values are untyped integers here.
///
/// [`Any`](super::Any) holds a backend as a trait object, and `store!` builds the public methods on
/// this trait.
///
/// There are three implementations: `Remote` for the built-in stores that have a server,
/// `Supervised` for a [`Driver`](super::Driver), and the state of `Memory`.
pub(crate) trait Backend: Send + Sync + 'static {
    /// The store's name in messages.
    fn store(&self) -> &'static str;

    fn boxed(&self) -> Box<dyn Backend>;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>);

    fn set(&mut self, setting: Setting);

    /// Switches to the counter called `name`, and keeps the settings and connections.
    fn select(&mut self, name: &str) -> Result<(), Error>;

    fn is_hybrid(&self) -> bool;

    /// Takes up to `count` values.
    fn advance(&self, count: Count) -> Reply<'_, Block>;

    fn current(&self) -> Reply<'_, i128>;

    /// Checks the store. Returns a number that every later value exceeds, if the check found one.
    fn check(&self) -> Reply<'_, Option<i128>>;

    /// Runs `check`, and returns a number that every later value exceeds.
    fn check_floor(&self) -> Reply<'_, i128> {
        Box::pin(async {
            match self.check().await? {
                Some(floor) => Ok(floor),
                None => self.current().await,
            }
        })
    }

    fn create(&self) -> Reply<'_, ()>;

    fn raise_to(&self, value: i64) -> Reply<'_, ()>;
}

impl Clone for Box<dyn Backend> {
    fn clone(&self) -> Self {
        self.boxed()
    }
}

/// A backend ignores a setting that does not apply to it.
pub(crate) enum Setting {
    Timeout(Duration),
    RetryFor(Duration),
    Tls(Tls),
    Hybrid(bool),
}

/// Implements `raise_to` for a store that a client cannot raise.
///
/// Succeeds if `current` has reached `value`. Otherwise the error includes `steps`, which tell an
/// operator how to raise the counter.
pub(crate) fn verify_raised(current: i128, value: i64, steps: &str) -> Result<(), Failure> {
    if current >= value.into() {
        return Ok(());
    }
    let what =
        format!("the counter is at {current}, and a client cannot raise it to {value}; {steps}");
    Err(Failure::counter(ErrorKind::Unsupported, what))
}
