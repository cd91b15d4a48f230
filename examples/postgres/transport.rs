//! A counter row, as a `Service<Count, Response = Range<OrderId>>`.
//!
//! It connects without TLS; for TLS, replace `NoTls`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, Error, NoTls, Statement};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{Count, Range};

use super::order_id::OrderId;

/// For one request, connecting included.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Overrides the server's defaults. Without `statement_timeout`, each request that gave up on a
/// locked row would leave a backend waiting for it.
const SETTINGS: &str = "SET synchronous_commit = on;
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '2s'";

/// Not an upsert, which would count from zero again if the row were lost.
const ADVANCE: &str = "UPDATE counters SET last = last + $2 WHERE name = $1 RETURNING last";

pub type Postgres = BoxCloneSyncService<Count, Range<OrderId>, BoxError>;

/// Checks `url`, and connects on first use. Beneath the layer it needs one connection.
pub fn counter(url: &str, name: &str) -> Result<Postgres, Error> {
    let row = Arc::new(Row { config: url.parse()?, name: name.to_owned(), idle: Mutex::default() });
    let service =
        ServiceBuilder::new().timeout(TIMEOUT).service_fn(move |count| row.clone().advance(count));
    Ok(BoxCloneSyncService::new(service))
}

struct Row {
    config: Config,
    name: String,
    /// A request takes the session, and returns it only once answered. So an error, a timeout and
    /// a dropped future all lead to a new connection.
    idle: Mutex<Option<Session>>,
}

struct Session {
    client: Client,
    advance: Statement,
    /// Closes the socket when dropped, even if the server is silent.
    _driver: JoinSet<Result<(), Error>>,
}

impl Row {
    async fn advance(self: Arc<Self>, count: Count) -> Result<Range<OrderId>, BoxError> {
        let idle = self.idle.lock().unwrap().take();
        let session = match idle {
            Some(session) if !session.client.is_closed() => session,
            _ => self.connect().await?,
        };
        // `query_opt` returns after the commit. A streamed row would arrive before it.
        let row =
            session.client.query_opt(&session.advance, &[&self.name, &i64::from(count)]).await?;
        *self.idle.lock().unwrap() = Some(session);

        let row = row.ok_or_else(|| format!("no counter is named {:?}", self.name))?;
        Ok(Range::ending_at(OrderId(row.try_get(0)?), count)?)
    }

    async fn connect(&self) -> Result<Session, Error> {
        let (client, connection) = self.config.connect(NoTls).await?;
        let _driver = JoinSet::from_iter([connection]);
        client.batch_execute(SETTINGS).await?;
        Ok(Session { advance: client.prepare(ADVANCE).await?, client, _driver })
    }
}
