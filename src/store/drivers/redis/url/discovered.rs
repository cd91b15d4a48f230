//! Parses Sentinel and Cluster URLs. Unlike `redis://`, these forms refuse every unknown part.

use std::sync::Arc;

use redis::RedisConnectionInfo;

use super::{
    CLUSTER_FORM, Config, SENTINEL_FORM, Service, Topology, login, parameter, wait_for_replicas,
};
use crate::store::drivers::redis::connection::Login;
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::url::{SEPARATORS, Url, decode, holds_secret, list};

/// What differs between the two kinds of URL.
struct Form {
    syntax: &'static str,
    default_port: u16,
    parameters: &'static [&'static str],
}

const SENTINEL: Form = Form {
    syntax: SENTINEL_FORM,
    default_port: 26379,
    parameters: &["sentinel_username", "sentinel_password", "wait_for_replicas"],
};
const CLUSTER: Form =
    Form { syntax: CLUSTER_FORM, default_port: 6379, parameters: &["wait_for_replicas"] };

pub(super) fn sentinel(text: &str) -> Result<Config, Failure> {
    let (url, path) = SENTINEL.split(text)?;
    let (name, database) = path.split_once('/').unwrap_or((path, "0"));
    // Errors show the name, so it must not contain a misplaced password.
    let is_mangled = name.contains(SEPARATORS) || name.contains(['=', '@']);
    let name = decode(name)?;
    if name.is_empty() || is_mangled || holds_secret(&name) {
        return Err(SENTINEL.refuse("it needs the name of a service"));
    }
    let database: u32 =
        database.parse().map_err(|_| SENTINEL.refuse("its database is not a number"))?;

    let [user, password] = ["sentinel_username", "sentinel_password"]
        .map(|name| parameter(&url, name)?.filter(|it| !it.is_empty()).map(decode).transpose());
    let login = Login { user: user?, password: password?, database: 0 };
    if login.user.is_some() && login.password.is_none() {
        return Err(Failure::bad_url("it has a `sentinel_username` but no `sentinel_password`"));
    }
    let mut config = SENTINEL.config(&url, Topology::Sentinel(Service { name, login }))?;
    config.login.database = database.into();
    config.wait_for_replicas.get_or_insert(1);
    Ok(config)
}

pub(super) fn cluster(text: &str) -> Result<Config, Failure> {
    match CLUSTER.split(text)? {
        (url, "" | "0") => CLUSTER.config(&url, Topology::Cluster),
        _ => Err(CLUSTER.refuse("a Cluster has only database 0")),
    }
}

impl Form {
    /// Returns the URL with only the servers as its location, and its path.
    fn split<'a>(&self, text: &'a str) -> Result<(Url<'a>, &'a str), Failure> {
        let [text] = list(text)[..] else { return Err(self.refuse("it repeats the scheme")) };
        let url = Url::parse(text, self.syntax)?;
        if url.parameters().any(|(name, _)| !self.parameters.contains(&name)) {
            // The parameter is not shown, because it may be part of a password.
            return Err(Failure::bad_url(format_args!(
                "it has an unknown parameter; it takes only `{}`, and a ? or & in a password must \
                 be percent-encoded",
                self.parameters.join("`, `"),
            )));
        }
        let (location, path) = url.location.split_once('/').unwrap_or((url.location, ""));
        Ok((Url { location, ..url }, path))
    }

    fn config(&self, url: &Url<'_>, topology: Topology) -> Result<Config, Failure> {
        let listed: Option<Arc<[_]>> = url.location.split(',').map(|it| self.address(it)).collect();
        Ok(Config {
            listed: listed.ok_or_else(|| self.refuse("a host or a port is not valid"))?,
            login: login(url, &RedisConnectionInfo::default())?,
            is_tls: url.scheme.starts_with("rediss"),
            wait_for_replicas: wait_for_replicas(url)?,
            topology,
        })
    }

    fn address(&self, text: &str) -> Option<Address> {
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (text.trim(), self.default_port),
        };
        // Without brackets, the end of an IPv6 address could be a port.
        let is_ambiguous = host.contains(':') && !host.starts_with('[');
        Address::tcp(host, port).ok().filter(|_| !is_ambiguous)
    }

    fn refuse(&self, why: &str) -> Failure {
        Failure::bad_url(format_args!("{why}; it must be {}", self.syntax))
    }
}
