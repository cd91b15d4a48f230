//! The policy for the parameters of every store's URL.
//!
//! A store has a [`Rule`] for each parameter that it honours. A parameter that only tunes another
//! client is ignored. Any other is refused, because it may be a mistyped safety setting, or may
//! select another counter.

use super::{decode, is_name};
use crate::store::failure::Failure;

/// The parameters that only tune another client, in lower case and without punctuation. A `*`
/// stands for any text.
const TUNING: &[&str] = &[
    // Limits, retries and sockets, in most clients.
    "*timeout pool* keepalive* maxconnections retry* clientname",
    // libpq, and Supabase's pooler.
    "clientencoding gssdelegation gsslib krbsrvname loadbalancehosts maxprotocolversion \
     sslcompression supa",
    // sqlx, Prisma, pgx and asyncpg.
    "statementcache* cache connectionlimit maxconnectionlifetime maxidleconnectionlifetime \
     pgbouncer defaultqueryexecmode descriptioncachecapacity prefersimpleprotocol preparedstatement*",
    // JDBC.
    "assumeminserverversion autosave binarytransfer* defaultrowfetchsize hostrecheckseconds \
     logger* logunclosedconnections preferquerymode preparethreshold *buffersize \
     rewritebatchedinserts stringtype targetservertype tcpkeepalive tcpnodelay",
    // Rails.
    "advisorylocks encoding minmessages reapingfrequency reconnect* timezone",
    // redis-py.
    "decoderesponses encodingerrors healthcheckinterval libname libversion socketkeepalive \
     socketreadsize",
    // ioredis.
    "autoresend* autoresubscribe connectionname enableautopipelining enableofflinequeue \
     enablereadycheck family lazyconnect maxloadingretrytime maxretries* nodelay stringnumbers",
];

/// The values that a parameter accepts.
pub(crate) enum Rule {
    Text,
    OneOf(&'static [&'static str]),
    /// Another spelling of this parameter.
    Alias(&'static str),
    /// Only an empty value or `false`, as the store cannot do what others ask. Holds advice.
    Unsupported(&'static str),
}

impl Rule {
    pub(crate) const FLAG: Self = Self::OneOf(&["true", "false"]);
}

/// The store's own settings in a URL. A setter overrides them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) hybrid: Option<bool>,
    pub(crate) assume_safe: bool,
    /// If the URL asks for plain text on a network, what to write for TLS instead.
    pub(crate) tls_form: Option<&'static str>,
}

/// The decoded names and values that a store honours, in the order in which they were written.
#[derive(Default)]
pub(crate) struct Parameters(pub(crate) Vec<(String, String)>);

impl Parameters {
    pub(crate) fn from_query(
        query: &str,
        rules: impl Fn(&str) -> Option<Rule>,
    ) -> Result<Self, Failure> {
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((decode(name)?, decode(value)?))
        });
        Self::new(&pairs.collect::<Result<Vec<_>, Failure>>()?, rules)
    }

    pub(crate) fn new(
        pairs: &[(String, String)],
        rules: impl Fn(&str) -> Option<Rule>,
    ) -> Result<Self, Failure> {
        let mut honoured = Vec::new();
        for (index, (written, value)) in pairs.iter().enumerate() {
            let name = if let Some(Rule::Alias(name)) = rules(written) { name } else { written };
            let why = match rules(name) {
                Some(Rule::OneOf(values)) if !values.contains(&value.as_str()) => {
                    format!("must be {}, or be removed", values.join(" or "))
                }
                Some(Rule::Unsupported(advice)) if !matches!(&**value, "" | "false" | "False") => {
                    format!("is not supported; {advice}")
                }
                Some(_) => {
                    honoured.push((name.to_owned(), value.clone()));
                    continue;
                }
                None if !only_tunes(name) => "is unknown; correct it or remove it".to_owned(),
                None if value.contains('=') => {
                    "runs on into another; put & between them".to_owned()
                }
                None => continue,
            };
            return Err(Failure::bad_url(if rules(name).is_some() || is_printable(pairs, index) {
                format!("the parameter `{written}` {why}")
            } else {
                format!(
                    "parameter {} {why}. It is not shown because it may be part of a password; \
                     percent-encode a password in a URL, or write password='…' in NAME=VALUE pairs",
                    index + 1,
                )
            }));
        }
        Ok(Self(honoured))
    }

    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(its, _)| its == name).map(|(_, value)| value.as_str())
    }

    /// Returns the last value. As in libpq, an empty value counts as missing.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    /// Returns the value of a parameter that selects the counter or protects it.
    pub(crate) fn only(&self, name: &str) -> Result<Option<&str>, Failure> {
        let first = self.all(name).next();
        if self.all(name).any(|other| Some(other) != first) {
            return Err(Failure::bad_url(format_args!("it has two values for `{name}`; give one")));
        }
        Ok(first)
    }

    pub(crate) fn options(&self) -> Result<Options, Failure> {
        let flag = |name| self.only(name).map(|value| value.map(|value| value == "true"));
        let assume_safe = flag("assume_safe")? == Some(true);
        Ok(Options { hybrid: flag("hybrid")?, assume_safe, tls_form: None })
    }
}

fn only_tunes(name: &str) -> bool {
    let name = name.replace(['_', '-'], "").to_ascii_lowercase();
    let matches = |pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    is_name(&name) && TUNING.iter().flat_map(|names| names.split(' ')).any(matches)
}

/// Returns false if the name at `index` may be the tail of `password=a&b=c`, or the middle of
/// `user:a?b=c@host`.
fn is_printable(pairs: &[(String, String)], index: usize) -> bool {
    let (name, _) = &pairs[index];
    let before: String = pairs[..index].iter().flat_map(|(name, value)| [&**name, value]).collect();
    let text = (before + name).to_ascii_lowercase().replace("password", "pass");
    let follows = |word| text.split_once(word).is_some_and(|(_, rest)| !rest.is_empty());
    is_name(name)
        && !["pass", "pwd", "secret", "token"].into_iter().any(follows)
        && !pairs[index..].iter().any(|(name, value)| name.contains('@') || value.contains('@'))
}
