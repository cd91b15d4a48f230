//! Parses the URLs of etcd's servers, which may contain a login.

use crate::store::failure::Failure;
use crate::store::remote::base::{self, Base};
use crate::store::remote::net::Address;
use crate::store::remote::url::{Url, decode};

#[derive(PartialEq)]
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

type Servers = Vec<(Address, Base)>;

pub(super) fn parse(
    urls: impl IntoIterator<Item: AsRef<str>>,
) -> Result<(Servers, Option<Login>), Failure> {
    let (mut servers, mut logins) = (Vec::new(), Vec::new());
    for text in base::split(urls, "etcd+")? {
        let url = Url::parse(&text, base::FORM)?;
        let (address, base) = base::server(&url)?;
        if !base.path.is_empty() {
            return Err(Failure::bad_url("it must be http://HOST:PORT, without a path"));
        }
        servers.push((address, base));
        logins.extend(login(&url)?);
    }
    logins.dedup();
    if logins.len() > 1 {
        return Err(Failure::bad_url(
            "its servers have different logins; use the same login for all",
        ));
    }
    Ok((servers, logins.pop()))
}

fn login(url: &Url<'_>) -> Result<Option<Login>, Failure> {
    match (url.user, url.password) {
        (None, None) => Ok(None),
        // Refuse a URL such as `host:1/path?token@secret`. It would parse with `secret` as its host,
        // and error messages show the host.
        (Some(user), Some(password)) if !password.contains(['/', '?']) => {
            Ok(Some(Login { user: decode(user)?, password: decode(password)? }))
        }
        _ => Err(Failure::bad_url(
            "write a login as http://USER:PASSWORD@HOST:PORT, and percent-encode the password",
        )),
    }
}
