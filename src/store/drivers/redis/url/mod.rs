//! Reads a Redis URL. The client does most of that, but skips whatever it does not know.

mod unread;

use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use super::connection::Login;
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
    pub(super) login: Login,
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
    let login = login(&url, info.redis_settings())?;
    if is_tls {
        Tls::require()?;
    }
    Ok((address, Config { login, is_tls }))
}

/// `parsed` is what the client has read from the rest of the URL.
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
