//! The operations on one counter.

use std::sync::LazyLock;

use redis::{Cmd, FromRedisValue};

use super::reply::Integer;
use super::session::{Listed, Session};
use super::verify as check;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::{self, Kind};
use crate::store::server::{Change, Reply, Server};
use crate::store::values::Block;
use crate::store::verdict::{Grant, Permit};

impl Server for Listed {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            Permit::untested().grant(Kind::Plain, self.run(at, |it| it.advance(count)).await?)
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(self.run(at, Session::current))
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(self.run(at, Session::check).await?.unwrap_or(0)) })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let Some(value) = change.value() else { return Ok(()) };
            self.run(at, |it| it.raise_to(value)).await
        })
    }
}

impl Session<'_> {
    fn is_hybrid(&self) -> bool {
        self.at.hybrid == Some(true)
    }

    /// Every failover of Sentinel or Cluster can lose writes, even with a fence.
    fn require_hybrid(&self) -> Result<(), Failure> {
        if self.is_hybrid() || !self.config().topology.is_discovered() {
            return Ok(());
        }
        let what = "a plain counter repeats values when Sentinel or Cluster fails over; use \
                    `hybrid(true)`, which cannot be undone";
        Err(Failure::counter(ErrorKind::Unsafe, what))
    }

    /// Returns an empty command with capacity for a name, the key, two numbers and a script.
    fn command(&self, script_length: usize) -> Cmd {
        Cmd::with_capacity(5, 32 + self.at.name.len() + script_length)
    }

    /// Sends the script's text each time. `EVALSHA` would need a second round trip whenever the
    /// server has dropped the script from its cache.
    async fn script<R: FromRedisValue>(
        &self,
        verb: &str,
        script: &str,
        argument: i64,
    ) -> Result<R, Failure> {
        let mut command = self.command(script.len());
        command.arg("EVAL").arg(script).arg(1).arg(&*self.at.name).arg(argument);
        let what = || format!("cannot {verb} {:?}", self.at.name);
        self.fenced(&command, what).await.map_err(|failure| match failure.fault.kind() {
            ErrorKind::Denied if failure.leaves_connection_usable() => {
                let needs = "a script needs the permissions EVAL, GET, SET, INCRBY and TIME";
                failure.saying(format!("{}: {needs}", what()))
            }
            _ => failure,
        })
    }
}

static ADVANCE: LazyLock<String> = LazyLock::new(|| with_clock(include_str!("advance.lua")));
static INSPECT: LazyLock<String> = LazyLock::new(|| with_clock(include_str!("inspect.lua")));
const RAISE: &str = include_str!("change.lua");

/// Prepends `clock.lua`. Removes the comments, because the server hashes a script for every request.
fn with_clock(script: &str) -> String {
    let lines = include_str!("clock.lua").lines().chain(script.lines()).map(str::trim);
    lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
}

impl Session<'_> {
    async fn advance(self, count: Count) -> Result<Block, Failure> {
        self.require_hybrid()?;
        if self.is_hybrid() {
            let (Integer(last), Integer(granted)) =
                self.script("advance", &ADVANCE, count.get().into()).await?;
            let granted = u32::try_from(granted).ok().and_then(Count::new);
            let granted = granted.ok_or_else(|| Failure::bad_reply("granted no values"))?;
            return Ok(Block::ending_at(last, granted));
        }
        let mut command = self.command(0);
        command.arg("INCRBY").arg(&*self.at.name).arg(count.get());
        let Integer(last) =
            self.fenced(&command, || format!("cannot advance {:?}", self.at.name)).await?;
        Ok(Block::ending_at(last, count))
    }

    async fn current(self) -> Result<i128, Failure> {
        let missing = || format!("the key {:?} does not exist", self.at.name);
        let value = check::value(&self, &self.at.name).await?;
        Ok(value.ok_or_else(|| Failure::counter(ErrorKind::NoCounter, missing()))?.into())
    }

    async fn check(self) -> Result<Option<i128>, Failure> {
        self.require_hybrid()?;
        check::role(&self).await?;
        match self.wait_for_replicas() {
            None if !self.config().topology.is_discovered() => check::unfenced(&self).await?,
            None | Some(0) => {}
            Some(fence) => check::fence(&self, fence).await?,
        }
        let last = match check::value(&self, &self.at.name).await {
            Err(failure) if failure.fault == Fault::Counter(ErrorKind::Denied) => None,
            value => Some(value?.unwrap_or(0)),
        };
        if !self.is_hybrid() {
            check::durability(&self, &self.at.name).await?;
            check::replicas_answer(&self).await?;
            return Ok(last.map(i128::from));
        }
        let (Integer(lead), Integer(clock)) = self.script("read", &INSPECT, 0).await?;
        if !hybrid::protects(lead) {
            let as_plain = async {
                check::no_replicas(&self).await?;
                check::durability(&self, &self.at.name).await
            };
            as_plain.await.map_err(|failure| hybrid::unprotected(lead, failure))?;
        }
        Ok(last.map(|last| last.max(clock).into()))
    }

    async fn raise_to(self, value: i64) -> Result<(), Failure> {
        self.script("raise", RAISE, value).await
    }
}
