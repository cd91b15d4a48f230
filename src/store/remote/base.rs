//! The `http://` and `https://` URLs of etcd, TimeLock and PD.

use hyper::Uri;
use hyper::header::HeaderValue;

use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{self, Options, Parameters, Rule, Url};

pub(crate) const FORM: &str = "each must start with http:// or https://, as in http://HOST:PORT";

/// The settings in a server's URL, other than its address.
#[derive(Clone)]
pub(crate) struct Base {
    pub(crate) host: HeaderValue,
    pub(crate) is_tls: bool,
    /// Empty, or with a slash at the start and none at the end.
    pub(crate) path: String,
    /// Those of this URL alone.
    pub(crate) options: Options,
}

/// Splits the lists among `urls`, and removes the `prefix` that names the store, such as `etcd+`.
pub(crate) fn split(
    urls: impl IntoIterator<Item: AsRef<str>>,
    prefix: &str,
) -> Result<Vec<String>, Failure> {
    let mut all = Vec::new();
    for urls in urls {
        let urls = url::list(url::unquote(urls.as_ref())?);
        all.extend(urls.into_iter().map(|url| url::strip_prefix(url.trim(), prefix).to_owned()));
    }
    Ok(all)
}

/// Parses the URLs of a store without a login in its URL. `login` names the setting to use instead.
pub(crate) fn nodes(
    urls: impl IntoIterator<Item: AsRef<str>>,
    prefix: &str,
    login: &str,
) -> Result<Vec<(Address, Base)>, Failure> {
    split(urls, prefix)?.iter().map(|url| node(url, login)).collect()
}

pub(crate) fn node(text: &str, login: &str) -> Result<(Address, Base), Failure> {
    let url = Url::parse(text, FORM)?;
    if url.user.or(url.password).is_some() && matches!(&*url.scheme, "http" | "https") {
        return Err(Failure::bad_url(format_args!("it cannot hold credentials; use `{login}`")));
    }
    server(&url)
}

/// Parses everything except the credentials.
pub(crate) fn server(url: &Url<'_>) -> Result<(Address, Base), Failure> {
    let (is_tls, default_port) = match &*url.scheme {
        "http" => (false, 80),
        "https" => (true, 443),
        _ => return Err(Failure::bad_url(FORM)),
    };
    if url.location.contains('#') {
        return Err(Failure::bad_url("it must have no fragment, as in http://HOST:PORT"));
    }
    let uri = format!("http://{}", url.location).parse::<Uri>().ok();
    let parts = uri.as_ref().and_then(|uri| Some((uri.authority()?, uri.path())));
    let (authority, path) =
        parts.filter(|_| !url.location.contains(',')).ok_or_else(|| Failure::bad_url(FORM))?;
    let port = match authority.port_u16() {
        Some(port) => port,
        None if authority.as_str() == authority.host() => default_port,
        // `Uri` treats an invalid port as a missing port.
        None => return Err(Failure::bad_url("its port is not valid")),
    };
    let rule = |name: &str| (name == "assume_safe").then_some(Rule::FLAG);
    let options = Parameters::from_query(url.query, rule)?.options()?;
    let options = Options { tls_form: (!is_tls).then_some("https://"), ..options };
    if is_tls {
        Tls::require()?;
    }
    let host = authority.as_str().try_into().map_err(|_| Failure::bad_url(FORM))?;
    let base = Base { host, is_tls, path: path.trim_end_matches('/').to_owned(), options };
    Ok((Address::tcp(authority.host(), port)?, base))
}
