//! Asks the Sentinels for the primary and its replicas.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Value, cmd};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::link::{self, dial, dial_any};
use super::reply::{announced, decode, is_error_with};
use super::role::{Mode, Role};
use super::url::{Config, SENTINEL_FORM, SINGLE_FORM, Service, Topology};
use crate::store::error::ErrorKind;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::{Address, Stream};
use crate::store::single_flight::SingleFlight;

/// How long a replica has to answer, or the other Sentinels after the first.
const GRACE: Duration = Duration::from_millis(200);
/// Bounds the connections that the Sentinels' replies can cause.
const MAX_FOLLOWERS: usize = 64;

/// Asks one Sentinel for the primary, on a new connection.
pub(super) async fn ask(
    at: &Attempt,
    config: &Config,
    sentinel: &Address,
    service: &Service,
) -> Result<Address, Failure> {
    primary(&log_in(dial(at, config, sentinel).await?, service).await?, sentinel, service).await
}

/// What one Sentinel knows about a service.
pub(super) struct Report {
    /// The address of the primary.
    pub(super) primary: String,
    /// Whether it has chosen a replica to replace that primary.
    pub(super) is_failing_over: bool,
    pub(super) live: u32,
    /// The replicas that it marks as down, unless it can show that it reaches the other Sentinels.
    pub(super) doubted: u32,
    /// The live replicas that it has seen following a primary, unlike an old primary that is about to
    /// be demoted.
    pub(super) followers: Vec<Address>,
}

/// A connection to each listed Sentinel, for the frequent questions about replicas.
#[derive(Default)]
pub(super) struct Sentinels(OnceLock<Vec<SingleFlight<Arc<Connection>>>>);

impl Sentinels {
    /// Returns the reports that arrive within `limit`. There is at least one.
    pub(super) async fn ask_all(
        self: &Arc<Self>,
        at: &Arc<Attempt>,
        config: &Arc<Config>,
        limit: Duration,
    ) -> Result<Vec<Report>, Failure> {
        let ask = |index| self.clone().ask_one(at.clone(), config.clone(), index);
        let mut questions: JoinSet<_> = (0..config.listed.len()).map(ask).collect();
        let (mut reports, mut failure) = (Vec::new(), None::<Failure>);
        let mut deadline = Instant::now() + limit.min(Duration::from_secs(3600));
        while let Ok(Some(answer)) = timeout_at(deadline, questions.join_next()).await {
            match answer {
                Ok(Ok(report)) => {
                    reports.push(report);
                    deadline = deadline.min(Instant::now() + GRACE);
                }
                Ok(Err(new)) => failure = failure.filter(|it| !it.is_transient()).or(Some(new)),
                Err(_) => {}
            }
        }
        let silence = || Failure::timeout("reply from a Sentinel", limit);
        if reports.is_empty() { Err(failure.unwrap_or_else(silence)) } else { Ok(reports) }
    }

    async fn ask_one(
        self: Arc<Self>,
        at: Arc<Attempt>,
        config: Arc<Config>,
        index: usize,
    ) -> Result<Report, Failure> {
        let all = self.0.get_or_init(|| config.listed.iter().map(|_| Default::default()).collect());
        let (shared, address) = (&all[index], &config.listed[index]);
        let Topology::Sentinel(service) = &config.topology else {
            unreachable!("only they have Sentinels")
        };
        let open = |at| {
            let (config, address, service) = (config.clone(), address.clone(), service.clone());
            async move { log_in(dial_any(&at, &config, &address).await?, &service).await.map(Arc::new) }
        };
        let ask = async || {
            let is_reused = shared.get().is_some();
            let connection = shared.get_or_create(&at, |_| true, open).await?;
            // The connection is kept only if it answers in time.
            shared.discard_if(|_| true);
            let report = report(&connection, address, service).await;
            report.inspect(|_| shared.set(connection)).map_err(|it| it.on_connection(is_reused))
        };
        let report = match ask().await {
            Err(failure) if failure.fault == Fault::Stale => ask().await,
            report => report,
        };
        report.map_err(|failure| failure.about(format_args!("Sentinel {address}")))
    }
}

