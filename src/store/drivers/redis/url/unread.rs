//! Refuses the parts of a URL that other clients support and this store would ignore, if ignoring
//! them is unsafe.
//!
//! The store cannot start to support them, because version 0.1.1 ignored them. A user of such a URL
//! has a counter where the rest of the URL points, and would restart from 1 anywhere else.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo};

use super::FORM;
use crate::store::failure::Failure;
use crate::store::remote::url::{SEPARATORS, Url};

/// What a parameter selects.
#[derive(Clone, Copy)]
enum Target {
    Database,
    Server,
    Key,
    /// Sentinel or Cluster.
    Topology,
}

/// Parameters' names, in lower case and without punctuation.
const NAMES: [(Target, &[&str]); 4] = [
    (Target::Database, &["db", "dbid", "dbindex", "dbname", "dbnum", "index", "select"]),
    (Target::Server, &["addr", "address", "host", "hostname", "node", "path", "port", "server"]),
    (Target::Key, &["key"]),
    (Target::Topology, &["replication", "service", "servicename"]),
];
/// Words that match anywhere in a name, as in `keyPrefix` or `sentinelMasterId`.
const WORDS: [(Target, &[&str]); 4] = [
    (Target::Database, &["database"]),
    (Target::Server, &["socketpath", "unixsocket"]),
    (Target::Key, &["namespace", "prefix"]),
    (Target::Topology, &["cluster", "master", "sentinel"]),
];

/// Other clients take credentials and TLS settings in places where this one would ignore them.
pub(super) fn refuse_security_settings(url: &Url<'_>, is_tls: bool) -> Result<(), Failure> {
    if url.location.ends_with("#insecure") || url.query.ends_with("#insecure") {
        return Err(Failure::bad_url("#insecure is not supported; trust the server with `Tls`"));
    }
    for (name, value) in url.parameters() {
        let is_login = matches!(name, "user" | "username" | "pass" | "password");
        let asks_for_tls = matches!(name, "ssl" | "tls") && !value.eq_ignore_ascii_case("false");
        if is_login || asks_for_tls && !is_tls {
            return Err(Failure::bad_url(format_args!("`{name}` would be ignored; {FORM}")));
        }
        // In `user:1?a=b@host`, the port is the start of a password. A client's name may hold an @.
        if name.contains('@') || value.contains('@') && !normalize(name).ends_with("name") {
            return Err(Failure::bad_url(
                "write a ? in the password as %3F, and an @ in a parameter as %40",
            ));
        }
    }
    Ok(())
}

/// Fails if a parameter or the fragment points to a different counter than the parsed `info`.
pub(super) fn refuse_other_counters(
    url: &Url<'_>,
    info: &ConnectionInfo,
    form: &str,
) -> Result<(), Failure> {
    let refuse = |part: &str| {
        Err(Failure::bad_url(format_args!(
            "{part} would be ignored; {form}. With this URL, version 0.1.1 kept the counter in \
             database {} of the server before the `?`, under the key without any prefix. Point \
             the URL at exactly that counter, or values will repeat",
            info.redis_settings().db(),
        )))
    };
    let text = format!("{}?{}", url.location, url.query);
    let (text, fragment) = text.trim_end_matches('?').split_once('#').unwrap_or((&text, ""));
    // A word is only a label, but `#3`, `#/3` and `#db=3` are meant to select a database.
    if fragment.starts_with(char::is_numeric) || fragment.contains(['/', '=']) {
        return refuse("what follows its #");
    }
    let (_, query) = text.split_once('?').unwrap_or_default();
    // A comma may separate parameters, or the entries of a list.
    let pairs = query.split(['&', ';', '?']).chain(query.split(SEPARATORS));
    for (name, value) in pairs.filter_map(|pair| pair.split_once('=')) {
        let value = percent_decode_str(value).decode_utf8_lossy();
        match target_of(&normalize(name)) {
            Some((target, word)) if !agrees(target, &value, info) => {
                return refuse(&format!("its `{word}` parameter"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns whether `query` contains any spelling of `wait_for_replicas`. Ignoring a misspelt
/// parameter would silently turn the fence off.
pub(super) fn mentions_fence(query: &str) -> bool {
    normalize(query).contains("waitforreplica")
}

fn normalize(name: &str) -> String {
    let name = percent_decode_str(name).filter(u8::is_ascii_alphabetic);
    name.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// Also returns the word that matched. That word is safe to print, but the name may not be.
fn target_of(name: &str) -> Option<(Target, &'static str)> {
    let all = |table: [(Target, &'static [&'static str]); 4]| {
        table.into_iter().flat_map(|(target, words)| words.iter().map(move |&word| (target, word)))
    };
    let named = all(NAMES).find(|(_, word)| matches!(name.strip_prefix(word), Some("" | "s")));
    named.or_else(|| all(WORDS).find(|(_, word)| name.contains(word)))
}

fn agrees(target: Target, value: &str, info: &ConnectionInfo) -> bool {
    match (target, info.addr()) {
        _ if value.is_empty() => true,
        (Target::Database, _) => value.parse() == Ok(info.redis_settings().db()),
        (Target::Server, ConnectionAddr::Tcp(host, _)) if value.eq_ignore_ascii_case(host) => true,
        (Target::Server, ConnectionAddr::Tcp(_, port)) if value.parse() == Ok(*port) => true,
        (Target::Server, address) => value == address.to_string(),
        (Target::Key, _) => false,
        (Target::Topology, _) => matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"),
    }
}
