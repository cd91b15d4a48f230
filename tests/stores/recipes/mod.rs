//! The recipes that need a server. Each included file is a snippet in `docs/recipes.md`.

mod event_log_tests;

#[test]
fn the_page_shows_the_code_that_is_tested_here() {
    let page = include_str!("../../../docs/recipes.md");
    for code in [include_str!("pool.rs"), include_str!("event_log.rs")] {
        assert!(page.contains(&format!("```rust\n{code}```")), "the page lacks:\n{code}");
    }
}

mod pool {
    include!("pool.rs");

    use deadpool_postgres::Manager;
    use futures::future::join_all;
    use tokio::time::timeout;
    use tokio_postgres::{Config, NoTls};
    use tower::timeout::error::Elapsed;
    use tower::{Layer, service_fn};

    use crate::common::postgres::Server;
    use crate::common::{PATIENCE, until};

    const WAITING: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";

    fn pool(server: &Server, size: usize, options: &str) -> Pool {
        let mut config: Config = server.url().parse().unwrap();
        config.options(options);
        Pool::builder(Manager::new(config, NoTls)).max_size(size).build().unwrap()
    }

    /// Locks the counter's row until the result is dropped.
    async fn lock_counter(server: &Server) -> impl Sized {
        let client = Client::take(pool(server, 1, "").get().await.unwrap());
        client.batch_execute("BEGIN; SELECT FROM counters FOR UPDATE").await.unwrap();
        client
    }

    async fn assert_times_out(ids: &Coalesce<i64>) {
        let error = ids.fresh().await.unwrap_err();
        assert!(error.find::<Elapsed>().is_some(), "{error:#}");
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn callers_who_hold_every_connection_starve_only_a_coalescer_on_that_pool() {
        let server = Server::new().await;
        let shared = pool(&server, 1, "");
        let _held = shared.get().await.unwrap();

        assert_times_out(&order_ids(shared.clone())).await;
        assert_eq!(order_ids(pool(&server, 1, "")).fresh().await.unwrap(), 1);
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn callers_who_take_the_value_first_can_share_the_pool() {
        let server = Server::new().await;
        server.sql("CREATE TABLE orders (id bigint PRIMARY KEY)").await;
        let shared = pool(&server, 4, "");
        let ids = order_ids(shared.clone());

        for result in join_all((0..16).map(|_| place_order(&ids, &shared))).await {
            result.unwrap();
        }
        assert_eq!(server.sql("SELECT count(*) FROM orders").await, "16");
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn without_the_guard_a_dropped_request_holds_up_the_next_borrower() {
        let server = Server::new().await;
        let (shared, lock) = (pool(&server, 1, ""), lock_counter(&server).await);
        let lender = shared.clone();
        let unguarded = service_fn(move |count: Count| {
            let pool = lender.clone();
            async move {
                let row = pool.get().await?.query_one(ADVANCE, &[&i64::from(count.get())]).await?;
                Ok::<Range<i64>, BoxError>(Range::ending_at(row.try_get(0)?, count)?)
            }
        });
        let ids = CoalesceLayer::new().layer(unguarded);
        tokio::select! {
            result = ids.fresh() => panic!("a locked row gave {result:?}"),
            () = until("the request waits", async || server.sql(WAITING).await == "1") => {}
        }

        let client = shared.get().await.unwrap();
        let mut query = Box::pin(client.batch_execute("SELECT 1"));
        assert!(timeout(Duration::from_secs(1), &mut query).await.is_err());
        drop(lock);
        query.await.unwrap();
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn the_guard_keeps_an_answered_connection_and_closes_a_busy_one() {
        let server = Server::new().await;
        let shared = pool(&server, 1, "");
        let ids = order_ids(shared.clone());
        assert_eq!(ids.fresh().await.unwrap(), 1);
        assert_eq!(shared.status().available, 1);

        let _lock = lock_counter(&server).await;
        assert_times_out(&ids).await;
        let client = shared.get().await.unwrap();
        timeout(PATIENCE, client.batch_execute("SELECT 1")).await.unwrap().unwrap();
        // This is why the page asks for a `statement_timeout`.
        assert_eq!(server.sql(WAITING).await, "1");
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn a_statement_timeout_ends_the_statement_of_a_closed_connection() {
        let server = Server::new().await;
        let _lock = lock_counter(&server).await;
        assert_times_out(&order_ids(pool(&server, 1, "-c statement_timeout=4s"))).await;
        until("nothing waits", async || server.sql(WAITING).await == "0").await;
    }
}
