//! The operations on one counter.

use std::fmt;
use std::sync::{Arc, LazyLock};

use redis::{Cmd, FromRedisValue};

use super::check;
use super::client::{Client, State};
use super::reply::Integer;
use super::routes::Directory;
use super::url::Config;
use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid;
use crate::store::remote::{At, Counter};
use crate::store::values::Block;

#[derive(Clone)]
pub(crate) struct Key {
    pub(super) name: Arc<str>,
    pub(super) is_hybrid: bool,
    /// From the setter, which overrides the URL.
    pub(super) wait_for_replicas: Option<u32>,
    pub(super) directory: Arc<Directory>,
}

impl Key {
    pub(super) fn new(name: &str) -> Self {
        let directory = Arc::default();
        Self { name: name.into(), is_hybrid: false, wait_for_replicas: None, directory }
    }

    /// Every failover of Sentinel or Cluster can lose writes, even with a fence.
    fn require_hybrid(&self, config: &Config) -> Result<(), Failure> {
        if self.is_hybrid || !config.topology.is_discovered() {
            return Ok(());
        }
        let what = "a plain counter repeats values when Sentinel or Cluster fails over; use \
                    `hybrid(true)`, which cannot be undone";
        Err(Failure::counter(ErrorKind::Unsafe, what))
    }

    /// Returns an empty command with capacity for a name, the key, two numbers and a script.
    fn command(&self, script_length: usize) -> Cmd {
        Cmd::with_capacity(5, 32 + self.name.len() + script_length)
    }

    /// Sends the script's text each time. `EVALSHA` would need a second round trip whenever the
    /// server has dropped the script from its cache.
    async fn script<R: FromRedisValue>(
        &self,
        client: &Client<'_>,
        verb: &str,
        script: &str,
        argument: i64,
    ) -> Result<R, Failure> {
        let mut command = self.command(script.len());
        command.arg("EVAL").arg(script).arg(1).arg(&*self.name).arg(argument);
        let what = || format!("cannot {verb} {:?}", self.name);
        client.fenced(&command, what).await.map_err(|failure| match failure.fault.kind() {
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
const RAISE: &str = include_str!("raise.lua");

/// Prepends `clock.lua`. Removes the comments, because the server hashes a script for every request.
fn with_clock(script: &str) -> String {
    let lines = include_str!("clock.lua").lines().chain(script.lines()).map(str::trim);
    lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
}

impl Counter for Key {
    const STORE: &'static str = "Redis";
    type Config = Config;
    type State = State;

    fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        f.field("name", &self.name).field("hybrid", &self.is_hybrid);
        if let Some(replicas) = &self.wait_for_replicas {
            f.field("wait_for_replicas", replicas);
        }
    }

    fn sequence(&self, name: &str) -> Result<Self, Failure> {
        Ok(Self { name: name.into(), ..self.clone() })
    }

    fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    fn set_hybrid(&mut self, is_hybrid: bool) {
        self.is_hybrid = is_hybrid;
    }

    fn disconnect(&mut self) {
        self.directory = Arc::default();
    }

    async fn advance(&self, attempt: &At<Self>, count: Count) -> Result<Block, Failure> {
        self.require_hybrid(&attempt.config)?;
        let client = &Client { attempt, key: self };
        if self.is_hybrid {
            let (Integer(last), Integer(granted)) =
                self.script(client, "advance", &ADVANCE, count.get().into()).await?;
            let granted = u32::try_from(granted).ok().and_then(Count::new);
            let granted = granted.ok_or_else(|| Failure::bad_reply("granted no values"))?;
            return Ok(Block::ending_at(last, granted));
        }
        let mut command = self.command(0);
        command.arg("INCRBY").arg(&*self.name).arg(count.get());
        let Integer(last) =
            client.fenced(&command, || format!("cannot advance {:?}", self.name)).await?;
        Ok(Block::ending_at(last, count))
    }

    async fn current(&self, attempt: &At<Self>) -> Result<i128, Failure> {
        let client = &Client { attempt, key: self };
        let missing = || format!("the key {:?} does not exist", self.name);
        let value = check::value(client, &self.name).await?;
        Ok(value.ok_or_else(|| Failure::counter(ErrorKind::NoCounter, missing()))?.into())
    }

    async fn check(&self, attempt: &At<Self>) -> Result<Option<i128>, Failure> {
        let client = &Client { attempt, key: self };
        self.require_hybrid(&attempt.config)?;
        check::role(client).await?;
        match client.wait_for_replicas() {
            None if !attempt.config.topology.is_discovered() => check::unfenced(client).await?,
            None | Some(0) => {}
            Some(fence) => check::fence(client, fence).await?,
        }
        let last = match check::value(client, &self.name).await {
            Err(failure) if failure.fault == Fault::Counter(ErrorKind::Denied) => None,
            value => Some(value?.unwrap_or(0)),
        };
        if !self.is_hybrid {
            check::durability(client, &self.name).await?;
            check::replicas_answer(client).await?;
            return Ok(last.map(i128::from));
        }
        let (Integer(lead), Integer(clock)) = self.script(client, "read", &INSPECT, 0).await?;
        if !hybrid::protects(lead) {
            let as_plain = async {
                check::no_replicas(client).await?;
                check::durability(client, &self.name).await
            };
            as_plain.await.map_err(|failure| hybrid::unprotected(lead, failure))?;
        }
        Ok(last.map(|last| last.max(clock).into()))
    }

    async fn raise_to(&self, attempt: &At<Self>, value: i64) -> Result<(), Failure> {
        let client = &Client { attempt, key: self };
        self.script(client, "raise", RAISE, value).await
    }
}
