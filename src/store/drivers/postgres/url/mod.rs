//! Reads connection strings as libpq does. The parser of `tokio-postgres` refuses many of libpq's
//! parameters, quotes the string in its errors, and adds a host where libpq replaces one.

mod parameters;
mod syntax;
mod tls;

use std::net::IpAddr;

use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{self, Options, Parameters};

const FORM: &str = "invalid connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE";
const DEFAULT_PORT: u16 = 5432;

/// A server's settings from the connection string, apart from its address.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub(super) client: tokio_postgres::Config,
    /// The name that the certificate must have.
    pub(super) host: String,
    pub(super) tls: Tls,
    pub(super) options: Options,
    /// The same for all the servers of a store.
    pub(super) schema: Option<String>,
}

pub(super) fn parse(text: &str) -> Result<Vec<(Address, Config)>, Failure> {
    let text = url::unquote(text)?;
    let strings = if url::starts_with_pair(text) {
        let pairs = syntax::keywords(text).ok_or_else(|| Failure::bad_url(FORM))?;
        vec![Parameters::new(&pairs, parameters::rule)?]
    } else {
        url::list(text).into_iter().map(syntax::url).collect::<Result<_, _>>()?
    };
    let all = Parameters(strings.iter().flat_map(|it| it.0.clone()).collect());
    parameters::check_values(&all)?;
    let (options, schema) = (all.options()?, parameters::schema(&all)?);
    let shared = Config { options, schema, ..Config::default() };
    let servers: Result<Vec<_>, _> = strings.iter().map(|it| servers(it, &shared)).collect();
    Ok(servers?.concat())
}

fn servers(parameters: &Parameters, shared: &Config) -> Result<Vec<(Address, Config)>, Failure> {
    // libpq uses only the last value of each, and other clients try them all.
    let list = |name| -> Result<Vec<_>, Failure> {
        let list = parameters.only(name)?.filter(|list| !list.is_empty());
        Ok(list.map(|list| list.split(',').collect()).unwrap_or_default())
    };
    let (hosts, ips, ports) = (list("host")?, list("hostaddr")?, list("port")?);
    let count = hosts.len().max(ips.len());
    if count == 0 {
        let why = format!("{FORM}, or name the directory of a socket with `host`");
        return Err(Failure::bad_url(why));
    }
    let lengths_match = [hosts.len(), ips.len()].iter().all(|&len| len == 0 || len == count);
    if !lengths_match || ports.len() > 1 && ports.len() != count {
        return Err(Failure::bad_url("its lists of hosts, addresses and ports differ in length"));
    }
    let server = |index: usize| {
        let [host, ip] = [&hosts, &ips].map(|list| list.get(index).copied().unwrap_or_default());
        let port = match ports.get(index).or(ports.first()).map(|port| port.trim()) {
            None | Some("") => DEFAULT_PORT,
            Some(port) => port.parse().map_err(|_| bad_port())?,
        };
        server(parameters, Config { client: client(parameters), ..shared.clone() }, host, ip, port)
    };
    (0..count).map(server).collect()
}

fn bad_port() -> Failure {
    Failure::bad_url(format_args!("its port is not valid; {FORM}, and percent-encode the password"))
}

/// Either of `host` and `ip` may be empty.
fn server(
    parameters: &Parameters,
    mut config: Config,
    host: &str,
    ip: &str,
    port: u16,
) -> Result<(Address, Config), Failure> {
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
    config.options.tls_form = tls::is_disabled(parameters).then_some("sslmode=verify-full");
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
    if let Some(password) = parameters.all("password").last() {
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
