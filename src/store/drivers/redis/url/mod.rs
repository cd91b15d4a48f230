//! Parses a Redis URL. The parser of the `redis` crate ignores the parts that it does not know, and
//! has no form for Sentinel or Cluster.

mod form;

use std::sync::Arc;

use self::form::Form;
pub(super) use self::form::{CLUSTER_FORM, SENTINEL_FORM, SINGLE_FORM};
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::remote::net::tls::Tls;
use crate::store::remote::url::{self, Options, Parameters, SEPARATORS, Url, decode};

/// The settings in a URL, other than a server's address.
#[derive(Clone)]
pub(crate) struct Config {
    /// For the servers that hold data.
    pub(super) login: Login,
    pub(super) is_tls: bool,
    pub(super) wait_for_replicas: Option<u32>,
    pub(super) options: Options,
    pub(super) topology: Topology,
    /// Every server in the URL.
    pub(super) listed: Arc<[Address]>,
}

/// What a new connection sends before its first request.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) database: i64,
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
}

pub(super) fn parse(text: &str) -> Result<Vec<(Address, Config)>, Failure> {
    let [text] = url::list(url::unquote(text)?)[..] else { return Err(form::several_servers()) };
    // Other clients also accept a socket's URL with a single slash.
    let text = text.replacen("unix:/", "unix:///", usize::from(!text.contains("://")));
    let url = Url::parse(&text, &format!("it must be {SINGLE_FORM}"))?;
    let (form, is_tls) = Form::of(&url)?;
    let (listed, path) = form.servers(&url)?;
    // As in the `redis` crate, a + in the query of a socket's URL is a space.
    let query = url.query.replace('+', if form == Form::Socket { " " } else { "+" });
    let parameters = Parameters::from_query(&query, |name| form.rule(name, is_tls))?;

    let (topology, database) = match form {
        Form::Single => (Topology::Single, path),
        Form::Socket => (Topology::Single, parameters.only("db")?.unwrap_or_default()),
        Form::Cluster if matches!(path, "" | "0") => (Topology::Cluster, path),
        Form::Cluster => return Err(form.refuse("a Cluster has only database 0")),
        Form::Sentinel => {
            let (name, database) = path.split_once('/').unwrap_or((path, ""));
            (Topology::Sentinel(service(name, &parameters)?), database)
        }
    };
    let number = |text: &str| if text.is_empty() { Some(0) } else { text.parse::<u32>().ok() };
    let database = number(database).ok_or_else(|| form.refuse("its database is not a number"))?;
    // Some clients prefer the parameter and others ignore it, so the counter could be in either.
    if parameters.only("db")?.is_some_and(|db| !db.is_empty() && number(db) != Some(database)) {
        return Err(form.refuse(
            "`db` differs from the path; name the database that holds the counter in the path only",
        ));
    }
    let replicas = parameters.only("wait_for_replicas")?.map(str::parse).transpose();
    let replicas =
        replicas.map_err(|_| Failure::bad_url("`wait_for_replicas` must be a whole number"))?;
    let tls_form = (!is_tls && form != Form::Socket).then_some("rediss in place of redis");
    let config = Config {
        login: login(&url, &parameters, database)?,
        is_tls,
        wait_for_replicas: replicas,
        options: Options { tls_form, ..parameters.options()? },
        topology,
        listed: listed.into(),
    };
    if is_tls {
        Tls::require()?;
    }
    Ok(config.listed.iter().map(|address| (address.clone(), config.clone())).collect())
}

fn service(name: &str, parameters: &Parameters) -> Result<Service, Failure> {
    // Errors show the name, so it must not contain a misplaced password.
    let is_mangled = name.contains(SEPARATORS) || name.contains(['=', '@']);
    let name = decode(name)?;
    if name.is_empty() || is_mangled || url::holds_secret(&name) {
        return Err(Form::Sentinel.refuse("it needs the name of a service"));
    }
    let [user, password] =
        ["sentinel_username", "sentinel_password"].map(|it| parameters.get(it).map(str::to_owned));
    if user.is_some() && password.is_none() {
        return Err(Failure::bad_url("it has a `sentinel_username` but no `sentinel_password`"));
    }
    Ok(Service { name, login: Login { user, password, database: 0 } })
}

fn login(url: &Url<'_>, parameters: &Parameters, database: u32) -> Result<Login, Failure> {
    let parameter = |name| parameters.get(name).map(str::to_owned);
    let mut user = url.user.map(decode).transpose()?.or(parameter("user"));
    let password = url.password.map(decode).transpose()?.or(parameter("pass"));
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
    if password.is_some() && matches!(parameters.get("protocol"), Some("3" | "resp3")) {
        user.get_or_insert_with(|| "default".to_owned());
    }
    Ok(Login { user, password, database: database.into() })
}
