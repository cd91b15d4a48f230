//! The server tests, which find out whether a server can lose or repeat values.
//!
//! A server that withholds an answer is assumed to lose writes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{FromRedisValue, InfoDict, Value, cmd, pipe};

use super::connection::Connection;
use super::link::Link;
use super::reply::decode;
use super::role::{self, Role};
use super::url::{Config, SENTINEL_FORM};
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::{self, MILLISECOND};
use crate::store::verdict::{Replication, Verdict, with_other_servers};

/// Each setting that a plain counter needs, its safe value, and any advice.
const DURABLE: [(&str, &str, &str); 3] = [
    ("appendonly", "yes", " (change it with CONFIG SET, since a restart would lose the data)"),
    ("appendfsync", "always", ""),
    ("no-appendfsync-on-rewrite", "no", ""),
];
const EVICTION: [&str; 2] = ["maxmemory-policy", "maxmemory"];

const REPLICA: &str =
    "a replica is attached, and a failover to it would lose writes; detach the replicas";

/// What a server told. The default is that it withheld everything.
#[derive(Default)]
struct Answers {
    role: Role,
    info: Option<InfoDict>,
    skew: i64,
    sentinels: u64,
    settings: HashMap<String, String>,
}

/// Tests the server behind `connection`, and compares it with those at its name's other addresses.
pub(super) async fn verdict(
    at: Arc<Attempt>,
    link: Arc<Link>,
    connection: Arc<Connection>,
) -> Result<Verdict, Failure> {
    let verdict = test(&at, &link, &connection).await?;
    if link.config.topology.is_discovered() || verdict.identity.is_none() {
        return Ok(verdict);
    }
    let listed = with_other_servers(&at, Ok(verdict.clone())).await;
    let is_other = |it: &Verdict| it.identity.is_some() && it.identity != verdict.identity;
    let Some(other) = listed.iter().find(|it| it.verdict.as_ref().is_ok_and(is_other)) else {
        return Ok(verdict);
    };
    let what = format!(
        "{} and {} are different servers that both accept writes, and each has its own counter; use \
         a name that leads to one primary",
        listed[0].address, other.address,
    );
    // Unlike a verdict's refusal, this closes the connection. The corrected name may lead elsewhere.
    Err(Failure::new(Fault::Permanent(ErrorKind::Unsafe), what))
}

/// Tests a server that is not in use, on a connection that is closed afterwards. A replica fails.
pub(super) async fn spare_server(at: Arc<Attempt>, link: &Link) -> Result<Verdict, Failure> {
    Answers::read(&link.open(&at).await?).await?.judge(&at, link)
}

/// Some proxies, such as twemproxy, reject the tests by closing the connection. A spare connection
/// tells that from an outage, and keeps later tests from closing the shared connection.
async fn test(at: &Arc<Attempt>, link: &Link, connection: &Connection) -> Result<Verdict, Failure> {
    let is_closed =
        |it: &Result<_, Failure>| it.as_ref().is_err_and(|it| it.fault == Fault::Disconnected);
    let did_close = link.closes_on_tests.load(Relaxed);
    if !did_close {
        let answers = Answers::read(connection).await;
        if !is_closed(&answers) {
            return answers?.judge(at, link);
        }
    }
    let spare = link.open(at).await?;
    spare.send(&cmd("PING")).await?;
    let closes = is_closed(&Answers::read(&spare).await);
    link.closes_on_tests.store(closes, Relaxed);
    if did_close && closes {
        return Answers::default().judge(at, link);
    }
    Err(Failure::new(Fault::Stale, "the connection closed during the server tests"))
}

impl Answers {
    async fn read(connection: &Connection) -> Result<Self, Failure> {
        let mut questions = pipe();
        // `HELLO` needs no permission, but a proxy or an old server may know only `INFO`.
        questions.cmd("HELLO").arg(2).cmd("INFO").cmd("TIME");
        questions.cmd("PUBSUB").arg("NUMSUB").arg("__sentinel__:hello");
        for name in DURABLE.map(|(name, ..)| name).into_iter().chain(EVICTION) {
            questions.cmd("CONFIG").arg("GET").arg(name);
        }
        let asked = hybrid::local_floor();
        let mut replies = connection.send_all(&questions).await?.into_iter();

        let hello: Option<Value> = optional(replies.next())?;
        let info: Option<InfoDict> = optional(replies.next())?;
        let clock = optional(replies.next())?.map(|(seconds, micros): (u32, u32)| {
            (i64::from(seconds) * 1000 + i64::from(micros) / 1000) * MILLISECOND
        });
        let sentinels = optional(replies.next())?.map_or(0, |(_, count): (Value, u64)| count);
        let mut settings = HashMap::new();
        for reply in replies {
            settings.extend(optional::<HashMap<String, String>>(Some(reply))?.unwrap_or_default());
        }
        let role = hello.map(Role::from_hello).or_else(|| info.as_ref().map(Role::from_info));
        let skew = clock.map_or(0, |clock| hybrid::skew(clock, asked));
        Ok(Self { role: role.unwrap_or_default(), info, skew, sentinels, settings })
    }

