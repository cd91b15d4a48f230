//! Decides whether a server may give out values.
//!
//! A driver's server tests produce a [`Verdict`], which a [`Verifier`] keeps for some seconds and
//! gives to requests as a [`Permit`]. A request can return values only as a [`Grant`], and only a
//! permit makes one.

mod history;
mod listed;
mod permit;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::history::History;
pub(crate) use self::listed::with_other_servers;
use self::permit::Ruling;
pub(crate) use self::permit::{Grant, Permit};
use super::error::ErrorKind;
use super::failover::Attempt;
use super::failure::{Failure, Fault};
use super::hybrid;
use super::single_flight::SingleFlight;

/// What the server tests found. Each text names a problem and its fix. The default has no problems.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    /// Why no counter is safe here.
    pub(crate) unsafe_for_all: Vec<String>,
    /// Why the server can lose writes, so that a plain counter is not safe.
    pub(crate) loses_writes: Vec<String>,
    /// The same for single tables, by their names. See [`Permit::for_table`].
    pub(crate) loses_table: HashMap<String, String>,
    /// The table of the stores that name none, if the tests could tell.
    pub(crate) default_table: Option<Arc<str>>,
    pub(crate) replication: Replication,
    /// How far the server's clock is from this machine's, from [`hybrid::skew`]. Zero if a fence
    /// makes the clock irrelevant.
    pub(crate) skew: i64,
    /// Differs between servers, and changes with a restart.
    pub(crate) identity: Option<String>,
    /// For [`Server::compare`](super::server::Server::compare).
    pub(crate) database: Option<String>,
    pub(crate) is_read_only: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Replication {
    #[default]
    None,
    /// A replica is attached, and commits do not wait for it. Holds the problem and its fix.
    Asynchronous(&'static str),
    /// Commits wait for a standby.
    Synchronous,
}

impl Verdict {
    fn has_wrong_clock(&self) -> bool {
        !hybrid::protects(self.skew.saturating_abs())
    }
}

/// Keeps the verdict on one server for all sequences.
#[derive(Default)]
pub(crate) struct Verifier(SingleFlight<Arc<Ruling>>);

impl Verifier {
    /// Returns the permit for an attempt. `test` runs the server tests, if they are due.
    ///
    /// A verdict that is about to expire is renewed in the background, so requests wait only after
    /// a long idle time or a failure. `test` may report a problem of all counters as a permanent
    /// `Unsafe` failure.
    pub(crate) async fn permit<F>(
        &self,
        at: &Attempt,
        test: impl FnOnce(Arc<Attempt>) -> F,
    ) -> Result<Permit, Failure>
    where
        F: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        if at.assume_safe {
            return Ok(Permit::untested());
        }
        let rule = |at: Arc<Attempt>| {
            let test = test(at.clone());
            async move {
                let verdict = match test.await {
                    Err(it) if it.fault == Fault::Permanent(ErrorKind::Unsafe) => Err(it),
                    verdict => Ok(verdict?),
                };
                Ok::<_, Failure>(Arc::new(Ruling::new(verdict, &at.store.servers.history)))
            }
        };
        let ruling = match self.0.get().filter(|it| it.is_valid()) {
            _ if at.is_check => {
                let ruling = Box::pin(rule(at.restarted())).await?;
                self.0.set(ruling.clone());
                ruling
            }
            Some(ruling) if ruling.is_fresh() => ruling,
            Some(ruling) => {
                self.0.refresh(at, |it| it.is_fresh(), rule);
                ruling
            }
            None => Box::pin(self.0.get_or_create(at, |it| it.is_valid(), rule)).await?,
        };
        Permit::new(ruling)
    }

    /// Makes the next request run the server tests again.
    pub(crate) fn discard(&self) {
        self.0.discard_if(|_| true);
    }
}

impl Attempt {
    /// Returns the permit for this attempt's server, from
    /// [`Server::verify`](super::server::Server::verify) on every listed server.
    pub(crate) fn permit(&self) -> impl Future<Output = Result<Permit, Failure>> {
        self.node.verifier.permit(self, listed::verify)
    }
}
