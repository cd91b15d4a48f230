//! The parts of `check`, which tests whether a server can lose or repeat values.
//!
//! A plain counter needs only the permission `CONFIG GET`. A test that needs another command is
//! skipped if the server withholds that command.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, InfoDict, Value, cmd};

use super::reply::parse_integer;
use super::role::{self, Role};
use super::session::Session;
use super::url::SENTINEL_FORM;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Fails on a replica, and on a server that does not run in the mode that the URL implies.
pub(super) async fn role(client: &Session<'_>) -> Result<(), Failure> {
    // `HELLO` needs no permission, but a proxy or an old server may know only `INFO`.
    let role = match optional(client, cmd("HELLO").arg(2)).await? {
        Some(hello) => Role::from_hello(hello),
        None => optional(client, &cmd("INFO")).await?.map(Role::from_info).unwrap_or_default(),
    };
    let topology = &client.config().topology;
    let failure = match role.mode.filter(|mode| *mode != topology.data_mode()) {
        Some(mode) => Failure::new(Fault::Refused(ErrorKind::Unsafe), mode.advice()),
        None if !role.is_replica => return Ok(()),
        None if topology.is_discovered() => role::demoted(),
        None => {
            let what =
                "the server is a replica, so the primary overwrites its counter; use the primary";
            Failure::new(Fault::Refused(ErrorKind::Unsafe), what)
        }
    };
    Err(failure)
}

/// Fails if Sentinels watch the primary, and it would keep accepting writes after a failover.
pub(super) async fn unfenced(client: &Session<'_>) -> Result<(), Failure> {
    let mut count_sentinels = cmd("PUBSUB");
    count_sentinels.arg("NUMSUB").arg("__sentinel__:hello");
    let subscribers = optional::<(Value, u64)>(client, &count_sentinels).await?;
    if subscribers.is_none_or(|(_, sentinels)| sentinels == 0) {
        return Ok(());
    }
    // `INFO` has this field only while `min-replicas-to-write` is in effect.
    let may_stop = match replication(client).await? {
        Some(info) => info.contains_key(&"min_slaves_good_slaves"),
        None => match setting(client, "min-replicas-to-write").await {
            Err(failure) if failure.leaves_connection_usable() => true,
            minimum => minimum? != "0",
        },
    };
    if may_stop {
        return Ok(());
    }
    let what = format!(
        "Sentinels watch this primary, and it would keep granting values after a failover; use \
         {SENTINEL_FORM} with `hybrid(true)`, or set `wait_for_replicas` (0 accepts the risk)"
    );
    Err(Failure::counter(ErrorKind::Unsafe, what))
}

/// Fails unless the primary and `fence` replicas are a majority.
pub(super) async fn fence(client: &Session<'_>, fence: u32) -> Result<(), Failure> {
    let replicas = replica_count(client).await?;
    let needed = replicas.div_ceil(2);
    if fence < needed {
        let what = format!(
            "`wait_for_replicas` is {fence}, so two primaries could share the {replicas} replicas \
             and both grant values; set it to {needed}"
        );
        return Err(Failure::counter(ErrorKind::Unsafe, what));
    }
    Ok(())
}

/// Fails if too few replicas are online for the fence. A hybrid counter's check runs a fenced
/// script instead.
pub(super) async fn replicas_answer(client: &Session<'_>) -> Result<(), Failure> {
    if client.wait_for_replicas().unwrap_or(0) == 0 {
        return Ok(());
    }
    // Any command will do, and a plain counter's user is allowed this one.
    let mut command = cmd("CONFIG");
    command.arg("GET").arg("appendonly");
    client.fenced(&command, || "cannot read the setting appendonly".to_owned()).await
}

async fn replication(client: &Session<'_>) -> Result<Option<InfoDict>, Failure> {
    optional(client, cmd("INFO").arg("replication")).await
}

/// Returns zero if the server withholds the number.
async fn replica_count(client: &Session<'_>) -> Result<u32, Failure> {
    Ok(replication(client).await?.and_then(|info| info.get("connected_slaves")).unwrap_or(0))
}

/// Reads the key. Fails unless it is missing or holds an integer.
pub(super) async fn value(client: &Session<'_>, key: &str) -> Result<Option<i64>, Failure> {
    let what = || format!("the key {key:?} holds no integer, or cannot be read");
    let is_denied = |failure: &Failure| failure.fault == Fault::Counter(ErrorKind::Denied);
    // An integer has at most 20 characters, and a key that holds other data may be huge.
    let start =
        async || client.query::<Vec<u8>>(cmd("GETRANGE").arg(key).arg(0).arg(20), what).await;
    let whole = async || client.query::<Option<Vec<u8>>>(cmd("GET").arg(key), what).await;
    let text = match start().await {
        Err(failure) if is_denied(&failure) => whole().await?,
        // `GETRANGE` gives the same reply for a missing key and for an empty string.
        Ok(text) if text.is_empty() => match whole().await {
            Err(failure) if is_denied(&failure) => match time_to_live(client, key).await? {
                None | Some(MISSING) => None,
                // The key may have been created since the first read.
                Some(_) => Some(start().await?),
            },
            text => text?,
        },
        text => Some(text?),
    };
    let bad =
        || Failure::counter(ErrorKind::BadCounter, format!("the key {key:?} holds no integer"));
    text.map(|text| parse_integer(&text).ok_or_else(bad)).transpose()
}

