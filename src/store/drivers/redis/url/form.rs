//! The four forms of a Redis URL, and the servers and parameters that each one takes.

use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::url::{self, Rule, Url};

pub(crate) const SINGLE_FORM: &str = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]";
pub(crate) const SENTINEL_FORM: &str =
    "redis+sentinel://[[USER]:PASSWORD@]HOST[:26379][,HOST…]/SERVICE[/DATABASE]";
pub(crate) const CLUSTER_FORM: &str = "redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST…]";
const SOCKET_FORM: &str = "unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Single,
    Socket,
    Sentinel,
    Cluster,
}

impl Form {
    /// Also returns whether the scheme asks for TLS.
    pub(super) fn of(url: &Url<'_>) -> Result<(Self, bool), Failure> {
        let unknown = |form: Self| Err(form.refuse("its scheme is unknown"));
        let form = match &*url.scheme {
            "redis" | "rediss" | "valkey" | "valkeys" => Self::Single,
            "unix" | "redis+unix" | "valkey+unix" => Self::Socket,
            "redis+sentinel" | "rediss+sentinel" => Self::Sentinel,
            "redis+cluster" | "rediss+cluster" => Self::Cluster,
            other if other.contains("sentinel") => return unknown(Self::Sentinel),
            other if other.contains("cluster") => return unknown(Self::Cluster),
            _ => return unknown(Self::Single),
        };
        Ok((form, url.scheme.starts_with("rediss") || url.scheme == "valkeys"))
    }

    /// Returns the servers, and the path that follows them.
    pub(super) fn servers<'a>(self, url: &Url<'a>) -> Result<(Vec<Address>, &'a str), Failure> {
        // Other clients read a database, a service or `insecure` there.
        if url.location.contains('#') || url.query.contains('#') && self != Self::Sentinel {
            return Err(self.refuse("remove what follows its #, or write a # in a value as %23"));
        }
        if self == Self::Socket {
            let path = url::decode(url::strip_prefix(url.location, "localhost"))?;
            // In `unix:/user:a?b@/path`, the path would be the start of a password.
            let is_login = path.contains(':') && url.query.contains("@/");
            return match path.starts_with('/') && !is_login && !url::is_mangled_path(&path) {
                #[cfg(unix)]
                true => Ok((vec![Address::Unix(path.into())], "")),
                _ => Err(self.refuse("its path is not that of a Unix socket")),
            };
        }
        let (servers, path) = url.location.split_once('/').unwrap_or((url.location, ""));
        let servers = url::servers(servers, if self == Self::Sentinel { 26379 } else { 6379 });
        let address = |(host, port)| Address::tcp(host, port).ok();
        match servers.and_then(|all| all.into_iter().map(address).collect::<Option<Vec<_>>>()) {
            None => Err(self.refuse("a host or a port is not valid")),
            Some(all) if all.len() > 1 && self == Self::Single => Err(several_servers()),
            Some(all) => Ok((all, path.trim_start_matches('/'))),
        }
    }

    pub(super) fn rule(self, name: &str, is_tls: bool) -> Option<Rule> {
        use Rule::*;
        let is_sentinel = self == Self::Sentinel;
        Some(match name {
            "hybrid" | "assume_safe" => Rule::FLAG,
            "wait_for_replicas" | "db" => Text,
            "protocol" => OneOf(&["2", "3", "resp2", "resp3"]),
            "sentinel_username" | "sentinel_password" if is_sentinel => Text,
            // In a Sentinel URL, these could mean either login.
            "user" | "pass" if !is_sentinel => Text,
            "username" if !is_sentinel => Alias("user"),
            "password" if !is_sentinel => Alias("pass"),

            "ssl" | "tls" if is_tls => OneOf(&["true", "True", "1"]),
            "ssl" | "tls" => Unsupported("for TLS, write rediss in place of redis"),
            // The store always verifies the server.
            "ssl_cert_reqs" => OneOf(&["required", "CERT_REQUIRED"]),
            "ssl_check_hostname" => OneOf(&["true", "True"]),
            "ssl_ca_certs" | "ssl_certfile" | "ssl_keyfile" => Unsupported("use `Tls`"),
            _ => return None,
        })
    }

    pub(super) fn refuse(self, why: &str) -> Failure {
        let syntax = match self {
            Self::Single => SINGLE_FORM,
            Self::Socket => SOCKET_FORM,
            Self::Sentinel => SENTINEL_FORM,
            Self::Cluster => CLUSTER_FORM,
        };
        Failure::bad_url(format_args!("{why}; it must be {syntax}"))
    }
}

pub(super) fn several_servers() -> Failure {
    Failure::bad_url(format_args!(
        "it must name one server, because a replica can repeat values; for several, use \
         {SENTINEL_FORM} or {CLUSTER_FORM}, with the scheme written once"
    ))
}
