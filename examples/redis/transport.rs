//! `INCRBY` on one key, as a `Service<Count, Response = Range>`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use tokio::sync::OnceCell;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{Count, Range, Timestamp};

/// For one request, connecting included.
const TIMEOUT: Duration = Duration::from_secs(2);

pub type Redis = BoxCloneSyncService<Count, Range, BoxError>;

/// Checks `url`, and connects on first use. Clones share one connection.
pub fn counter(url: &str, key: &str) -> RedisResult<Redis> {
    let client = Client::open(url)?;
    let counter = Arc::new(Counter { client, key: key.to_owned(), current: Mutex::default() });
    let service = ServiceBuilder::new()
        .timeout(TIMEOUT)
        .service_fn(move |count| counter.clone().increment(count));
    Ok(BoxCloneSyncService::new(service))
}

/// The client pairs each reply with its request, even after a future was dropped.
type Connection = Arc<OnceCell<MultiplexedConnection>>;

struct Counter {
    client: Client,
    key: String,
    /// Not a `ConnectionManager`, which keeps a connection that has merely gone silent.
    current: Mutex<Connection>,
}

impl Counter {
    async fn increment(self: Arc<Self>, count: Count) -> Result<Range, BoxError> {
        let connection = self.current.lock().unwrap().clone();
        let mut lease = Lease { current: &self.current, connection, answered: false };
        let mut redis = lease.connection.get_or_try_init(|| self.connect()).await?.clone();
        let last =
            redis::cmd("INCRBY").arg(&self.key).arg(count.get()).query_async(&mut redis).await?;
        lease.answered = true;
        Ok(Range::ending_at(Timestamp::new(last), count)?)
    }

    async fn connect(&self) -> Result<MultiplexedConnection, String> {
        // The client's own timeouts would cut `TIMEOUT` short.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let address = self.client.get_connection_info().addr();
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await;
        connection.map_err(|error| format!("cannot connect to {address}: {error}"))
    }
}

/// Retires the connection of a request that failed, timed out or was dropped.
struct Lease<'a> {
    current: &'a Mutex<Connection>,
    connection: Connection,
    answered: bool,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if !self.answered {
            let mut current = self.current.lock().unwrap();
            // Another request may have replaced it already.
            if Arc::ptr_eq(&current, &self.connection) {
                *current = Connection::default();
            }
        }
    }
}