/// What `PTTL` returns for a key that does not exist.
const MISSING: i64 = -2;

async fn time_to_live(client: &Session<'_>, key: &str) -> Result<Option<i64>, Failure> {
    optional(client, cmd("PTTL").arg(key)).await
}

/// Fails if a replica is attached. Replication is always asynchronous, so a failover loses writes.
pub(super) async fn no_replicas(client: &Session<'_>) -> Result<(), Failure> {
    if replica_count(client).await? > 0 {
        let what = "an asynchronous replica is attached, and a failover to it would lose writes; \
                    detach the replicas, or wait for the clock";
        return Err(Failure::counter(ErrorKind::Unsafe, what));
    }
    Ok(())
}

/// Fails unless a plain counter survives a crash.
pub(super) async fn durability(client: &Session<'_>, key: &str) -> Result<(), Failure> {
    let refuse = |what| Err(Failure::counter(ErrorKind::Unsafe, what));
    for (name, safe, advice) in [
        ("appendonly", "yes", "; change it with CONFIG SET, since a restart would lose the data"),
        ("appendfsync", "always", ""),
        ("no-appendfsync-on-rewrite", "no", ""),
    ] {
        let value = setting(client, name).await?;
        if value != safe {
            return refuse(format!("{name} is {value:?}, and must be {safe:?}{advice}"));
        }
    }
    let policy = setting(client, "maxmemory-policy").await?;
    if policy.starts_with("allkeys") && setting(client, "maxmemory").await? != "0" {
        return refuse(format!("maxmemory-policy is {policy:?}, which can evict the key"));
    }
    if time_to_live(client, key).await?.is_some_and(|left| left >= 0) {
        return refuse(format!("the key {key:?} has an expiry; remove it with PERSIST"));
    }
    let info = optional::<InfoDict>(client, cmd("INFO").arg("persistence")).await?;
    let number = |name| info.as_ref().and_then(|info| info.get::<u64>(name)).unwrap_or(0);
    // During a later rewrite, the old log still takes every write.
    let is_first = number("aof_base_size") == 0;
    if is_first && number("aof_rewrite_in_progress") + number("aof_rewrite_scheduled") > 0 {
        let what = "the append-only log is not written yet; wait for the first rewrite to end";
        return Err(Failure::new(Fault::Busy, what));
    }
    Ok(())
}

async fn setting(client: &Session<'_>, name: &str) -> Result<String, Failure> {
    let what = || {
        format!(
            "`check` needs CONFIG GET unless the counter is `hybrid`, and cannot read the setting {name}"
        )
    };
    let mut found: HashMap<String, String> =
        inspect(client, cmd("CONFIG").arg("GET").arg(name), what).await?;
    found.remove(name).ok_or_else(|| Failure::counter(ErrorKind::Denied, what()))
}

/// Returns `None` if the server withholds the command.
async fn optional<R: FromRedisValue>(
    client: &Session<'_>,
    command: &Cmd,
) -> Result<Option<R>, Failure> {
    match inspect(client, command, || "cannot inspect the server".to_owned()).await {
        Err(failure) if matches!(failure.fault, Fault::Counter(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Sends a command that only `check` needs. Some proxies reject such a command by closing the
/// connection, which must not be reported as an outage.
async fn inspect<R: FromRedisValue>(
    client: &Session<'_>,
    command: &Cmd,
    what: impl Fn() -> String,
) -> Result<R, Failure> {
    let is_closed = |failure: &Failure| failure.fault == Fault::Disconnected;
    match client.query(command, &what).await {
        Err(failure) if is_closed(&failure) => {}
        result => return result,
    }
    let spare = client.primary.link.open(&client.at.restarted()).await?;
    spare.send(&cmd("PING")).await?;
    match spare.send(command).await {
        Err(mut failure) if is_closed(&failure) => {
            failure.fault = Fault::Permanent(ErrorKind::Unsupported);
            Err(failure.saying(
                "the server answers PING, but closes the connection on the commands that `check` \
                 needs, as twemproxy does; run `check` against the server behind the proxy",
            ))
        }
        _ => Err(Failure::new(Fault::Stale, "connection failed")),
    }
}
