//! Whether a server keeps its counter.
//!
//! A plain counter's user need only be allowed `CONFIG GET`. What takes more is looked at if the
//! server lets it.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, InfoDict, Value, cmd};

use super::reply::parse_integer;
use super::server::Server;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Fails on a replica, and on a node of a Cluster.
pub(super) async fn role(server: &Server<'_>) -> Result<(), Failure> {
    // No permission is needed for this one, but a proxy or an old server may know only `INFO`.
    let hello: Option<HashMap<String, Value>> = optional(server, cmd("HELLO").arg(2)).await?;
    let (role, mode): (Option<String>, Option<String>) = match hello {
        Some(mut hello) => {
            let mut field = |name| String::from_redis_value(hello.remove(name)?).ok();
            (field("role"), field("mode"))
        }
        None => {
            let info = optional::<InfoDict>(server, &cmd("INFO")).await?;
            info.map(|info| (info.get("role"), info.get("redis_mode"))).unwrap_or_default()
        }
    };
    let what = match (mode, role) {
        (Some(mode), _) if mode != "standalone" => {
            format!("it runs in {mode} mode, and is no single primary; use a standalone server")
        }
        (_, Some(role)) if role != "master" => {
            "it is a replica, whose counter the primary overwrites; use the primary".to_owned()
        }
        _ => return Ok(()),
    };
    server.disconnect();
    Err(Failure::new(Fault::Refused(ErrorKind::Unsafe), what))
}

/// Reads the key. Fails unless it is missing or holds an integer.
pub(super) async fn value(server: &Server<'_>, key: &str) -> Result<Option<i64>, Failure> {
    let what = || format!("the key {key:?} holds no integer, or cannot be read");
    let is_denied = |failure: &Failure| failure.fault == Fault::Counter(ErrorKind::Denied);
    // An integer has at most 20 characters, and a key that holds other data may be huge.
    let start =
        async || server.query::<Vec<u8>>(cmd("GETRANGE").arg(key).arg(0).arg(20), what).await;
    let whole = async || server.query::<Option<Vec<u8>>>(cmd("GET").arg(key), what).await;
    let text = match start().await {
        Err(failure) if is_denied(&failure) => whole().await?,
        // `GETRANGE` gives the same reply for a missing key and for an empty string.
        Ok(text) if text.is_empty() => match whole().await {
            Err(failure) if is_denied(&failure) => match time_to_live(server, key).await? {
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

async fn time_to_live(server: &Server<'_>, key: &str) -> Result<Option<i64>, Failure> {
    optional(server, cmd("PTTL").arg(key)).await
}

/// Fails if a replica is attached. Replication is always asynchronous, so a failover loses writes.
pub(super) async fn no_replicas(server: &Server<'_>) -> Result<(), Failure> {
    let info = optional::<InfoDict>(server, cmd("INFO").arg("replication")).await?;
    if info.and_then(|info| info.get::<u32>("connected_slaves")).is_some_and(|count| count > 0) {
        let what = "an asynchronous replica is attached, and a failover to it would lose writes; \
                    detach the replicas, or wait";
        return Err(Failure::counter(ErrorKind::Unsafe, what));
    }
    Ok(())
}

/// Fails unless a plain counter outlives a crash.
pub(super) async fn durability(server: &Server<'_>, key: &str) -> Result<(), Failure> {
    let refuse = |what| Err(Failure::counter(ErrorKind::Unsafe, what));
    for (name, safe, advice) in [
        ("appendonly", "yes", "; change it with CONFIG SET, since a restart would lose the data"),
        ("appendfsync", "always", ""),
        ("no-appendfsync-on-rewrite", "no", ""),
    ] {
        let value = setting(server, name).await?;
        if value != safe {
            return refuse(format!("{name} is {value:?}, and must be {safe:?}{advice}"));
        }
    }
    let policy = setting(server, "maxmemory-policy").await?;
    if policy.starts_with("allkeys") && setting(server, "maxmemory").await? != "0" {
        return refuse(format!("maxmemory-policy is {policy:?}, which can evict the key"));
    }
    if time_to_live(server, key).await?.is_some_and(|left| left >= 0) {
        return refuse(format!("the key {key:?} has an expiry; remove that with PERSIST"));
    }
    let info = optional::<InfoDict>(server, cmd("INFO").arg("persistence")).await?;
    let number = |name| info.as_ref().and_then(|info| info.get::<u64>(name)).unwrap_or(0);
    // During a later rewrite, the old log still takes every write.
    let is_first = number("aof_base_size") == 0;
    if is_first && number("aof_rewrite_in_progress") + number("aof_rewrite_scheduled") > 0 {
        let what = "its append-only log is not written yet; wait for the first rewrite to end";
        return Err(Failure::new(Fault::Busy, what));
    }
    Ok(())
}

async fn setting(server: &Server<'_>, name: &str) -> Result<String, Failure> {
    let what = || {
        format!(
            "unless the counter is `hybrid` it needs CONFIG GET, and cannot read the setting {name}"
        )
    };
    let mut found: HashMap<String, String> =
        inspect(server, cmd("CONFIG").arg("GET").arg(name), what).await?;
    found.remove(name).ok_or_else(|| Failure::counter(ErrorKind::Denied, what()))
}

/// The reply, unless the server withholds the command.
async fn optional<R: FromRedisValue>(
    server: &Server<'_>,
    command: &Cmd,
) -> Result<Option<R>, Failure> {
    match inspect(server, command, || "cannot look at the server".to_owned()).await {
        Err(failure) if matches!(failure.fault, Fault::Counter(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Sends a command that only `check` needs. Some proxies reject such a command by closing the
/// connection, which must not be reported as an outage.
async fn inspect<R: FromRedisValue>(
    server: &Server<'_>,
    command: &Cmd,
    what: impl Fn() -> String,
) -> Result<R, Failure> {
    let is_closed = |failure: &Failure| matches!(failure.fault, Fault::Disconnected | Fault::Stale);
    match server.query(command, &what).await {
        Err(failure) if is_closed(&failure) => {}
        result => return result,
    }
    match server.query::<()>(&cmd("PING"), &what).await {
        Err(failure) if !failure.spares_connection() => return Err(failure),
        _ => {}
    }
    server.query(command, &what).await.map_err(|mut failure| {
        if !is_closed(&failure) {
            return failure;
        }
        failure.fault = Fault::Permanent(ErrorKind::Unsupported);
        failure.saying(
            "it answers PING, but closes the connection on the commands that `check` needs, as a \
             proxy such as twemproxy does; run `check` against the server behind the proxy",
        )
    })
}
