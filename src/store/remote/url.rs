//! A lenient URL parser. It separates the credentials first, so that they reach no error message.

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
        let query_at = rest.match_indices('?').find(|(at, _)| is_query(&rest[at + 1..]));
        let (credentials, rest) = match rest[..query_at.map_or(rest.len(), |(at, _)| at)].rfind('@')
        {
            Some(at) if !rest.starts_with('/') => (&rest[..at], &rest[at + 1..]),
            _ => ("", rest),
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        if credentials.split_once('@').is_some_and(|(_, between)| between.contains('/')) {
            return Err(Failure::bad_url("write an @ in the password or the path as %40"));
        }
        if is_server_with_parameters(credentials) {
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

    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.query.split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }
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
    scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'+').then_some(scheme)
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
pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}

/// Detects `host:1/db&password=a@b`, in which the `@` is part of a password and `b` is not a host.
fn is_server_with_parameters(credentials: &str) -> bool {
    credentials.split_once(['/', '?', '&', ';']).is_some_and(|(server, rest)| {
        server.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
            && (rest.contains("password") || holds_secret(rest))
    })
}

fn is_query(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| is_name(name))
}

#[cfg(any(feature = "etcd", feature = "postgres", feature = "redis", feature = "sqlite"))]
pub(crate) fn decode(text: &str) -> Result<String, Failure> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| Failure::bad_url("write a % as %25"))?.into_owned())
}
