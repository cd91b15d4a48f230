//! libpq's parameters, and the values of each that the store supports.

use std::collections::HashMap;

use super::FORM;
use super::syntax::Pairs;
use crate::store::failure::Failure;
use crate::store::remote::url::{holds_secret, is_mangled_path, is_name};

const DEFAULT_PORT: u16 = 5432;
const SEPARATOR_ADVICE: &str = "write postgres://USER:PASSWORD@HOST/DATABASE?NAME=VALUE&NAME=VALUE, or \
                        NAME=VALUE with spaces between, and '' for an empty value";

/// The values that a parameter accepts.
enum Rule {
    Text,
    /// Text that the server repeats when it refuses a login.
    Echoed,
    /// Settings for the server, which also repeats them when it refuses a login.
    Options,
    /// A list with an entry for each server.
    Servers,
    OneOf(&'static [&'static str]),
    /// A number, which is ignored.
    Number,
    /// A word, which is ignored.
    Word,
    /// Only an empty value, because the store cannot do what it asks. Holds advice for the user.
    Unsupported(&'static str),
}

fn rule(name: &str) -> Option<Rule> {
    use Rule::*;
    Some(match name {
        "host" | "hostaddr" | "port" => Servers,
        "user" | "dbname" => Echoed,
        "options" => Options,
        "password" | "application_name" | "fallback_application_name" => Text,

        "ssl" | "sslrootcert" | "sslcert" | "sslkey" => Text,
        "sslmode" => OneOf(&["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
        "sslnegotiation" => OneOf(&["postgres", "direct"]),
        "channel_binding" => OneOf(&["disable", "prefer", "require"]),
        "sslsni" | "requiressl" => OneOf(&["0", "1"]),

        // The store already does what these values ask for.
        "gssencmode" => OneOf(&["disable", "prefer"]),
        "load_balance_hosts" => OneOf(&["disable", "random"]),
        "min_protocol_version" => OneOf(&["3.0"]),
        "replication" => OneOf(&["0", "false", "no", "off"]),
        "sslcertmode" => OneOf(&["allow"]),
        "ssl_min_protocol_version" => OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2"]),
        "ssl_max_protocol_version" => OneOf(&["TLSv1.3"]),
        "target_session_attrs" => {
            OneOf(&["any", "read-write", "primary", "prefer-standby", "read-only"])
        }
        "connect_timeout" | "tcp_user_timeout" | "sslcompression" | "gssdelegation" => Number,
        "keepalives" | "keepalives_idle" | "keepalives_interval" => Number,
        "keepalives_count" | "keepalives_retries" => Number,
        "client_encoding" | "gsslib" | "krbsrvname" | "max_protocol_version" => Word,
        // Hosted poolers put these in their URLs, for other clients.
        "pgbouncer" | "supa" => Word,

        "service" => Unsupported("write the service's settings in the URL"),
        "passfile" => Unsupported("write the password in the URL, or use `password_with`"),
        "sslpassword" => Unsupported("decrypt the key"),
        "schema" | "currentSchema" | "search_path" => Unsupported("use `Postgres::table`"),
        "require_auth"
        | "requirepeer"
        | "sslcrl"
        | "sslcrldir"
        | "sslkeylogfile"
        | "scram_client_key"
        | "scram_server_key"
        | "oauth_issuer"
        | "oauth_client_id"
        | "oauth_client_secret"
        | "oauth_scope" => Unsupported("remove it if you do not need it"),
        _ => return None,
    })
}

/// Validated parameters. As in libpq, a repeated parameter has its last value.
pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    /// `text` is the query, or the whole string if that is not a URL.
    pub(super) fn new(pairs: Pairs, text: &str) -> Result<Self, Failure> {
        let mut all = HashMap::new();
        for (name, mut value) in pairs {
            let Some(rule) = rule(&name) else { return Err(unknown(&name, text)) };
            check(&rule, &name, &value)?;
            if name == "port" {
                value = ports(&value)?.iter().map(u16::to_string).collect::<Vec<_>>().join(",");
            }
            if matches!(rule, Rule::Servers) && all.get(&name).is_some_and(|old| *old != value) {
                return Err(Failure::bad_url(format_args!(
                    "it gives two values for `{name}`; name each server once, as in \
                     postgres://USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE or host=A,B port=1,2. \
                     libpq uses the last value, but version 0.1.1 of this crate tried the values in \
                     order, so a counter that it used is on the first server that accepted writes"
                )));
            }
            all.insert(name, value);
        }
        Ok(Self(all))
    }

    /// As in libpq, an empty value counts as missing.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub(super) fn raw(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|list| list.split(',').collect()).unwrap_or_default()
    }

    /// Returns at least one port.
    pub(super) fn ports(&self) -> Result<Vec<u16>, Failure> {
        ports(self.get("port").unwrap_or_default())
    }
}

fn ports(list: &str) -> Result<Vec<u16>, Failure> {
    let port = |text: &str| if text.is_empty() { Ok(DEFAULT_PORT) } else { text.parse() };
    let ports: Result<_, _> = list.split(',').map(str::trim).map(port).collect();
    ports.map_err(|_| Failure::bad_url(format_args!("its port is not valid; {FORM}")))
}

fn check(rule: &Rule, name: &str, value: &str) -> Result<(), Failure> {
    // A setting with a dot in its name belongs to an application, and the server does not repeat it.
    let is_custom = |word: &&str| word.split('=').next().is_some_and(|name| name.contains('.'));
    let missing_separator =
        || format!("`{name}` runs on into another parameter; {SEPARATOR_ADVICE}");
    let why = match rule {
        _ if value.contains('\0') => format!("`{name}` holds a NUL character"),
        Rule::Echoed if holds_secret(value) => missing_separator(),
        Rule::Options if value.split(' ').filter(|word| !is_custom(word)).any(holds_secret) => {
            missing_separator()
        }
        Rule::Servers if is_mangled_path(value) => missing_separator(),
        Rule::Word if value.contains('=') => missing_separator(),
        Rule::Number if !value.is_empty() && value.trim().parse::<i64>().is_err() => {
            format!("`{name}` must be a number")
        }
        Rule::OneOf(values) if !values.contains(&value) => {
            format!("{name} must be {}", values.join(" or "))
        }
        Rule::Unsupported(advice) if !value.is_empty() => {
            format!("`{name}` is not supported; {advice}")
        }
        _ => return Ok(()),
    };
    Err(Failure::bad_url(why))
}

fn unknown(name: &str, text: &str) -> Failure {
    if !is_name(name) {
        return Failure::bad_url(FORM);
    }
    // It may be the tail of `password=a b=c`, or the middle of `user:a?b=c@host`.
    let follows_password = text.find("password").is_some_and(|at| text[at..].contains(name));
    if follows_password || text.contains('@') {
        return Failure::bad_url(
            "it has an unknown option, which is not shown because it may be part of the password; \
             percent-encode a password in a URL, or write password='…' in NAME=VALUE pairs",
        );
    }
    Failure::bad_url(format_args!("unknown option `{name}`; {FORM}"))
}
