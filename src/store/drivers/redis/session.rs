//! Runs an operation on the server that holds its key, and follows a Cluster's redirects.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, FromRedisValue, RedisError, Value};

use super::cluster::{self, Redirect};
use super::connection::Connection;
use super::reply::{decode, is_error_with};
use super::routes::{Directory, Primary, Router};
use super::url::{Config, Topology};
use super::verify;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::net::Address;
use crate::store::verdict::Permit;

/// A slot that is migrating during a failover needs three redirects. More are a loop, which is
/// normal while the nodes disagree, so it is a transient failure.
const MAX_REDIRECTS: usize = 5;

/// One server in the URL.
pub(super) enum Listed {
    /// It holds the data itself.
    Single(Arc<Primary>),
    /// It is a Sentinel or a Cluster node, which names the primary.
    Discovering(Arc<Router>),
}

/// One attempt, on the connection to one primary.
pub(super) struct Session<'a> {
    pub(super) at: &'a Attempt,
    pub(super) primary: Arc<Primary>,
    pub(super) connection: Arc<Connection>,
    /// Whether `ASKING` precedes each command, as it must after an `ASK` redirect.
    is_asking: bool,
}

impl Listed {
    pub(super) fn new(address: Address, config: &Config, directory: &Arc<Directory>) -> Self {
        let config = Arc::new(config.clone());
        match config.topology {
            Topology::Single => Self::Single(directory.primary(address, &config)),
            _ => Self::Discovering(Arc::new(Router::new(address, config, directory.clone()))),
        }
    }

    /// Runs `operation`, and runs it again on another server after each redirect.
    pub(super) async fn run<'a, R, F>(
        &self,
        at: &'a Attempt,
        operation: impl Fn(Session<'a>) -> F,
    ) -> Result<R, Failure>
    where
        F: Future<Output = Result<R, Failure>>,
    {
        match self {
            Self::Single(primary) => run_on(primary, at, false, &operation).await,
            Self::Discovering(router) => Box::pin(run_routed(router, at, &operation)).await,
        }
    }
}

async fn run_routed<'a, R, F>(
    router: &Arc<Router>,
    at: &'a Attempt,
    operation: &impl Fn(Session<'a>) -> F,
) -> Result<R, Failure>
where
    F: Future<Output = Result<R, Failure>>,
{
    let slot = cluster::slot(&at.name);
    let (mut primary, mut is_asking) = (router.find(at, slot).await?, false);
    for _ in 0..=MAX_REDIRECTS {
        let link = &primary.link;
        let mut failure =
            match at.at_other(&link.address, run_on(&primary, at, is_asking, operation)).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
        let is_cluster = matches!(link.config.topology, Topology::Cluster);
        let error = failure.source::<RedisError>().filter(|_| is_cluster);
        if let Some(redirect) = error.and_then(|it| Redirect::parse(it, &link.address)) {
            let Redirect { address, is_permanent } = redirect?;
            primary = router.redirect(slot, address, is_permanent);
            is_asking = !is_permanent;
            continue;
        }
        if error.is_some_and(|it| it.code() == Some("CLUSTERDOWN")) {
            failure = failure.saying("the cluster is down");
            failure.fault = Fault::Unavailable;
        }
        return Err(link.explain(failure));
    }
    router.last_known(slot).inspect(|it| it.link.is_suspect.store(true, Relaxed));
    let what = format!("the nodes redirected slot {slot} more than {MAX_REDIRECTS} times");
    Err(Failure::new(Fault::Unavailable, what))
}

async fn run_on<'a, R, F>(
    primary: &Arc<Primary>,
    at: &'a Attempt,
    is_asking: bool,
    operation: &impl Fn(Session<'a>) -> F,
) -> Result<R, Failure>
where
    F: Future<Output = Result<R, Failure>>,
{
    let lease = primary.link.lease(at).await?;
    let session =
        Session { at, primary: primary.clone(), connection: lease.connection(), is_asking };
    lease.end(operation(session).await)
}

impl Session<'_> {
    pub(super) fn config(&self) -> &Config {
        &self.primary.link.config
    }

    /// Sends a command without the fence. `what` describes the failure if the server refuses it.
    pub(super) async fn query<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        self.decode(self.connection.send_to_slot(command, self.is_asking).await?, what).await
    }

    /// Sends a write with the fence, if there is one. An error from the server is returned as a
    /// `Value`.
    pub(super) async fn write(&self, command: &Cmd) -> Result<Value, Failure> {
        let Self { at, primary, connection, is_asking } = self;
        match primary.link.fence_minimum(at) {
            None => connection.send_to_slot(command, *is_asking).await,
            Some(minimum) => {
                Box::pin(primary.fence.write(at, connection, (command, *is_asking), minimum)).await
            }
        }
    }

    /// Returns the permit for this connection's server.
    pub(super) fn permit(&self) -> impl Future<Output = Result<Permit, Failure>> {
        let test = |at| verify::verdict(at, self.primary.link.clone(), self.connection.clone());
        self.connection.verifier.permit(self.at, test)
    }

    /// `what` describes the failure if the reply is an error.
    pub(super) async fn decode<R: FromRedisValue>(
        &self,
        reply: Value,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        // A Sentinel knows none of the commands for data.
        let is_unknown = is_error_with(&reply, "unknown command");
        match decode(reply, what) {
            Err(failure) if is_unknown => {
                let mode = self.config().topology.data_mode();
                Err(Box::pin(self.connection.explain(failure, mode)).await)
            }
            result => result,
        }
    }
}
