use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};

use crate::store::error::Failure;
use crate::store::net::Address;
use crate::store::net::tls::Tls;
use crate::store::url::{Url, decode, list};

const FORM: &str =
    "it must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS";

/// What a URL says beyond the address.
#[derive(Clone)]
pub(super) struct Config {
    pub(super) login: RedisConnectionInfo,
    pub(super) is_tls: bool,
}

pub(super) fn parse(text: &str) -> Result<(Address, Config), Failure> {
    let several = || Failure::bad_url("it must name one server: a replica can repeat values");
    let [text] = list(text)[..] else { return Err(several()) };
    // The client also reads a socket's URL with a single slash.
    let text = text.replacen("unix:/", "unix:///", usize::from(!text.contains("://")));
    let url = Url::parse(&text, FORM)?;
    let is_tls = matches!(&*url.scheme, "rediss" | "valkeys");
    let is_unix = url.scheme.ends_with("unix");
    if !is_unix {
        if url.location.contains(',') {
            return Err(several());
        }
        refuse_unused(&url, is_tls)?;
    }

    // The client never makes the connection, so it need not know of TLS.
    let scheme = if is_tls { "redis" } else { &url.scheme };
    let info = format!("{scheme}://{}?{}", url.location, url.query).into_connection_info();
    let info = info.map_err(|error| Failure::bad_url(FORM).because(error))?;
    let mut login = info.redis_settings().clone();
    if let Some(user) = url.user {
        login = login.set_username(decode(user)?);
    }
    if let Some(password) = url.password {
        login = login.set_password(decode(password)?);
    }
    if login.password().is_none() && login.username().is_some_and(|user| user != "default") {
        return Err(Failure::bad_url("it has a user but no password; write [USER]:PASSWORD@HOST"));
    }
    if is_tls {
        Tls::require()?;
    }
    let address = match info.addr() {
        ConnectionAddr::Tcp(host, port) => Address::tcp(host, *port)?,
        #[cfg(unix)]
        ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
        _ => return Err(Failure::bad_url(FORM)),
    };
    Ok((address, Config { login, is_tls }))
}

/// Other clients take credentials and TLS settings in places where this one would ignore them.
fn refuse_unused(url: &Url<'_>, is_tls: bool) -> Result<(), Failure> {
    if url.location.ends_with("#insecure") || url.query.ends_with("#insecure") {
        return Err(Failure::bad_url("#insecure is not supported; trust the server with `Tls`"));
    }
    for (name, value) in url.parameters() {
        let is_login = matches!(name, "user" | "username" | "pass" | "password");
        let asks_for_tls = matches!(name, "ssl" | "tls") && !value.eq_ignore_ascii_case("false");
        if is_login || asks_for_tls && !is_tls {
            return Err(Failure::bad_url(format_args!("`{name}` would be ignored; {FORM}")));
        }
    }
    Ok(())
}
