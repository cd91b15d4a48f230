use deadpool_postgres::{Client, Pool};
use std::time::Duration;
use tower::{BoxError, ServiceBuilder};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range};

const ADVANCE: &str = "UPDATE counters SET last = last + $1 WHERE name = 'orders' RETURNING last";

fn order_ids(pool: Pool) -> Coalesce<i64> {
    ServiceBuilder::new()
        .layer(CoalesceLayer::new())
        .timeout(Duration::from_secs(2))
        .service_fn(move |count| advance(pool.clone(), count))
}

async fn advance(pool: Pool, count: Count) -> Result<Range<i64>, BoxError> {
    let mut busy = CloseOnDrop(None);
    let client = busy.0.insert(pool.get().await?);
    let row = client.query_one(ADVANCE, &[&i64::from(count.get())]).await?;
    drop(busy.0.take()); // Answered, so it goes back to the pool.
    Ok(Range::ending_at(row.try_get(0)?, count)?)
}

struct CloseOnDrop(Option<Client>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}

async fn place_order(ids: &Coalesce<i64>, pool: &Pool) -> Result<(), BoxError> {
    let id = ids.fresh().await?; // The value first, and only then a connection.
    pool.get().await?.execute("INSERT INTO orders (id) VALUES ($1)", &[&id]).await?;
    Ok(())
}
