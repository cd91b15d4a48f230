//! What is behind each public store.

use std::fmt;
use std::time::Duration;

use super::error::Error;
use super::remote::net::tls::Tls;
use crate::{Count, Ordinal, Range};

/// The operations of a store, in plain numbers. `store!` gives them their public face.
///
/// A store with a server does not implement this, but the smaller [`Counter`](super::remote::Counter).
pub(crate) trait Backend: Clone + Send + Sync + 'static {
    /// The store's name in messages.
    fn store(&self) -> &'static str;

    fn set(&mut self, setting: Setting);

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>);

    /// Another counter, with the same settings and connections.
    fn sequence(&self, name: &str) -> Result<Self, Error>;

    fn is_hybrid(&self) -> bool;

    /// Takes up to `count` values.
    fn advance<T>(&self, count: Count) -> impl Future<Output = Result<Range<T>, Error>> + Send
    where
        T: Ordinal + TryFrom<i64> + Send + 'static;

    fn check(&self) -> impl Future<Output = Result<(), Error>> + Send;

    fn create(&self) -> impl Future<Output = Result<(), Error>> + Send;

    fn raise_to(&self, value: i64) -> impl Future<Output = Result<(), Error>> + Send;
}

pub(crate) enum Setting {
    Timeout(Duration),
    RetryFor(Duration),
    Tls(Tls),
}