/// Asks the followers in `reports` themselves whether one of them has been promoted. Only the Sentinel
/// that promoted it knows that yet, and it may be slow or not be listed.
pub(super) async fn is_any_promoted(
    at: &Arc<Attempt>,
    config: &Arc<Config>,
    reports: &[&Report],
) -> bool {
    let followers = reports.iter().flat_map(|report| &report.followers);
    let followers: HashMap<_, _> = followers.map(|it| (it.to_string(), it.clone())).collect();
    let ask = |address| {
        let (at, config) = (at.clone(), config.clone());
        async move { link::log_in(&at, &config, dial_any(&at, &config, &address)).await?.role().await }
    };
    let mut roles: JoinSet<_> = followers.into_values().take(MAX_FOLLOWERS).map(ask).collect();
    let deadline = Instant::now() + GRACE;
    while let Ok(Some(role)) = timeout_at(deadline, roles.join_next()).await {
        if matches!(role, Ok(Ok(Role { mode: Some(_), is_replica: false }))) {
            return true;
        }
    }
    false
}

async fn log_in(stream: Stream, service: &Service) -> Result<Connection, Failure> {
    Connection::open(stream, &service.login, Mode::Sentinel).await.map_err(name_login)
}

async fn primary(
    connection: &Connection,
    sentinel: &Address,
    service: &Service,
) -> Result<Address, Failure> {
    let reply =
        connection.send(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&service.name)).await?;
    // A data server reports an unknown command even before a login, unlike its mode.
    if is_error_with(&reply, "unknown command") {
        let failure = Failure::config(format!(
            "the server is not a Sentinel; list the Sentinels in {SENTINEL_FORM}, or use \
             {SINGLE_FORM} for one server"
        ));
        return Err(connection.explain(failure, Mode::Sentinel).await);
    }
    let primary: Option<(String, u16)> =
        decode(reply, || "cannot ask for the primary".to_owned()).map_err(name_login)?;
    let (host, port) = primary.ok_or_else(|| {
        Failure::config(format!(
            "the Sentinel knows no service named {:?}; use a name from SENTINEL MASTERS in \
             {SENTINEL_FORM}",
            service.name,
        ))
    })?;
    announced(&host, port, sentinel)
}

async fn report(
    connection: &Connection,
    sentinel: &Address,
    service: &Service,
) -> Result<Report, Failure> {
    // The primary is read second, so a failover that ends between the two replies shows in it.
    let reply = connection.send(cmd("SENTINEL").arg("REPLICAS").arg(&service.name)).await?;
    let primary = primary(connection, sentinel, service).await?.to_string();
    let what = || {
        "cannot run SENTINEL REPLICAS, which the fence needs; allow it for the Sentinels' user, or \
         accept that a failover can repeat values with `?wait_for_replicas=0`"
            .to_owned()
    };
    let replicas: Vec<HashMap<String, String>> = decode(reply, what)?;
    let mut report =
        Report { primary, is_failing_over: false, live: 0, doubted: 0, followers: Vec::new() };
    for replica in replicas {
        let field = |name| replica.get(name).map(String::as_str).unwrap_or_default();
        let has_flag = |flag| field("flags").split(',').any(|it| it == flag);
        *if has_flag("s_down") { &mut report.doubted } else { &mut report.live } += 1;
        // The flag stays until the failover ends, which is after the replica is named the primary.
        let address = announced(field("ip"), field("port").parse().unwrap_or(0), sentinel);
        let is_named = address.as_ref().is_ok_and(|it| it.to_string() == report.primary);
        report.is_failing_over |= has_flag("promoted") && !is_named;
        let is_follower = !is_named && !has_flag("s_down") && field("master-port") != "0";
        report.followers.extend(address.ok().filter(|_| is_follower));
    }
    if report.doubted > 0 {
        let quorum = connection.send(cmd("SENTINEL").arg("CKQUORUM").arg(&service.name)).await?;
        report.doubted = if matches!(quorum, Value::ServerError(_)) { report.doubted } else { 0 };
    }
    Ok(report)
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
