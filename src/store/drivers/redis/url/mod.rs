//! Reads a Redis URL. The client does most of that, but skips whatever it does not know.

mod unread;

use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{Url, decode, is_mangled_path, list};

const FORM: &str =
    "it must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS";
const SOCKET_FORM: &str = "it must be unix:///PATH[?db=DATABASE&user=USER&pass=PASSWORD]";

/// What a URL says beyond the address.
#[derive(Clone)]
pub(crate) struct Config {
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

    // The client never makes the connection, so it need not know of TLS.
    let scheme = if is_tls { "redis" } else { &url.scheme };
    let info = format!("{scheme}://{}?{}", url.location, url.query).into_connection_info();
    let info = info.map_err(|error| match error.detail() {
        None => Failure::bad_url(form).because(error),
        // The one error that quotes the URL.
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
    let login = login(&url, info.redis_settings().clone())?;
    if is_tls {
        Tls::require()?;
    }
    Ok((address, Config { login, is_tls }))
}

fn login(url: &Url<'_>, mut login: RedisConnectionInfo) -> Result<RedisConnectionInfo, Failure> {
    if let Some(user) = url.user {
        login = login.set_username(decode(user)?);
    }
    if let Some(password) = url.password {
        login = login.set_password(decode(password)?);
    }
    // Without the colon, some clients take the word for a password.
    let has_user = login.username().is_some_and(|user| user != "default");
    if has_user && login.password().is_none() && !url.has_colon {
        return Err(Failure::bad_url(
            "it has a user but no password; write [USER]:PASSWORD@HOST, or USER:@HOST for \
             `password_with`",
        ));
    }
    // RESP3 gains nothing here, and a server that lacks its `HELLO` echoes it, password and all.
    // `HELLO` names the default user, with whom even a server that has no password accepts one.
    let is_nameless = login.username().is_none() && login.password().is_some();
    if is_nameless && login.protocol() != ProtocolVersion::RESP2 {
        login = login.set_username("default");
    }
    Ok(login.set_protocol(ProtocolVersion::RESP2))
}
