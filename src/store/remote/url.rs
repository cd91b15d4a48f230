//! A lenient URL parser. It separates the credentials first, so that they reach no error message.

mod parameters;

pub(crate) use self::parameters::{Options, Parameters, Rule};
use crate::store::failure::Failure;

/// Text that precedes a secret in the connection strings of common clients.
const SECRET_MARKS: [&str; 8] =
    ["pass=", "passwd=", "password=", "password:", "pwd=", "auth=", "secret=", "token="];
/// The characters that people put between parameters, correctly or not.
pub(crate) const SEPARATORS: [char; 6] = ['&', ';', '?', '#', ',', ' '];

/// The parts of `scheme://user:password@location?query`, still percent-encoded.
pub(crate) struct Url<'a> {
    /// In lower case.
    pub(crate) scheme: String,
    pub(crate) user: Option<&'a str>,
    pub(crate) password: Option<&'a str>,
    /// Whether a colon follows the user, even if no password does.
    pub(crate) has_colon: bool,
    /// The hosts and the path, without a slash at the end.
    pub(crate) location: &'a str,
    pub(crate) query: &'a str,
}

impl<'a> Url<'a> {
    /// Allows a raw `#`, `/`, `?` or `@` in a password. A strict parser would take part of that
    /// password for the host, and print it. `form` is the syntax that an error shows.
    pub(crate) fn parse(text: &'a str, form: &str) -> Result<Self, Failure> {
        let scheme = scheme(text).ok_or_else(|| Failure::bad_url(form))?;
        let rest = &text.trim()[scheme.len() + "://".len()..];
        // An `@` in the query does not end a password. Only `?name=` is certain to start the query.
        let query_at = rest.match_indices('?').find(|(at, _)| starts_with_pair(&rest[at + 1..]));
        let (credentials, rest) = match rest[..query_at.map_or(rest.len(), |(at, _)| at)].rfind('@')
        {
            Some(at) if !rest.starts_with('/') => (&rest[..at], &rest[at + 1..]),
            _ => ("", rest),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        if credentials.split_once('@').is_some_and(|(_, between)| between.contains('/')) {
            return Err(Failure::bad_url("write an @ in the password or the path as %40"));
        }
        // In `db&password=a?b`, the query is the end of a password.
        if is_server_with_parameters(credentials) || holds_secret(location) && !query.is_empty() {
            return Err(Failure::bad_url(
                "start its parameters with ?NAME=, and percent-encode the password",
            ));
        }
        let has_colon = credentials.contains(':');
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let [user, password] = [user, password].map(|text| (!text.is_empty()).then_some(text));
        let location = location.trim_end_matches('/');
        let scheme = scheme.to_ascii_lowercase();
        Ok(Self { scheme, user, password, has_colon, location, query })
    }
}

/// Removes the spaces and quotes that an env file leaves, and refuses a line of such a file.
pub(crate) fn unquote(text: &str) -> Result<&str, Failure> {
    let text = text.trim();
    let inner = ['"', '\''].iter().find_map(|&it| text.strip_prefix(it)?.strip_suffix(it));
    let text = inner.unwrap_or(text).trim();
    let is_variable = |name: &str| is_name(name) && !name.contains(char::is_lowercase);
    match text.trim_start_matches("export ").split_once('=') {
        Some((name, url)) if is_variable(name.trim()) && url.contains(':') => Err(
            Failure::bad_url("it starts with the name of a variable; give only what follows the ="),
        ),
        _ if text.starts_with('$') => {
            Err(Failure::bad_url("it is a variable that was not expanded"))
        }
        _ => Ok(text),
    }
}

/// Splits `HOST[:PORT][,HOST…]`, where an IPv6 address is in brackets. A host may be empty.
pub(crate) fn servers(text: &str, default_port: u16) -> Option<Vec<(&str, u16)>> {
    let servers = text.split(',').map(str::trim).map(|text| {
        let (host, port) = match text.strip_prefix('[') {
            Some(text) => text.split_once("]:").or_else(|| Some((text.strip_suffix(']')?, "")))?,
            None => text.split_once(':').unwrap_or((text, "")),
        };
        Some((host, if port.is_empty() { default_port } else { port.parse().ok()? }))
    });
    servers.collect()
}

/// Splits `a://b,a://c` into its URLs. Other commas may separate hosts, or belong to a password.
pub(crate) fn list(text: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    let mut rest = text.trim().trim_end_matches(',');
    while let Some((at, _)) =
        rest.match_indices(',').find(|(at, _)| scheme(&rest[at + 1..]).is_some())
    {
        urls.push(&rest[..at]);
        rest = &rest[at + 1..];
    }
    urls.push(rest);
    urls
}

pub(crate) fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.trim().split_once("://")?;
    let name = strip_prefix(scheme, "jdbc:");
    name.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c)).then_some(scheme)
}

/// Removes `prefix`, in any case, if `text` starts with it.
pub(crate) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> &'a str {
    match text.split_at_checked(prefix.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(prefix) => rest,
        _ => text,
    }
}

/// Returns whether `text` contains a password or a whole URL, as it can after a mistyped separator.
pub(crate) fn holds_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase().replace(char::is_whitespace, "");
    text.contains("://") || SECRET_MARKS.iter().any(|mark| text.contains(mark))
}

/// Returns whether a socket's path contains credentials or parameters, which every error would
/// show.
pub(crate) fn is_mangled_path(path: &str) -> bool {
    let follows = |first: &[char], second| {
        path.split_once(first).is_some_and(|(_, rest)| rest.contains::<char>(second))
    };
    holds_secret(path) || follows(&[':'], '@') || follows(&SEPARATORS, '=')
}

/// Returns whether `text` can be the name of a parameter.
fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c))
}

/// Returns whether `text` starts with `NAME=`.
pub(crate) fn starts_with_pair(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| is_name(name.trim_end()))
}

/// Detects `host:1/db&password=a@b`, in which the `@` is part of a password and `b` is not a host.
fn is_server_with_parameters(credentials: &str) -> bool {
    credentials.contains("password=")
        || credentials.split_once(['/', '?', '&', ';']).is_some_and(|(server, rest)| {
            server.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
                && (rest.contains("password") || rest.contains("token") || holds_secret(rest))
        })
}

pub(crate) fn decode(text: &str) -> Result<String, Failure> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| Failure::bad_url("write a % as %25"))?.into_owned())
}
