//! Turns the server's replies into values and failures.

use redis::{FromRedisValue, ParsingError, RedisError, Value};

use super::role::Mode;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;

pub(super) const ANNOUNCE_ADVICE: &str = "check the servers' `announce` settings, such as \
    `replica-announce-ip`, `cluster-announce-ip` and `cluster-announce-hostname`";

/// An integer, or its digits as a string. The client's own `i64` also accepts a float.
pub(super) struct Integer(pub(super) i64);

impl FromRedisValue for Integer {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let number = match value {
            Value::Int(number) => Some(number),
            Value::BulkString(text) => parse_integer(&text),
            _ => None,
        };
        number.map(Self).ok_or_else(|| "expected an integer".into())
    }
}

/// Accepts only the spelling that `INCRBY` accepts, so not `+1` or `007`.
pub(super) fn parse_integer(text: &[u8]) -> Option<i64> {
    let number = std::str::from_utf8(text).ok()?.parse::<i64>().ok()?;
    (number.to_string().as_bytes() == text).then_some(number)
}

/// Returns whether `reply` is an error that contains `text`.
pub(super) fn is_error_with(reply: &Value, text: &str) -> bool {
    matches!(reply, Value::ServerError(error) if error.details().is_some_and(|it| it.contains(text)))
}

/// Reads an address that the server at `source` announced. An empty host is that server's own.
pub(super) fn announced(host: &str, port: u16, source: &Address) -> Result<Address, Failure> {
    let host = if host.is_empty() { source.host().unwrap_or_default() } else { host };
    let what = || format!("announced a server with no usable address; {ANNOUNCE_ADVICE}");
    let address = Address::tcp(host, port).ok().filter(|_| port != 0);
    address.ok_or_else(|| Failure::new(Fault::Unavailable, what()))
}

/// Takes the replies to `ASKING` and to the command after it. If `ASKING` was refused, the refusal
/// is the result: the command's own reply would only be a redirect back.
pub(super) fn reply_after_asking(replies: &mut impl Iterator<Item = Value>) -> Value {
    match (replies.next(), replies.next()) {
        (Some(refusal @ Value::ServerError(_)), _) => refusal,
        (_, reply) => reply.unwrap_or(Value::Nil),
    }
}

/// `what` describes the failure if the reply is an error.
pub(super) fn decode<R: FromRedisValue>(
    reply: Value,
    what: impl FnOnce() -> String,
) -> Result<R, Failure> {
    let reply = reply.extract_error().map_err(|error| classify(error, what()))?;
    R::from_redis_value(reply).map_err(|error| {
        Failure::bad_reply("sent a malformed reply").because(RedisError::from(error))
    })
}

pub(super) fn classify(error: RedisError, what: String) -> Failure {
    /// `READONLY` means that a managed endpoint failed over while this connection stayed open.
    /// `UNBLOCKED` comes from a primary that was demoted during a `WAIT`.
    const TRANSIENT: [&str; 9] = [
        "BUSY",
        "LOADING",
        "MASTERDOWN",
        "MISCONF",
        "NOREPLICAS",
        "OOM",
        "READONLY",
        "TRYAGAIN",
        "UNBLOCKED",
    ];
    /// Managed services withhold a command by renaming it. In a script, the wording differs.
    const WITHHELD: [&str; 4] =
        ["unknown command", "command called from", "executing the script can't", "ACL failure"];

    if error.is_io_error() {
        return Failure::connection("connection failed", error);
    }
    let detail = error.detail().unwrap_or_default();
    let says = |texts: &[&str]| texts.iter().any(|text| detail.contains(text));
    // Before version 7, a script's error has the code ERR, and quotes the real one.
    let quoted = detail.strip_prefix("Error running script").and_then(|it| it.split_once(": -"));
    let fault = match quoted.and_then(|(_, it)| it.split(' ').next()).or(error.code()) {
        Some("NOAUTH") => {
            let what = "the server needs a password in the URL";
            return Failure::new(Fault::Permanent(ErrorKind::Denied), what).because(error);
        }
        Some(code) if TRANSIENT.contains(&code) => Fault::Unavailable,
        Some("ERR")
            if says(&["max number of clients", "WAIT cannot be used", "cluster is down"]) =>
        {
            Fault::Unavailable
        }
        Some("NOPERM") => Fault::Counter(ErrorKind::Denied),
        Some("ERR") if says(&WITHHELD) => Fault::Counter(ErrorKind::Denied),
        Some("ERR") if says(&["not an integer", "overflow", "WRONGTYPE"]) => {
            Fault::Counter(ErrorKind::BadCounter)
        }
        Some("WRONGTYPE") => Fault::Counter(ErrorKind::BadCounter),
        Some("ERR") => Fault::Counter(ErrorKind::Other),
        // With a Cluster URL, `session.rs` follows a redirect and retries `CLUSTERDOWN`.
        Some(code @ ("ASK" | "CLUSTERDOWN" | "MOVED")) => {
            let fault = if code == "CLUSTERDOWN" { Fault::Permanent } else { Fault::Counter };
            return Failure::new(fault(ErrorKind::Unsupported), Mode::Cluster.advice())
                .because(error);
        }
        Some("DENIED") => Fault::Permanent(ErrorKind::Denied),
        _ => Fault::Permanent(match error.kind() {
            redis::ErrorKind::Parse => ErrorKind::Config,
            _ => ErrorKind::Other,
        }),
    };
    Failure::new(fault, what).because(error)
}
