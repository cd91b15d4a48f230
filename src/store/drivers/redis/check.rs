//! Whether a server keeps its counter.
//!
//! A plain counter's user need only be allowed `CONFIG GET`. What takes more is looked at if the
//! server lets it.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, InfoDict, Value, cmd};

use super::connection::Server;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Fails on a replica, and on a node of a Cluster.
pub(super) async fn role(server: &Server) -> Result<(), Failure> {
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
pub(super) async fn value(server: &Server, key: &str) -> Result<Option<i64>, Failure> {
    let what = || format!("the key {key:?} holds no integer, or cannot be read");
    // An integer has at most 20 characters, and a key that holds other data may be huge.
    let text = match server.query(cmd("GETRANGE").arg(key).arg(0).arg(20), what).await {
        Err(failure) if failure.fault == Fault::Counter(ErrorKind::Denied) => {
            server.query::<Option<Vec<u8>>>(cmd("GET").arg(key), what).await?.unwrap_or_default()
        }
        text => text?,
    };
    if text.is_empty() {
        return Ok(None);
    }
    let number = String::from_utf8_lossy(&text).parse::<i64>().ok();
    let number = number.filter(|number| number.to_string().as_bytes() == text);
    let what = || format!("the key {key:?} holds no integer");
    number.map(Some).ok_or_else(|| Failure::counter(ErrorKind::BadCounter, what()))
}

/// Fails unless a plain counter outlives a crash.
pub(super) async fn durability(server: &Server, key: &str) -> Result<(), Failure> {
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
    if optional::<i64>(server, cmd("PTTL").arg(key)).await?.is_some_and(|left| left >= 0) {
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

async fn setting(server: &Server, name: &str) -> Result<String, Failure> {
    let what = || {
        format!(
            "unless the counter is `hybrid` it needs CONFIG GET, and cannot read the setting {name}"
        )
    };
    let mut found: HashMap<String, String> =
        server.query(cmd("CONFIG").arg("GET").arg(name), what).await?;
    found.remove(name).ok_or_else(|| Failure::counter(ErrorKind::Denied, what()))
}

/// The reply, unless the server withholds the command.
async fn optional<R: FromRedisValue>(server: &Server, command: &Cmd) -> Result<Option<R>, Failure> {
    match server.query(command, || "cannot look at the server".to_owned()).await {
        Err(failure) if matches!(failure.fault, Fault::Counter(_)) => Ok(None),
        result => result.map(Some),
    }
}
