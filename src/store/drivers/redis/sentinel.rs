//! Asks a Sentinel for the primary.

use redis::cmd;

use super::connection::Connection;
use super::link::dial;
use super::reply::{announced, decode, is_error_with};
use super::role::Mode;
use super::url::{Config, SENTINEL_FORM, SINGLE_FORM, Service};
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;

pub(super) async fn ask(
    at: &Attempt,
    config: &Config,
    sentinel: &Address,
    service: &Service,
) -> Result<Address, Failure> {
    let Some((host, port)) = primary(at, config, sentinel, service).await.map_err(name_login)?
    else {
        return Err(Failure::config(format!(
            "the Sentinel knows no service named {:?}; use a name from SENTINEL MASTERS in \
             {SENTINEL_FORM}",
            service.name,
        )));
    };
    announced(&host, port, sentinel)
}

async fn primary(
    at: &Attempt,
    config: &Config,
    sentinel: &Address,
    service: &Service,
) -> Result<Option<(String, u16)>, Failure> {
    let stream = dial(at, config, sentinel).await?;
    let connection = Connection::open(stream, &service.login, Mode::Sentinel).await?;
    let mut command = cmd("SENTINEL");
    command.arg("GET-MASTER-ADDR-BY-NAME").arg(&service.name);
    let reply = connection.send(&command).await?;
    // A data server reports an unknown command even before a login, unlike its mode.
    if is_error_with(&reply, "unknown command") {
        let failure = Failure::config(format!(
            "the server is not a Sentinel; list the Sentinels in {SENTINEL_FORM}, or use \
             {SINGLE_FORM} for one server"
        ));
        return Err(connection.explain(failure, Mode::Sentinel).await);
    }
    decode(reply, || "cannot ask for the primary".to_owned())
}

/// The usual advice would point at the login for the data servers.
fn name_login(failure: Failure) -> Failure {
    match failure.fault {
        Fault::Permanent(ErrorKind::Denied) => failure.saying(
            "cannot log in to the Sentinel; check the URL's parameters `sentinel_username` and \
             `sentinel_password`",
        ),
        _ => failure,
    }
}
