//! Takes URLs apart as people type them, and parts the credentials from the rest first.

use super::error::Failure;

/// The parts of `scheme://user:password@location?query`, still percent-encoded.
pub(super) struct Url<'a> {
    /// In lower case.
    pub(super) scheme: String,
    pub(super) user: Option<&'a str>,
    pub(super) password: Option<&'a str>,
    /// The hosts and the path, without a slash at the end.
    pub(super) location: &'a str,
    pub(super) query: &'a str,
}

impl<'a> Url<'a> {
    /// Unlike a strict parser, this lets a password hold a raw `#`, `/`, `?` or `@`. There, part of
    /// it would be taken for the host, and printed. `form` is what an error says a URL must be.
    pub(super) fn parse(text: &'a str, form: &str) -> Result<Self, Failure> {
        let scheme = scheme(text).ok_or_else(|| Failure::bad_url(form))?;
        let rest = &text.trim()[scheme.len() + "://".len()..];
        // An `@` in the query ends no password, and only a `?name=` is sure to start the query.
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
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let [user, password] = [user, password].map(|text| (!text.is_empty()).then_some(text));
        let location = location.trim_end_matches('/');
        Ok(Self { scheme: scheme.to_ascii_lowercase(), user, password, location, query })
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.query.split('&').filter(|pair| !pair.is_empty());
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }
}

/// Splits `a://b,a://c` into its URLs. Other commas may part hosts, or belong to a password.
pub(super) fn list(text: &str) -> Vec<&str> {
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

pub(super) fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.trim().split_once("://")?;
    scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'+').then_some(scheme)
}

/// Whether `text` can be the name of a parameter, and so is safe to print.
pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}

fn is_query(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| is_name(name))
}

#[cfg(any(feature = "postgres", feature = "redis"))]
pub(super) fn decode(text: &str) -> Result<String, Failure> {
    let text = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| Failure::bad_url("write a % as %25"))?.into_owned())
}
