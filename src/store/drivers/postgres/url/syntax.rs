//! Turns both forms of a connection string into names and values.

use super::parameters::rule;
use super::{DEFAULT_PORT, FORM};
use crate::store::failure::Failure;
use crate::store::remote::url::{self, Parameters, Url, decode};

/// Reads a URL. The parts before the query become the first parameters.
pub(super) fn url(text: &str) -> Result<Parameters, Failure> {
    let url = Url::parse(text, FORM)?;
    // SQLAlchemy names its driver after a +.
    let scheme = url::strip_prefix(&url.scheme, "jdbc:").split('+').next();
    if !matches!(scheme, Some("postgres" | "postgresql" | "postgis")) || url.location.contains('@')
    {
        return Err(Failure::bad_url(FORM));
    }
    let (location, database) = url.location.split_once('/').unwrap_or((url.location, ""));
    let servers = url::servers(location, DEFAULT_PORT).ok_or_else(super::bad_port)?;
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.into_iter().map(|(host, port)| (host, port.to_string())).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", url.user),
        ("password", url.password),
        ("host", (!hosts.is_empty()).then_some(&*hosts)),
        // A host without a port has the default one, which a parameter must not contradict.
        ("port", (!location.is_empty()).then_some(&*ports)),
        ("dbname", Some(database)),
    ];
    let parts = parts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let parts = parts.map(|(name, value)| Ok((name.to_owned(), decode(value)?)));
    let query = Parameters::from_query(url.query, rule)?;
    parts.chain(query.0.into_iter().map(Ok)).collect::<Result<_, _>>().map(Parameters)
}

/// Reads `name=value name='quoted value'`, where a backslash escapes the next character.
pub(super) fn keywords(text: &str) -> Option<Vec<(String, String)>> {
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
