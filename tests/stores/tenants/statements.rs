//! Requests that share a PostgreSQL statement get what each would get alone.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::{self, ErrorKind, Postgres};

use super::{
    MAX_CONNECTIONS, first_value, server_with, store_without_retries, tenant, transactions,
};
use crate::common::checks::{ODD_NAMES, one, traffic};
use crate::common::postgres::{Server, app_url};
use crate::common::{PATIENCE, Proxy, until};

const OTHER_TENANTS: u64 = 200;
const HYBRID: u64 = 1 << 58;

/// Runs `requests` amid one request of each tenant, far more than there are connections, and
/// asserts that each of those gets its next value.
async fn among_other_tenants<R>(
    server: &Server,
    store: &Postgres,
    requests: impl Future<Output = R>,
) -> R {
    server.sql("UPDATE counters SET last = name::int * 1000000 WHERE name ~ '^[0-9]+$'").await;
    let call = async |n| assert_eq!(one(&tenant(store, n)).await.unwrap(), first_value(n));
    // `join_all` starts them all when it is first polled.
    let (before, after) = (
        join_all((0..OTHER_TENANTS / 2).map(call)),
        join_all((OTHER_TENANTS / 2..OTHER_TENANTS).map(call)),
    );
    let all = async { tokio::join!(biased; before, requests, after).1 };
    timeout(PATIENCE, tokio::task::unconstrained(all)).await.unwrap()
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn plain_and_hybrid_sequences_share_a_statement() {
    let server = server_with(OTHER_TENANTS).await;
    server.sql("INSERT INTO counters VALUES ('plain', 7), ('hybrid', 7)").await;
    let store = store_without_retries(server.port.number());
    let plain = store.sequence("plain").unwrap();
    let hybrid = store.sequence("hybrid").unwrap().hybrid(true);

    let both = async { tokio::try_join!(one(&plain), one(&hybrid)).unwrap() };
    let (plain, hybrid) = among_other_tenants(&server, &store, both).await;
    assert!(plain == 8 && hybrid > HYBRID, "{plain}, {hybrid}");
    assert_eq!(transactions(&server, "name IN ('plain', 'hybrid')").await, 1);
    assert!(transactions(&server, "name <> 'orders'").await <= MAX_CONNECTIONS + 1);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn stored_value_decides_how_requests_for_one_counter_are_split() {
    let server = server_with(OTHER_TENANTS).await;
    let store = store_without_retries(server.port.number());
    for (start, longest) in [(0, 100_000), (HYBRID, 4096)] {
        server.sql(&format!("UPDATE counters SET last = {start} WHERE name = 'orders'")).await;
        let take = async |count| {
            let range = store.clone().oneshot(Count::new(count).unwrap()).await.unwrap();
            assert_eq!(range.count().get(), count.min(longest));
            range
        };
        let requests = join_all([3, 100_000, 5, 3000, 100_000, 7].map(take));
        let mut ranges = among_other_tenants(&server, &store, requests).await;
        ranges.sort_by_key(|range| range.first());
        assert!(ranges.windows(2).all(|pair| pair[0].last() < pair[1].first()), "{ranges:?}");
        let (first, last) = (ranges[0].first().get(), ranges[5].last().get());
        assert_eq!(store.current().await.unwrap().get(), last);
        assert!(if start == 0 { (first, last) == (1, 203_015) } else { first > HYBRID + 1 });
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn requests_for_one_counter_get_a_range_each() {
    let server = server_with(OTHER_TENANTS).await;
    let store = store_without_retries(server.port.number());
    // Plain first, as a hybrid request raises the counter permanently.
    for hybrid_counts in [0..0, 5..15] {
        let take = async |count| {
            let store = store.clone().hybrid(hybrid_counts.contains(&count));
            let range = store.oneshot(Count::new(count).unwrap()).await.unwrap();
            assert_eq!(range.count().get(), count);
            assert!(!hybrid_counts.contains(&count) || range.first().get() > HYBRID);
            range
        };
        let mut ranges = among_other_tenants(&server, &store, join_all((1..=20).map(take))).await;
        ranges.sort_by_key(|range| range.first());
        assert!(ranges.windows(2).all(|pair| pair[0].last() < pair[1].first()), "{ranges:?}");
        assert_eq!(one(&store.clone().hybrid(false)).await.unwrap(), ranges[19].last().get() + 1);
        assert!(!hybrid_counts.is_empty() || ranges[19].last().get() == 210, "{ranges:?}");
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn two_coalescers_on_one_store_may_name_one_counter() {
    let server = Server::new().await;
    let store = store_without_retries(server.port.number());
    let traffic = traffic([store.sequence("orders").unwrap(), store]);
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn names_stay_text_and_stay_apart() {
    let server = server_with(OTHER_TENANTS).await;
    // These mean something in an array, or differ only in what a careless reader would drop.
    let more =
        ["", " ", "NULL", "null", "a", "a ", "A", "a,A", "{a}", "\"", "\\", "'", "e\u{301}", "é"];
    let names = [&ODD_NAMES[..], &more].concat();
    let rows = names.iter().zip(1..).map(|(name, n)| format!("($x${name}$x$, {n}00)"));
    server
        .sql(&format!("INSERT INTO counters VALUES {}", rows.collect::<Vec<_>>().join(",")))
        .await;

    for (strings, round) in [("on", 1), ("off", 2)] {
        let url = format!("{}?options=-cstandard_conforming_strings%3D{strings}", server.url());
        let store = Postgres::new(&url, "orders").unwrap().timeout(PATIENCE);
        let call = async |name: &&str| one(&store.sequence(name).unwrap()).await.unwrap();
        let values = among_other_tenants(&server, &store, join_all(names.iter().map(call))).await;
        assert!(values.iter().zip(1..).all(|(value, n)| *value == n * 100 + round), "{values:?}");
        assert_eq!(transactions(&server, "name !~ '^([0-9]+|orders)$'").await, 1);
    }
}

async fn bad_rows_fail_alone(server: &Server, store: &Postgres) {
    let rows = "ALTER TABLE counters ADD CHECK (name <> 'capped' OR last <= 9); \
                INSERT INTO counters VALUES \
                ('full', 9223372036854775807), ('capped', 9), ('negative', -9000)";
    server.sql(rows).await;
    let describe = |error: store::Error| (error.kind(), error.to_string());
    for (name, is_hybrid, kind) in [
        ("missing", false, ErrorKind::NoCounter),
        ("missing", true, ErrorKind::NoCounter),
        ("full", false, ErrorKind::BadCounter),
        ("full", true, ErrorKind::BadCounter),
        ("capped", false, ErrorKind::BadCounter),
    ] {
        let bad = store.sequence(name).unwrap().hybrid(is_hybrid);
        let alone = describe(one(&bad).await.unwrap_err());
        assert_eq!(alone.0, kind, "{alone:?}");
        assert!(alone.1.contains(name), "{alone:?}");
        assert_eq!(
            describe(among_other_tenants(server, store, one(&bad)).await.unwrap_err()),
            alone
        );
    }
    let negative = store.sequence("negative").unwrap();
    let error = among_other_tenants(server, store, one(&negative)).await.unwrap_err();
    assert!(error.to_string().ends_with("out of range for Timestamp"), "{error}");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn missing_or_full_row_fails_only_its_own_callers() {
    let server = server_with(OTHER_TENANTS).await;
    bad_rows_fail_alone(&server, &store_without_retries(server.port.number())).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn row_that_a_policy_forbids_fails_only_its_own_callers() {
    let server = server_with(OTHER_TENANTS).await;
    let policy = "ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE ON counters TO app; \
                  ALTER TABLE counters ENABLE ROW LEVEL SECURITY; \
                  CREATE POLICY suspended ON counters USING (true) WITH CHECK (name <> 'orders')";
    server.sql(policy).await;
    let store = Postgres::new(&app_url(server.port.number()), "orders").unwrap().timeout(PATIENCE);
    let error = among_other_tenants(&server, &store, one(&store)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error:#}");
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn last_value_of_a_row_goes_to_exactly_one_caller() {
    let server = server_with(OTHER_TENANTS).await;
    server.sql("UPDATE counters SET last = 9223372036854775806 WHERE name = 'orders'").await;
    let store = store_without_retries(server.port.number());
    let results = among_other_tenants(&server, &store, join_all([&store; 3].map(one))).await;
    assert_eq!(results.into_iter().flatten().collect::<Vec<_>>(), [i64::MAX as u64]);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql and pgbouncer"]
async fn sharing_works_through_a_pooler_with_minimal_permissions() {
    let server = server_with(OTHER_TENANTS).await;
    server.sql("ALTER ROLE app NOSUPERUSER; GRANT SELECT, UPDATE (last) ON counters TO app").await;
    let (_pooler, port) = server.pooler().await;
    let store = Postgres::new(&app_url(port.number()), "orders").unwrap();
    let store = store.timeout(PATIENCE).retry_for(Duration::ZERO);

    let hybrid = store.clone().hybrid(true);
    assert!(among_other_tenants(&server, &store, one(&hybrid)).await.unwrap() > HYBRID);
    assert!(transactions(&server, "true").await <= MAX_CONNECTIONS + 1);
    bad_rows_fail_alone(&server, &store).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn request_never_joins_a_statement_that_was_sent() {
    let server = server_with(OTHER_TENANTS).await;
    let proxy = Proxy::to(server.port.number());
    let (store, rival) =
        (store_without_retries(proxy.port), store_without_retries(server.port.number()));
    assert_eq!(one(&store).await.unwrap(), 1);

    proxy.hold_replies();
    let late = async {
        let last = "SELECT last FROM counters WHERE name = 'orders'";
        until("the statement has run", async || server.sql(last).await == "2").await;
        assert_eq!(one(&rival).await.unwrap(), 3);
        let mut calls = Box::pin(join_all([&store; 20].map(one)));
        assert!(futures::poll!(&mut calls).is_pending());
        proxy.resume();
        calls.await
    };
    let (early, late) = tokio::join!(one(&store), late);
    assert_eq!(early.unwrap(), 2);
    let mut late: Vec<_> = late.into_iter().map(Result::unwrap).collect();
    late.sort();
    assert!(late.iter().copied().eq(4..24), "{late:?}");
}
