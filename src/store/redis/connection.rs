//! One connection for all requests. The client pairs each reply with its request, even after a
//! future was dropped.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisError};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::url::Config;
use crate::store::cluster::Node;
use crate::store::error::{Failure, Kind, is_reusable};
use crate::util::sync::{Mutex, MutexGuard};

pub(super) type Server = Node<Config, Slot>;

/// The current connection. Not the client's `ConnectionManager`, which keeps one that went silent.
#[derive(Default)]
pub(super) struct Slot(Mutex<Arc<OnceCell<Connection>>>);

impl Slot {
    fn current(&self) -> MutexGuard<'_, Arc<OnceCell<Connection>>> {
        self.0.lock()
    }
}

struct Connection {
    client: MultiplexedConnection,
    /// Closes the socket when dropped, even if the server is silent.
    _driver: JoinSet<()>,
}

impl Server {
    /// `what` describes the failure if the server refuses the command.
    pub(super) async fn query<R: FromRedisValue>(
        &self,
        command: &Cmd,
        what: impl FnOnce() -> String,
    ) -> Result<R, Failure> {
        let cell = self.state.current().clone();
        let reused = cell.initialized();
        let connection = cell.get_or_try_init(|| Box::pin(self.connect())).await?;
        let mut lease = Lease { slot: &self.state, cell: &cell, is_reusable: false };
        let result = command.query_async(&mut connection.client.clone()).await;
        let result = result.map_err(|error| classify(error, what()).on_connection(reused));
        lease.is_reusable = is_reusable(&result);
        result
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let stream = self.address.connect(self.config.is_tls.then_some(&self.tls)).await?;
        // The client's own timeout would cut the store's short.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (client, driver) =
            MultiplexedConnection::new_with_config(&self.config.login, stream, config)
                .await
                .map_err(|error| classify(error, "cannot log in".to_owned()))?;
        Ok(Connection { client, _driver: JoinSet::from_iter([driver]) })
    }
}

/// Retires the connection of a request that failed, timed out or was dropped. Requests that are on
/// it already keep it open until they end.
struct Lease<'a> {
    slot: &'a Slot,
    cell: &'a Arc<OnceCell<Connection>>,
    is_reusable: bool,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.is_reusable {
            let mut current = self.slot.current();
            // Another request may have replaced it already.
            if Arc::ptr_eq(&current, self.cell) {
                *current = Arc::default();
            }
        }
    }
}

fn classify(error: RedisError, what: String) -> Failure {
    if error.is_io_error() {
        return Failure::connection("connection failed", error);
    }
    if error.code() == Some("NOAUTH") {
        return Failure::permanent("the server needs a password in the URL").because(error);
    }
    let is_crowded = error.detail().is_some_and(|text| text.starts_with("max number of clients"));
    let kind = match error.code() {
        Some("BUSY" | "LOADING" | "MISCONF" | "NOREPLICAS" | "OOM" | "TRYAGAIN") => {
            Kind::Unavailable
        }
        Some("ERR") if is_crowded => Kind::Unavailable,
        Some("ERR" | "NOPERM" | "WRONGTYPE") => Kind::BadCounter,
        _ => Kind::Permanent,
    };
    Failure::new(kind, what).because(error)
}
