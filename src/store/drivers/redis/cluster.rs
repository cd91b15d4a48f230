//! Redis Cluster's slots and redirects.

use crc16::{State, XMODEM};
use redis::{FromRedisValue, RedisError, Value, cmd};

use super::key::Key;
use super::reply::{announced, decode};
use super::role::Mode;
use super::routes::Layout;
use super::server::{dial, log_in};
use crate::store::failure::{Failure, Fault};
use crate::store::remote::At;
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

/// Asks a node for the primary of each slot.
pub(super) async fn ask(attempt: &At<Key>, node: &Address) -> Result<Layout, Failure> {
    let connection = log_in(attempt, dial(attempt, node)).await?;
    let reply = connection.send(cmd("CLUSTER").arg("SLOTS")).await?;
    let what = || "cannot run CLUSTER SLOTS, which a Cluster URL needs".to_owned();
    match decode(reply, what) {
        Ok(ranges) => layout(ranges, node),
        Err(failure) => Err(connection.explain(failure, Mode::Cluster).await),
    }
}

/// Each range is a first slot, a last slot, the primary, and any replicas.
fn layout(ranges: Vec<Value>, source: &Address) -> Result<Layout, Failure> {
    let malformed = || Failure::bad_reply("sent a malformed reply to CLUSTER SLOTS");
    let mut layout = Layout { primaries: Vec::new(), peers: Vec::new() };
    for range in ranges {
        let Some([first, last, nodes @ ..]) = range.as_sequence() else { return Err(malformed()) };
        let slots = number(first).ok_or_else(malformed)?..=number(last).ok_or_else(malformed)?;
        for (index, node) in nodes.iter().enumerate() {
            let (host, port) = endpoint(node).ok_or_else(malformed)?;
            // One node without a usable address must not hide the other shards.
            let Ok(address) = announced(&host, port, source) else { continue };
            if index == 0 {
                layout.primaries.push((slots.clone(), address.clone()));
            }
            layout.peers.push(address);
        }
    }
    // A node that has left its Cluster knows no slots. Its answer must not replace a useful one.
    if layout.primaries.is_empty() {
        return Err(Failure::new(Fault::Unavailable, "reports that no node serves slots"));
    }
    Ok(layout)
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
