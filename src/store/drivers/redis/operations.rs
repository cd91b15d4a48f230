//! The operations on one counter.

use redis::cmd;

use super::reply::parse_integer;
use super::script::{Advanced, plain_with_failover};
use super::session::{Listed, Session};
use super::verify;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::Kind;
use crate::store::server::{Change, Reply, Server};
use crate::store::values::Block;
use crate::store::verdict::{Grant, Verdict};

/// What `PTTL` returns for a key that does not exist.
const MISSING: i64 = -2;

impl Server for Listed {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            self.admit(at)?;
            self.run(at, |session| session.advance(count)).await
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(self.run(at, Session::current))
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            self.admit(at)?;
            self.run(at, Session::check).await
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(self.run(at, move |session| session.change(change)))
    }

    /// This serves only to compare addresses. Each connection in use has its own verdict.
    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(async move {
            let Self::Single(primary) = self else { return Ok(Verdict::default()) };
            verify::spare_server(at.restarted(), &primary.link).await
        })
    }
}

impl Listed {
    /// Refuses what needs no connection to be refused.
    fn admit(&self, at: &Attempt) -> Result<(), Failure> {
        match (self, at.hybrid) {
            (Self::Discovering(_), Some(false)) => Err(plain_with_failover()),
            _ => Ok(()),
        }
    }
}

impl Session<'_> {
    async fn advance(self, count: Count) -> Result<Grant, Failure> {
        let permit = self.permit().await?;
        let Advanced { kind, last, count } = self.run_advance(&permit, count.get()).await?;
        let count = Count::new(count).ok_or_else(|| Failure::bad_reply("granted no values"))?;
        permit.grant(kind, Block::ending_at(last, count))
    }

    async fn current(self) -> Result<i128, Failure> {
        let key = &*self.at.name;
        let what = || format!("the key {key:?} holds no integer, or cannot be read");
        let is_denied = |failure: &Failure| failure.fault == Fault::Counter(ErrorKind::Denied);
        // An integer has at most 20 characters, and a key that holds other data may be huge.
        let text = match self.query::<Vec<u8>>(cmd("GETRANGE").arg(key).arg(0).arg(20), what).await
        {
            Ok(text) if !text.is_empty() => Some(text),
            Err(failure) if !is_denied(&failure) => return Err(failure),
            // `GETRANGE` gives the same reply for a missing key and for an empty string.
            start => match self.query::<Option<Vec<u8>>>(cmd("GET").arg(key), what).await {
                Err(failure) if is_denied(&failure) && start.is_ok() => {
                    self.time_to_live().await?.is_some_and(|it| it != MISSING).then(Vec::new)
                }
                text => text?,
            },
        };
        let fail = |kind, what| Failure::counter(kind, format!("the key {key:?} {what}"));
        let text = text.ok_or_else(|| fail(ErrorKind::NoCounter, "does not exist"))?;
        Ok(parse_integer(&text)
            .ok_or_else(|| fail(ErrorKind::BadCounter, "holds no integer"))?
            .into())
    }

    async fn check(self) -> Result<i128, Failure> {
        let Advanced { kind, last, .. } = self.run_advance(&self.permit().await?, 0).await?;
        let is_tested = kind == Kind::Plain && !self.at.assume_safe;
        if is_tested && self.time_to_live().await?.is_some_and(|left| left >= 0) {
            let what = format!("the key {:?} has an expiry; remove it with PERSIST", self.at.name);
            return Err(Failure::counter(ErrorKind::Unsafe, what));
        }
        Ok(last.into())
    }

    /// Returns `None` if the server withholds it.
    async fn time_to_live(&self) -> Result<Option<i64>, Failure> {
        match self.query(cmd("PTTL").arg(&*self.at.name), || "cannot run PTTL".to_owned()).await {
            Err(failure) if failure.leaves_connection_usable() => Ok(None),
            left => left.map(Some),
        }
    }

    async fn change(self, change: Change) -> Result<(), Failure> {
        let plain_start = if let Change::CreateAbove(value) = change { value } else { 0 };
        let is_hybrid = self.starts_hybrid(self.allows_plain(&self.permit().await?));
        self.run_change(change.value().unwrap_or(i64::MIN), (!is_hybrid).then_some(plain_start))
            .await
    }
}
