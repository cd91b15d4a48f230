//! Turns both forms of a connection string into names and values.

use super::FORM;
use crate::store::failure::Failure;
use crate::store::remote::url::{Url, decode};

/// Decoded names and values, in the order in which they were written.
pub(super) type Pairs = Vec<(String, String)>;

/// Reads a URL. The parts before the query become the first parameters.
pub(super) fn url(url: &Url<'_>) -> Result<Pairs, Failure> {
    if !matches!(&*url.scheme, "postgres" | "postgresql") || url.location.contains('@') {
        return Err(Failure::bad_url(FORM));
    }
    let (servers, database) = url.location.split_once('/').unwrap_or((url.location, ""));
    let split: Option<(Vec<_>, Vec<_>)> = servers.split(',').map(host_and_port).collect();
    let (hosts, ports) = split.ok_or_else(|| Failure::bad_url(FORM))?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", url.user),
        ("password", url.password),
        ("host", (!hosts.is_empty()).then_some(&*hosts)),
        // A host without a port has the default one, which a parameter must not contradict.
        ("port", (!servers.is_empty()).then_some(&*ports)),
        ("dbname", Some(database)),
    ];
    let parts = parts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    parts.chain(url.parameters()).map(|(name, value)| Ok((name.into(), decode(value)?))).collect()
}

fn host_and_port(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('[') {
        Some(text) => text.split_once("]:").or_else(|| Some((text.strip_suffix(']')?, ""))),
        None => Some(text.split_once(':').unwrap_or((text, ""))),
    }
}

/// Reads `name=value name='quoted value'`, where a backslash escapes the next character.
pub(super) fn keywords(text: &str) -> Option<Pairs> {
    let (mut pairs, mut rest) = (Vec::new(), text);
    while !rest.trim().is_empty() {
        let (name, tail) = rest.split_once('=')?;
        let quoted = tail.trim_start().strip_prefix('\'');
        let (mut chars, mut value) = (quoted.unwrap_or(tail.trim_start()).chars(), String::new());
        loop {
            match (chars.next(), quoted) {
                (Some('\\'), _) => value.extend(chars.next()),
                (Some('\''), Some(_)) | (None, None) => break,
                (Some(space), None) if space.is_whitespace() => break,
                (other, _) => value.push(other?),
            }
        }
        pairs.push((name.trim().to_owned(), value));
        rest = chars.as_str();
    }
    Some(pairs)
}
