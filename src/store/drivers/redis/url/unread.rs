//! Refuses the parts of a URL that other clients obey and this one does not, where that matters.
//!
//! They are not obeyed instead, since version 0.1.1 skipped them: whoever used such a URL has a
//! counter where the rest of it points, and would start again from 1 elsewhere.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo};

use super::FORM;
use crate::store::failure::Failure;
use crate::store::remote::url::{SEPARATORS, Url};

/// What a parameter chooses.
#[derive(Clone, Copy)]
enum Choice {
    Database,
    Server,
    Key,
    /// Sentinel or Cluster.
    Topology,
}

/// Parameters' names, in lower case and without punctuation.
const NAMES: [(Choice, &[&str]); 4] = [
    (Choice::Database, &["db", "dbid", "dbindex", "dbname", "dbnum", "index", "select"]),
    (Choice::Server, &["addr", "address", "host", "hostname", "node", "path", "port", "server"]),
    (Choice::Key, &["key"]),
    (Choice::Topology, &["replication", "service", "servicename"]),
];
/// Words that count anywhere in a name, as in `keyPrefix` or `sentinelMasterId`.
const WORDS: [(Choice, &[&str]); 4] = [
    (Choice::Database, &["database"]),
    (Choice::Server, &["socketpath", "unixsocket"]),
    (Choice::Key, &["namespace", "prefix"]),
    (Choice::Topology, &["cluster", "master", "sentinel"]),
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
        if name.contains('@') || value.contains('@') && !plain(name).ends_with("name") {
            return Err(Failure::bad_url(
                "write a ? in the password as %3F, and an @ in a parameter as %40",
            ));
        }
    }
    Ok(())
}

/// Fails if a parameter or the fragment points to another counter than `info`, which was read.
pub(super) fn refuse_other_counters(
    url: &Url<'_>,
    info: &ConnectionInfo,
    form: &str,
) -> Result<(), Failure> {
    let refuse = |part: &str| {
        Err(Failure::bad_url(format_args!(
            "{part} would be ignored; {form}. With this URL, version 0.1.1 kept the counter in \
             database {} of the server before the `?`, under the key without any prefix: name \
             that place alone, or values will repeat",
            info.redis_settings().db(),
        )))
    };
    let text = format!("{}?{}", url.location, url.query);
    let (text, fragment) = text.trim_end_matches('?').split_once('#').unwrap_or((&text, ""));
    // A word is just a label, but `#3`, `#/3` and `#db=3` are meant to choose.
    if fragment.starts_with(char::is_numeric) || fragment.contains(['/', '=']) {
        return refuse("what follows its #");
    }
    let (_, query) = text.split_once('?').unwrap_or_default();
    // A comma may part parameters, or the entries of a list.
    let pairs = query.split(['&', ';', '?']).chain(query.split(SEPARATORS));
    for (name, value) in pairs.filter_map(|pair| pair.split_once('=')) {
        let value = percent_decode_str(value).decode_utf8_lossy();
        match choice(&plain(name)) {
            Some((choice, word)) if !agrees(choice, &value, info) => {
                return refuse(&format!("its `{word}` parameter"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns whether `query` holds any spelling of `wait_for_replicas`. To ignore a misspelt parameter
/// would turn the fence off in silence.
pub(super) fn mentions_fence(query: &str) -> bool {
    plain(query).contains("waitforreplica")
}

fn plain(name: &str) -> String {
    let name = percent_decode_str(name).filter(u8::is_ascii_alphabetic);
    name.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// Also returns the word that told, which is safe to print where the name is not.
fn choice(name: &str) -> Option<(Choice, &'static str)> {
    let all = |table: [(Choice, &'static [&'static str]); 4]| {
        table.into_iter().flat_map(|(choice, words)| words.iter().map(move |&word| (choice, word)))
    };
    let named = all(NAMES).find(|(_, word)| matches!(name.strip_prefix(word), Some("" | "s")));
    named.or_else(|| all(WORDS).find(|(_, word)| name.contains(word)))
}

fn agrees(choice: Choice, value: &str, info: &ConnectionInfo) -> bool {
    match (choice, info.addr()) {
        _ if value.is_empty() => true,
        (Choice::Database, _) => value.parse() == Ok(info.redis_settings().db()),
        (Choice::Server, ConnectionAddr::Tcp(host, _)) if value.eq_ignore_ascii_case(host) => true,
        (Choice::Server, ConnectionAddr::Tcp(_, port)) if value.parse() == Ok(*port) => true,
        (Choice::Server, address) => value == address.to_string(),
        (Choice::Key, _) => false,
        (Choice::Topology, _) => matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"),
    }
}
