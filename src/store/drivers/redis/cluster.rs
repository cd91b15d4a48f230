//! Redis Cluster's slots and redirects.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crc16::{State, XMODEM};
use redis::{FromRedisValue, RedisError, Value, cmd};

use super::connection::Connection;
use super::link::{dial, log_in};
use super::reply::{announced, decode};
use super::role::Mode;
use super::url::Config;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;

const SLOTS: u16 = 16_384;

/// Only a key's *hash tag* counts, if it has one: the text between the first `{` and the next `}`.
pub(super) fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    State::<XMODEM>::calculate(tag.filter(|it| !it.is_empty()).unwrap_or(key).as_bytes()) % SLOTS
}

pub(super) struct Redirect {
    pub(super) address: Address,
    /// True for `MOVED`. `ASK` applies to one request only.
    pub(super) is_permanent: bool,
}

impl Redirect {
    /// Returns `None` if `error`, which came from the node at `source`, is not a redirect.
    pub(super) fn parse(error: &RedisError, source: &Address) -> Option<Result<Self, Failure>> {
        let code = error.code().filter(|code| matches!(*code, "ASK" | "MOVED"))?;
        let target = error.redirect_node().and_then(|(target, _slot)| target.rsplit_once(':'));
        let address = match target.and_then(|(host, port)| Some((host, port.parse().ok()?))) {
            Some((host, port)) => announced(host, port, source),
            None => Err(Failure::bad_reply("sent a malformed redirect")),
        };
        Some(address.map(|address| Self { address, is_permanent: code == "MOVED" }))
    }
}

/// A primary, its slots, and its replicas that the cluster has not declared failed.
pub(super) struct Shard {
    pub(super) slots: Vec<RangeInclusive<u16>>,
    pub(super) primary: Address,
    /// `None` for a replica that has no usable address.
    pub(super) replicas: Vec<Option<Address>>,
}

/// Asks a node for the shards, on a new connection.
pub(super) async fn ask(
    at: &Attempt,
    config: &Config,
    node: &Address,
) -> Result<Vec<Shard>, Failure> {
    shards(&log_in(at, config, dial(at, config, node)).await?, node).await
}

pub(super) async fn shards(connection: &Connection, node: &Address) -> Result<Vec<Shard>, Failure> {
    let reply = connection.send(cmd("CLUSTER").arg("SLOTS")).await?;
    let what = || "cannot run CLUSTER SLOTS, which a Cluster URL needs".to_owned();
    match decode(reply, what) {
        Ok(ranges) => parse_shards(ranges, node),
        Err(failure) => Err(connection.explain(failure, Mode::Cluster).await),
    }
}

/// Each range is a first slot, a last slot, the primary, and any replicas.
fn parse_shards(ranges: Vec<Value>, source: &Address) -> Result<Vec<Shard>, Failure> {
    let malformed = || Failure::bad_reply("sent a malformed reply to CLUSTER SLOTS");
    let address = |node: &Value| {
        let (host, port) = endpoint(node).ok_or_else(malformed)?;
        announced(&host, port, source)
    };
    // A node that has left its Cluster knows no slots. Its answer must not replace a useful one.
    let mut failure = Failure::new(Fault::Unavailable, "reports that no node serves slots");
    let mut shards = HashMap::new();
    for range in ranges {
        let Some([first, last, primary, replicas @ ..]) = range.as_sequence() else {
            return Err(malformed());
        };
        let slots = number(first).ok_or_else(malformed)?..=number(last).ok_or_else(malformed)?;
        match address(primary) {
            Ok(primary) => {
                let shard = shards.entry(primary.to_string()).or_insert_with(|| {
                    // A node that was reset keeps its old entry, with port 0, and is never declared failed.
                    let exists = |it: &&Value| endpoint(it).is_none_or(|(_, port)| port != 0);
                    let replicas =
                        replicas.iter().filter(exists).map(|it| address(it).ok()).collect();
                    Shard { slots: Vec::new(), primary, replicas }
                });
                shard.slots.push(slots);
            }
            // One node without a usable address must not hide the other shards.
            Err(unusable) => failure = unusable,
        }
    }
    if shards.is_empty() { Err(failure) } else { Ok(shards.into_values().collect()) }
}

/// A null host means the same as an empty one.
fn endpoint(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    Some((Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default(), number(port)?))
}

fn number(value: &Value) -> Option<u16> {
    match value {
        Value::Int(number) => u16::try_from(*number).ok(),
        _ => None,
    }
}
