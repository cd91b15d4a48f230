//! The TLS settings of a connection string.

use tokio_postgres::config::SslMode;

use crate::store::failure::Failure;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::Parameters;

/// As in libpq, this overrides any certificate files. asyncpg calls the parameter `ssl`.
pub(super) fn is_disabled(parameters: &Parameters) -> bool {
    parameters.get("sslmode").or(parameters.get("ssl")) == Some("disable")
}

pub(super) fn mode(parameters: &Parameters) -> Result<SslMode, Failure> {
    let is_set = |name| parameters.get(name).is_some();
    let is_implied = ["sslrootcert", "sslcert", "sslkey", "sslaccept"].into_iter().any(is_set)
        || parameters.all("ssl").any(|value| !matches!(value, "false" | "allow" | "prefer"))
        || parameters.get("requiressl") == Some("1")
        || parameters.get("channel_binding") == Some("require")
        || parameters.get("sslnegotiation") == Some("direct");
    match parameters.get("sslmode") {
        _ if is_disabled(parameters) => Ok(SslMode::Disable),
        None | Some("allow" | "prefer") if !is_implied => {
            Ok(Tls::require().map_or(SslMode::Disable, |()| SslMode::Prefer))
        }
        _ => Tls::require().map(|()| SslMode::Require),
    }
}

/// Reads the files that the parameters name.
pub(super) fn settings(parameters: &Parameters) -> Result<Tls, Failure> {
    let read = |name: &str, path: &str| {
        let what = || format!("cannot read the file that {name} names");
        std::fs::read(path).map_err(|error| Failure::config(what()).because(error))
    };
    let mut tls = match parameters.get("sslrootcert") {
        None | Some("system") => Tls::default(),
        Some(path) => Tls::default().with_roots(&read("sslrootcert", path)?)?,
    };
    if parameters.get("sslsni") == Some("0") {
        tls = tls.without_sni();
    }
    match (parameters.get("sslcert"), parameters.get("sslkey")) {
        (None, None) => Ok(tls),
        (Some(cert), Some(key)) => {
            tls.with_identity(&read("sslcert", cert)?, &read("sslkey", key)?)
        }
        _ => Err(Failure::bad_url("give sslcert and sslkey together, and a root in sslrootcert")),
    }
}
