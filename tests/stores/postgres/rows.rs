//! How a row is made, and what a row may hold.

use std::time::Duration;

use futures::future::try_join_all;
use tower_coalesce::Timestamp;
use tower_coalesce::store::ErrorKind;

use crate::common::PATIENCE;
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::Server;

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn create_above_never_shows_a_lower_value() {
    let server = Server::new().await;
    server.sql("DROP TABLE counters").await;
    let postgres = server.store().retry_for(Duration::ZERO).timeout(PATIENCE);
    try_join_all((1..=8).map(|n| postgres.create_above(Timestamp::new(n * 10)))).await.unwrap();
    assert_eq!(one(&postgres).await.unwrap(), 81);
    postgres.create_above(Timestamp::new(5)).await.unwrap();
    assert_eq!(one(&postgres).await.unwrap(), 82);

    server.sql("DELETE FROM counters; ALTER TABLE counters ADD CHECK (last >= 500)").await;
    postgres.create_above(Timestamp::new(500)).await.unwrap();
    assert_eq!(one(&postgres).await.unwrap(), 501);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn null_does_not_become_a_hybrid_counter() {
    let server = Server::new().await;
    let setup = "ALTER TABLE counters ALTER last DROP NOT NULL;
        INSERT INTO counters VALUES ('null', NULL), ('hybrid', 1::bigint << 58)";
    server.sql(setup).await;
    let postgres = server.store().timeout(PATIENCE);
    // From now on, the statements can raise a row to the clock.
    one(&postgres.sequence("hybrid").unwrap()).await.unwrap();
    let null = postgres.sequence("null").unwrap();
    // It is sent first in a shared statement, and then alone.
    let (result, other) = tokio::join!(one(&null), one(&postgres));
    assert_fails(result, ErrorKind::BadCounter, "not one row with an integer");
    assert_eq!(other.unwrap(), 1);
}
