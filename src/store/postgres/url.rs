//! Reads connection strings. The client does most of that, but refuses libpq's TLS parameters.

use std::collections::HashMap;
use std::fmt::Write;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

use crate::store::error::Failure;
use crate::store::net::Address;
use crate::store::net::tls::Tls;
use crate::store::url::{Url, decode, is_name, list, scheme};

const FORM: &str = "invalid connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE";
const DEFAULT_PORT: u16 = 5432;
const TLS_PARAMETERS: [&str; 5] = ["ssl", "sslmode", "sslrootcert", "sslcert", "sslkey"];
/// Hosted poolers put these in their URLs, for other clients.
const IGNORED: [&str; 2] = ["pgbouncer", "supa"];

/// What a connection string says beyond the address.
#[derive(Clone)]
pub(super) struct Config {
    pub(super) client: tokio_postgres::Config,
    /// The name that the certificate must have.
    pub(super) host: String,
    pub(super) tls: Tls,
}

type Parameters = Vec<(String, String)>;

pub(super) fn parse(text: &str) -> Result<Vec<(Address, Config)>, Failure> {
    if scheme(text).is_none() {
        return servers("", keywords(text).ok_or_else(|| Failure::bad_url(FORM))?);
    }
    let mut all = Vec::new();
    for text in list(text) {
        let url = Url::parse(text, FORM)?;
        if !matches!(&*url.scheme, "postgres" | "postgresql") {
            return Err(Failure::bad_url(FORM));
        }
        let login = [("user", url.user), ("password", url.password)];
        let login = login.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let decoded = |(name, value): (&str, &str)| Ok((name.to_owned(), decode(value)?));
        let parameters = login.chain(url.parameters()).map(decoded);
        all.extend(servers(url.location, parameters.collect::<Result<_, Failure>>()?)?);
    }
    Ok(all)
}

/// Reads `name=value name='quoted value'`, where a backslash escapes the next character.
fn keywords(text: &str) -> Option<Parameters> {
    let (mut parameters, mut rest) = (Vec::new(), text);
    while !rest.trim().is_empty() {
        let (name, tail) = rest.split_once('=')?;
        let quoted = tail.trim_start().strip_prefix('\'');
        let (mut chars, mut value) = (quoted.unwrap_or(tail.trim_start()).chars(), String::new());
        loop {
            match (chars.next(), quoted) {
                (Some('\\'), _) => value.extend(chars.next()),
                (Some('\''), Some(_)) | (None, None) => break,
                (Some(space), None) if space.is_whitespace() => break,
                (other, _) => value.push(other?),
            }
        }
        parameters.push((name.trim().to_owned(), value));
        rest = chars.as_str();
    }
    Some(parameters)
}

fn servers(location: &str, parameters: Parameters) -> Result<Vec<(Address, Config)>, Failure> {
    let (mut url, mut ssl) = (format!("postgres://{location}?"), HashMap::new());
    for (name, value) in &parameters {
        match &**name {
            // The client's error would quote the name.
            name if !is_name(name) => return Err(Failure::bad_url(FORM)),
            name if IGNORED.contains(&name) => {}
            name if TLS_PARAMETERS.contains(&name) => _ = ssl.insert(name, &**value),
            // In a URL, the client takes a list of hosts for one name.
            name => {
                for value in value.split(|c| c == ',' && name == "host") {
                    _ = write!(url, "{name}={}&", utf8_percent_encode(value, NON_ALPHANUMERIC));
                }
            }
        }
    }
    let mut client: tokio_postgres::Config = url.parse().map_err(|error| {
        Failure::bad_url("write postgres://USER:PASSWORD@HOST:PORT/DATABASE").because(error)
    })?;
    let mode = ssl_mode(&ssl, &client)?;
    let tls = if mode == SslMode::Disable { Tls::default() } else { certificates(&ssl)? };
    client.ssl_mode(mode);

    let (hosts, ips, ports) = (client.get_hosts(), client.get_hostaddrs(), client.get_ports());
    let count = hosts.len().max(ips.len());
    if count == 0 {
        return Err(Failure::bad_url(FORM));
    }
    let is_even = [hosts.len(), ips.len()].iter().all(|&len| len == 0 || len == count);
    if !is_even || ports.len() > 1 && ports.len() != count {
        return Err(Failure::bad_url("its lists of hosts, addresses and ports differ in length"));
    }
    let server = |index: usize| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        let ip = ips.get(index).map(ToString::to_string);
        let mut config = Config { client: client.clone(), host: String::new(), tls: tls.clone() };
        config.host = match hosts.get(index) {
            Some(Host::Tcp(host)) => host.trim().to_owned(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) if ip.is_none() => {
                return Ok((Address::Unix(folder.join(format!(".s.PGSQL.{port}"))), config));
            }
            _ => ip.clone().unwrap_or_default(),
        };
        Ok((Address::tcp(ip.as_ref().unwrap_or(&config.host), port)?, config))
    };
    (0..count).map(server).collect()
}

fn ssl_mode(
    ssl: &HashMap<&str, &str>,
    client: &tokio_postgres::Config,
) -> Result<SslMode, Failure> {
    let is_implied = ssl.iter().any(|(&name, &value)| name != "sslmode" && value != "false")
        || client.get_channel_binding() == ChannelBinding::Require
        || client.get_ssl_negotiation() == SslNegotiation::Direct;
    match ssl.get("sslmode").copied() {
        Some("disable") => Ok(SslMode::Disable),
        None | Some("allow" | "prefer") if !is_implied => {
            Ok(Tls::require().map_or(SslMode::Disable, |()| SslMode::Prefer))
        }
        None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
            Tls::require().map(|()| SslMode::Require)
        }
        Some(_) => Err(Failure::bad_url(
            "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
        )),
    }
}

fn certificates(ssl: &HashMap<&str, &str>) -> Result<Tls, Failure> {
    let read = |name: &str, path: &str| {
        let what = || format!("cannot read the file that {name} names");
        std::fs::read(path).map_err(|error| Failure::permanent(what()).because(error))
    };
    let tls = match ssl.get("sslrootcert").copied() {
        None | Some("system") => Tls::default(),
        Some(path) => Tls::default().with_roots(&read("sslrootcert", path)?)?,
    };
    match (ssl.get("sslcert"), ssl.get("sslkey")) {
        (None, None) => Ok(tls),
        (Some(cert), Some(key)) => {
            tls.with_identity(&read("sslcert", cert)?, &read("sslkey", key)?)
        }
        _ => Err(Failure::bad_url("sslcert and sslkey must be given together")),
    }
}
