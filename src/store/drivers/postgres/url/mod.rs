//! Reads connection strings as libpq does. The parser of `tokio-postgres` refuses many of libpq's
//! parameters, quotes the string in its errors, and adds a host where libpq replaces one.

mod parameters;
mod syntax;
mod tls;

use std::net::IpAddr;

use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use self::parameters::Parameters;
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{Url, list, scheme};

const FORM: &str = "invalid connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE";

/// A server's settings from the connection string, apart from its address.
#[derive(Clone)]
pub(crate) struct Config {
    pub(super) client: tokio_postgres::Config,
    /// The name that the certificate must have.
    pub(super) host: String,
    pub(super) tls: Tls,
}

pub(super) fn parse(text: &str) -> Result<Vec<(Address, Config)>, Failure> {
    if scheme(text).is_none() {
        let pairs = syntax::keywords(text).ok_or_else(|| Failure::bad_url(FORM))?;
        return servers(&Parameters::new(pairs, text)?);
    }
    let mut all = Vec::new();
    for text in list(text) {
        let url = Url::parse(text, FORM)?;
        all.extend(servers(&Parameters::new(syntax::url(&url)?, url.query)?)?);
    }
    Ok(all)
}

fn servers(parameters: &Parameters) -> Result<Vec<(Address, Config)>, Failure> {
    let (hosts, ips) = (parameters.list("host"), parameters.list("hostaddr"));
    let (ports, count) = (parameters.ports()?, hosts.len().max(ips.len()));
    if count == 0 {
        return Err(Failure::bad_url(FORM));
    }
    let lengths_match = [hosts.len(), ips.len()].iter().all(|&len| len == 0 || len == count);
    if !lengths_match || ports.len() > 1 && ports.len() != count {
        return Err(Failure::bad_url("its lists of hosts, addresses and ports differ in length"));
    }
    let server = |index: usize| {
        let [host, ip] = [&hosts, &ips].map(|list| list.get(index).copied().unwrap_or_default());
        server(parameters, host, ip, *ports.get(index).unwrap_or(&ports[0]))
    };
    (0..count).map(server).collect()
}

/// Either of `host` and `ip` may be empty.
fn server(
    parameters: &Parameters,
    host: &str,
    ip: &str,
    port: u16,
) -> Result<(Address, Config), Failure> {
    let mut config =
        Config { client: client(parameters), host: String::new(), tls: Tls::default() };
    let is_directory = host.starts_with('/');
    #[cfg(unix)]
    if is_directory && ip.is_empty() {
        // As in libpq, a socket has no TLS, whatever the parameters say.
        config.client.ssl_mode(SslMode::Disable);
        let path = std::path::Path::new(host).join(format!(".s.PGSQL.{port}"));
        return Ok((Address::Unix(path), config));
    }
    if !ip.is_empty() && ip.parse::<IpAddr>().is_err() {
        return Err(Failure::bad_url("`hostaddr` must be an IP address"));
    }
    config.host = if is_directory || host.is_empty() { ip } else { host.trim() }.to_owned();
    let address = Address::tcp(if ip.is_empty() { host } else { ip }, port)?;
    if config.client.ssl_mode(tls::mode(parameters)?).get_ssl_mode() != SslMode::Disable {
        config.tls = tls::settings(parameters)?;
    }
    Ok((address, config))
}

fn client(parameters: &Parameters) -> tokio_postgres::Config {
    let mut client = tokio_postgres::Config::new();
    let get = |name| parameters.get(name);
    if let Some(user) = get("user") {
        client.user(user);
    }
    if let Some(password) = parameters.raw("password") {
        client.password(password);
    }
    if let Some(database) = get("dbname") {
        client.dbname(database);
    }
    if let Some(options) = get("options") {
        client.options(options);
    }
    if let Some(name) = get("application_name").or(get("fallback_application_name")) {
        client.application_name(name);
    }
    if get("sslnegotiation") == Some("direct") {
        client.ssl_negotiation(SslNegotiation::Direct);
    }
    client.channel_binding(match get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    client
}