    fn judge(self, at: &Attempt, link: &Link) -> Result<Verdict, Failure> {
        let config = &link.config;
        self.judge_role(at, config)?;
        let mut verdict = Verdict {
            identity: self.info.as_ref().and_then(|info| info.get("run_id")),
            skew: if link.fence_minimum(at).is_some() { 0 } else { self.skew },
            ..Verdict::default()
        };
        if self.number("connected_slaves").is_some_and(|replicas| replicas > 0) {
            verdict.replication = Replication::Asynchronous(REPLICA);
        }
        if config.topology.is_discovered() {
            verdict.loses_writes.push("a failover of Sentinel or Cluster can lose writes".into());
        } else {
            verdict.unsafe_for_all.extend(self.two_primaries(link.wait_for_replicas(at)));
            verdict.loses_writes = self.losses();
        }
        Ok(verdict)
    }

    /// Fails on a replica, and on a server that does not run in the mode that the URL implies.
    fn judge_role(&self, at: &Attempt, config: &Config) -> Result<(), Failure> {
        let topology = &config.topology;
        let what =
            "the server is a replica, so the primary overwrites its counter; use the primary";
        Err(match self.role.mode.filter(|mode| *mode != topology.data_mode()) {
            Some(mode) => Failure::new(Fault::Refused(ErrorKind::Unsafe), mode.advice()),
            None if !self.role.is_replica => return Ok(()),
            None if topology.is_discovered() => role::demoted(),
            None if at.is_check || self.number("slave_read_only") == Some(0) => {
                Failure::new(Fault::Refused(ErrorKind::Unsafe), what)
            }
            // A managed service may be about to move its address to the new primary.
            None => Failure::new(Fault::Unavailable, what),
        })
    }

    /// Says why the server in a `redis://` URL could keep granting values after it was replaced.
    fn two_primaries(&self, fence: Option<u32>) -> Option<String> {
        let is_watched = self.sentinels > 0;
        match (fence, self.number("connected_slaves")) {
            (None, _) if is_watched => Some(format!(
                "Sentinels watch this primary, and it would keep granting values after a failover; \
                 use {SENTINEL_FORM}, or set `wait_for_replicas` (0 accepts the risk)"
            )),
            (Some(1..), None) if is_watched => Some(format!(
                "Sentinels watch this primary, and its replicas cannot be counted for \
                 `wait_for_replicas`; use {SENTINEL_FORM}, or allow INFO"
            )),
            (Some(fence @ 1..), Some(replicas)) if u64::from(fence) < replicas.div_ceil(2) => {
                Some(format!(
                    "`wait_for_replicas` is {fence}, so two primaries could share the {replicas} \
                     replicas and both grant values; set it to {}",
                    replicas.div_ceil(2),
                ))
            }
            _ => None,
        }
    }

    /// Lists how a crash or a full memory could lose a plain counter.
    fn losses(&self) -> Vec<String> {
        let setting = |name| self.settings.get(name).map(String::as_str);
        let mut losses = Vec::new();
        for (name, safe, advice) in DURABLE {
            if let Some(value) = setting(name).filter(|value| *value != safe) {
                losses.push(format!("{name} is {value:?}, and must be {safe:?}{advice}"));
            }
        }
        let [policy, limit] = EVICTION.map(setting);
        if let Some(policy) = policy.filter(|it| it.starts_with("allkeys") && limit != Some("0")) {
            losses.push(format!("maxmemory-policy is {policy:?}, which can evict the key"));
        }
        if self.settings.len() < DURABLE.len() + EVICTION.len() {
            losses.push("the server's settings cannot be read; allow CONFIG GET".into());
        }
        if self.number("connected_slaves").is_none() {
            losses.push("the server's replicas cannot be counted; allow INFO".into());
        }
        // During a later rewrite, the old log still takes every write.
        let is_set = |name| self.number(name).is_some_and(|it| it > 0);
        let is_rewriting = is_set("aof_rewrite_in_progress") || is_set("aof_rewrite_scheduled");
        if is_rewriting && !is_set("aof_base_size") {
            losses
                .push("the append-only log is not written yet; wait for its first rewrite".into());
        }
        losses
    }

    fn number(&self, field: &str) -> Option<u64> {
        self.info.as_ref()?.get(field)
    }
}

/// Returns `None` if the server withheld the command, in whatever way. A missing login is an error.
fn optional<R: FromRedisValue>(reply: Option<Value>) -> Result<Option<R>, Failure> {
    match decode(reply.unwrap_or(Value::Nil), || "cannot inspect the server".to_owned()) {
        Err(failure) if failure.fault == Fault::Permanent(ErrorKind::Denied) => Err(failure),
        Err(failure) if !failure.is_transient() => Ok(None),
        result => result.map(Some),
    }
}
