//! Parses a Redis URL. The `redis` crate does most of the work, but ignores the parts it does not
//! know.

mod discovered;
mod unread;

use std::sync::Arc;

use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use super::connection::Login;
use super::role::Mode;
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{Url, decode, is_mangled_path, list, scheme};

const FORM: &str =
    "it must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS";
const SOCKET_FORM: &str = "it must be unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]";

const FENCE_FORM: &str = "write the fence as ?wait_for_replicas=N, where N is a whole number";
pub(super) const SINGLE_FORM: &str = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]";
pub(super) const SENTINEL_FORM: &str =
    "redis+sentinel://[[USER]:PASSWORD@]HOST[:26379][,HOST…]/SERVICE[/DATABASE]";
pub(super) const CLUSTER_FORM: &str = "redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST…]";

/// The settings in a URL, other than a server's address.
#[derive(Clone)]
pub(crate) struct Config {
    /// For the servers that hold data.
    pub(super) login: Login,
    pub(super) is_tls: bool,
    pub(super) wait_for_replicas: Option<u32>,
    pub(super) topology: Topology,
    /// Every server in the URL.
    pub(super) listed: Arc<[Address]>,
}

/// What the servers in a URL are.
#[derive(Clone)]
pub(super) enum Topology {
    Single,
    Sentinel(Service),
    Cluster,
}

/// A primary and its replicas, as the Sentinels know them.
#[derive(Clone)]
pub(super) struct Service {
    pub(super) name: String,
    /// For the Sentinels.
    pub(super) login: Login,
}

impl Topology {
    /// Returns whether the servers in the URL are asked where the counter is.
    pub(super) fn is_discovered(&self) -> bool {
        !matches!(self, Self::Single)
    }

    /// Returns the mode of the servers that hold data.
    pub(super) fn data_mode(&self) -> Mode {
        if matches!(self, Self::Cluster) { Mode::Cluster } else { Mode::Standalone }
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<(Address, Config)>, Failure> {
    let config = match scheme(text).map(str::to_ascii_lowercase).as_deref() {
        Some("redis+sentinel" | "rediss+sentinel") => discovered::sentinel(text)?,
        Some("redis+cluster" | "rediss+cluster") => discovered::cluster(text)?,
        _ => single(text)?,
    };
    if config.is_tls {
        Tls::require()?;
    }
    Ok(config.listed.iter().map(|address| (address.clone(), config.clone())).collect())
}

fn single(text: &str) -> Result<Config, Failure> {
    let several = || {
        Failure::bad_url(format_args!(
            "it must name one server, because a replica can repeat values; for several, use \
             {SENTINEL_FORM} or {CLUSTER_FORM}"
        ))
    };
    let [text] = list(text)[..] else { return Err(several()) };
    // The `redis` crate also accepts a socket's URL with a single slash.
    let text = text.replacen("unix:/", "unix:///", usize::from(!text.contains("://")));
    let url = Url::parse(&text, FORM)?;
    let is_tls = matches!(&*url.scheme, "rediss" | "valkeys");
    let is_unix = url.scheme.ends_with("unix");
    let form = if is_unix { SOCKET_FORM } else { FORM };
    if !is_unix {
        if url.location.contains(',') {
            return Err(several());
        }
        unread::refuse_security_settings(&url, is_tls)?;
    } else if url.location.contains(':') && url.query.contains("@/") {
        // In `unix:/user:a?b@/path`, the path would be the start of a password.
        return Err(Failure::bad_url(form));
    }

    // The `redis` crate does not open the connection, so it does not need to know about TLS.
    let plain_scheme = if is_tls { "redis" } else { &url.scheme };
    let info = format!("{plain_scheme}://{}?{}", url.location, url.query).into_connection_info();
    let info = info.map_err(|error| match error.detail() {
        None => Failure::bad_url(form).because(error),
        // This is the only error that quotes the URL.
        Some(_) => Failure::bad_url("`protocol` must be 2 or 3"),
    })?;
    let address = match info.addr() {
        ConnectionAddr::Tcp(host, port) => Address::tcp(host, *port)?,
        #[cfg(unix)]
        ConnectionAddr::Unix(path) if !is_mangled_path(&path.to_string_lossy()) => {
            Address::Unix(path.clone())
        }
        _ => return Err(Failure::bad_url(form)),
    };
    unread::refuse_other_counters(&url, &info, form)?;
    let login = login(&url, info.redis_settings())?;
    let (query, _fragment) = url.query.split_once('#').unwrap_or((url.query, ""));
    let wait_for_replicas = wait_for_replicas(&Url { query, ..url })?;
    if wait_for_replicas.is_none() && unread::mentions_fence(url.query) {
        return Err(Failure::bad_url(FENCE_FORM));
    }
    let listed = Arc::new([address]);
    Ok(Config { login, is_tls, wait_for_replicas, topology: Topology::Single, listed })
}

fn wait_for_replicas(url: &Url<'_>) -> Result<Option<u32>, Failure> {
    let number = |text: &str| text.parse().map_err(|_| Failure::bad_url(FENCE_FORM));
    parameter(url, "wait_for_replicas")?.map(number).transpose()
}

/// Returns the value of a parameter, still percent-encoded.
fn parameter<'a>(url: &Url<'a>, name: &str) -> Result<Option<&'a str>, Failure> {
    let mut values = url.parameters().filter(|it| it.0 == name).map(|(_, value)| value);
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(Failure::bad_url(format_args!("it has two different values for `{name}`")));
    }
    Ok(first)
}

/// `parsed` is what the `redis` crate found in the rest of the URL.
fn login(url: &Url<'_>, parsed: &RedisConnectionInfo) -> Result<Login, Failure> {
    let mut user = url.user.map(decode).transpose()?.or(parsed.username().map(str::to_owned));
    let password = url.password.map(decode).transpose()?.or(parsed.password().map(str::to_owned));
    // Without the colon, some clients take the word for a password.
    let has_user = user.as_ref().is_some_and(|user| user != "default");
    if has_user && password.is_none() && !url.has_colon {
        return Err(Failure::bad_url(
            "it has a user but no password; write [USER]:PASSWORD@HOST, or USER:@HOST for \
             `password_with`",
        ));
    }
    // The store always speaks RESP2. A RESP3 login names the default user, and then even a server
    // that has no password accepts one, so such a URL must do the same.
    if password.is_some() && parsed.protocol() != ProtocolVersion::RESP2 {
        user.get_or_insert_with(|| "default".to_owned());
    }
    Ok(Login { user, password, database: parsed.db() })
}
