//! The stored value decides whether a counter is hybrid.

use std::time::SystemTime;

use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, ErrorKind};

use super::Server;
use crate::client::{Client, HYBRID, NAME};
use crate::common::PATIENCE;
use crate::common::checks::one;
use crate::table::table;

#[test]
#[ignore = "needs Debian's redis-server"]
fn counter_keeps_its_own_kind() {
    table![
        durable_server(),
        stock_server(),
        server_that_withholds_its_settings(),
        setter_overrides_the_url(),
        narrow_type_starts_no_hybrid_counter(),
        create_and_raise_to_make_the_kind_that_is_safe(),
    ]
    .run();
}

const QUERIES: [&str; 3] = ["", "?hybrid=true", "?hybrid=false"];

#[derive(Debug, PartialEq)]
enum Outcome {
    Hybrid,
    Plain,
    Fails(ErrorKind),
}

const UNSAFE: Outcome = Outcome::Fails(ErrorKind::Unsafe);
const MISSING: Outcome = Outcome::Fails(ErrorKind::NoCounter);

/// Each row has a stored value, and the outcome for each of `QUERIES`. The keys are as release 0.1.3
/// wrote them: only a number.
async fn assert_outcomes(server: &Server, url: &str, rows: &[(Option<u64>, [Outcome; 3])]) {
    for (last, outcomes) in rows {
        for (query, expected) in QUERIES.iter().zip(outcomes) {
            server.flush().await;
            if let Some(last) = last {
                server.set_counter(*last).await;
            }
            let now = Timestamp::from_hybrid_time(SystemTime::now()).unwrap().get();
            let store = Any::new(&format!("{url}{query}"), NAME).unwrap().timeout(PATIENCE);
            let outcome = match one(&store).await {
                Ok(value) if value > now => Outcome::Hybrid,
                Ok(value) if value == last.unwrap_or(0) + 1 => Outcome::Plain,
                Ok(value) => panic!("{last:?} with {query:?} gave {value}"),
                Err(error) => Outcome::Fails(error.kind()),
            };
            assert_eq!(outcome, *expected, "{last:?} with {query:?}");
            if matches!(outcome, Outcome::Fails(_)) {
                assert_eq!(server.counter().await.is_some(), last.is_some());
            }
        }
    }
}

async fn durable_server() {
    use Outcome::*;
    let server = Server::durable().await;
    let rows = [
        (Some(HYBRID), [Hybrid, Hybrid, Plain]),
        (Some(HYBRID - 1), [Plain, Hybrid, Plain]),
        (Some(41), [Plain, Hybrid, Plain]),
        (None, [MISSING, Hybrid, MISSING]),
    ];
    assert_outcomes(&server, &server.url(), &rows).await;
}

const UNSAFE_FOR_PLAIN: [(Option<u64>, [Outcome; 3]); 3] = [
    (Some(HYBRID), [Outcome::Hybrid, Outcome::Hybrid, UNSAFE]),
    (Some(41), [UNSAFE, Outcome::Hybrid, UNSAFE]),
    (None, [Outcome::Hybrid, Outcome::Hybrid, UNSAFE]),
];

async fn stock_server() {
    let server = Server::stock().await;
    assert_outcomes(&server, &server.url(), &UNSAFE_FOR_PLAIN).await;
}

async fn server_that_withholds_its_settings() {
    let server = Server::durable().await;
    assert_outcomes(&server, &server.restricted_url().await, &UNSAFE_FOR_PLAIN).await;
}

async fn setter_overrides_the_url() {
    let server = Server::durable().await;
    server.set_counter(41).await;
    let store = |query, hybrid| {
        let store = Any::new(&format!("{}{query}", server.url()), NAME).unwrap();
        store.hybrid(hybrid).unwrap().timeout(PATIENCE)
    };
    assert_eq!(one(&store("?hybrid=true", false)).await.unwrap(), 42);
    assert!(one(&store("?hybrid=false", true)).await.unwrap() > HYBRID);
}

async fn narrow_type_starts_no_hybrid_counter() {
    use tower::ServiceExt;
    let server = Server::stock().await;
    let store = Any::new(&server.url(), NAME).unwrap().values::<u32>().timeout(PATIENCE);
    let error = store.oneshot(tower_coalesce::Count::ONE).await.unwrap_err();
    assert_eq!((error.kind(), server.counter().await), (ErrorKind::Unsafe, None), "{error:#}");
}

async fn create_and_raise_to_make_the_kind_that_is_safe() {
    for (server, is_hybrid) in [(Server::durable().await, false), (Server::stock().await, true)] {
        let store = Any::new(&server.url(), NAME).unwrap().timeout(PATIENCE);
        let assert_starts_above = async |plain: u64| {
            let last = server.counter().await.expect("the key is missing");
            assert!(if is_hybrid { last >= HYBRID } else { last == plain }, "{last}");
            assert!(Client::of(store.clone()).is_served().await > last);
        };
        store.create().await.unwrap();
        assert_starts_above(0).await;
        server.flush().await;
        store.raise_to(Timestamp::new(7)).await.unwrap();
        assert_starts_above(7).await;
    }
}
