//! Sends a counter's commands to the server that holds its key.

use redis::{Cmd, FromRedisValue, RedisError};

use super::cluster::{self, Redirect};
use super::connection::Request;
use super::fence::Fence;
use super::key::Key;
use super::routes::Router;
use super::server::{Server, SharedConnection};
use super::url::Topology;
use crate::store::failure::{Failure, Fault};
use crate::store::remote::At;

/// A slot that is migrating during a failover needs three redirects. More are a loop, which is
/// normal while the nodes disagree, so it is a transient failure.
const MAX_REDIRECTS: usize = 5;

/// What the store keeps for each server in the URL.
#[derive(Default)]
pub(crate) struct State {
    /// Used if the server holds the data itself.
    connection: SharedConnection,
    /// Used under Sentinel and Cluster.
    pub(super) router: Router,
}

/// One attempt for one key.
pub(super) struct Client<'a> {
    pub(super) attempt: &'a At<Key>,
    pub(super) key: &'a Key,
}

impl Client<'_> {
    /// Returns `None` if neither the user nor the kind of URL chose a number.
    pub(super) fn wait_for_replicas(&self) -> Option<u32> {
        self.key.wait_for_replicas.or(self.attempt.config.wait_for_replicas)
    }

    /// Sends a command without the fence. `what` describes the failure if the server refuses it.
    pub(super) fn query<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl Fn() -> String,
    ) -> impl Future<Output = Result<R, Failure>> {
        self.send(Request { command, is_asking: false, fence: None }, what)
    }

    /// Like `query`, but with the fence, if there is one.
    pub(super) fn fenced<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl Fn() -> String,
    ) -> impl Future<Output = Result<R, Failure>> {
        let fence = Fence::new(self.wait_for_replicas().unwrap_or(0), self.attempt.timeout);
        self.send(Request { command, is_asking: false, fence }, what)
    }

    /// Makes the next request find the server again, and open a new connection to it.
    pub(super) fn disconnect(&self) {
        self.attempt.state.connection.close();
        if let Some(primary) = self.attempt.state.router.last_known(self.slot()) {
            primary.connection.close();
        }
    }

    async fn send<R: FromRedisValue>(
        &self,
        request: Request<'_>,
        what: impl Fn() -> String,
    ) -> Result<R, Failure> {
        let attempt = self.attempt;
        if attempt.config.topology.is_discovered() {
            return Box::pin(self.send_to_primary(request, what)).await;
        }
        let (address, connection) = (&attempt.address, &attempt.state.connection);
        Server { attempt, address, connection }.query(request, what).await
    }

    async fn send_to_primary<R: FromRedisValue>(
        &self,
        mut request: Request<'_>,
        what: impl Fn() -> String,
    ) -> Result<R, Failure> {
        let (attempt, directory, slot) = (self.attempt, &self.key.directory, self.slot());
        let mut primary = attempt.state.router.find(attempt, directory, slot).await?;
        for _ in 0..=MAX_REDIRECTS {
            let server = primary.start_using(attempt);
            let mut failure =
                match attempt.at_other(server.address, server.query(request, &what)).await {
                    Ok(reply) => return Ok(reply),
                    Err(failure) => failure,
                };
            let error = failure.source::<RedisError>().filter(|_| self.is_cluster());
            if let Some(redirect) = error.and_then(|it| Redirect::parse(it, server.address)) {
                let Redirect { address, is_permanent } = redirect?;
                primary = directory.primary(address);
                request.is_asking = !is_permanent;
                if is_permanent {
                    attempt.state.router.remember(slot, &primary);
                }
                continue;
            }
            if error.is_some_and(|it| it.code() == Some("CLUSTERDOWN")) {
                failure = failure.saying(what());
                failure.fault = Fault::Unavailable;
            }
            return Err(failure.about(format_args!("primary {}", server.address)));
        }
        self.disconnect();
        let what = format!("the nodes redirected slot {slot} more than {MAX_REDIRECTS} times");
        Err(Failure::new(Fault::Unavailable, what))
    }

    fn is_cluster(&self) -> bool {
        matches!(self.attempt.config.topology, Topology::Cluster)
    }

    fn slot(&self) -> u16 {
        cluster::slot(&self.key.name)
    }
}
