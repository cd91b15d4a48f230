//! The stored value decides whether a counter is hybrid.

use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind};
use tower_coalesce::{Count, Timestamp};

use super::{counter, server, set_counter, url};
use crate::client::{Client, HYBRID, NAME, patiently};
use crate::common::PATIENCE;
use crate::table::table;

#[test]
#[ignore = "needs Debian's postgresql"]
fn counter_keeps_its_own_kind() {
    table![
        setting_and_stored_value_decide(),
        only_hybrid_requests_are_shortened(),
        client_without_the_setting_survives_a_restore(),
        check_above_remembers_its_value(),
    ]
    .run();
}

/// The rows are as release 0.1.3 wrote them: only a number.
async fn setting_and_stored_value_decide() {
    let server = server().await;
    let store = |query| Any::new(&format!("{}{query}", url(&server)), NAME).unwrap();
    let overridden = store("?hybrid=true").hybrid(false).unwrap();
    for (last, store, is_hybrid) in [
        (41, store(""), false),
        (HYBRID - 2, store(""), false),
        // The request that reaches the lowest hybrid value cannot be told from a later request.
        (HYBRID - 1, store(""), true),
        (HYBRID, store(""), true),
        (41, store("?hybrid=true"), true),
        (HYBRID, store("?hybrid=true"), true),
        (41, store("?hybrid=false"), false),
        (HYBRID, store("?hybrid=false"), false),
        (41, overridden, false),
    ] {
        set_counter(&server, last).await;
        let now = Timestamp::from_hybrid_time(std::time::SystemTime::now()).unwrap().get();
        let value = Client::of(store.clone().timeout(PATIENCE)).is_served().await;
        assert!(if is_hybrid { value > now } else { value == last + 1 }, "{store:?}: {value}");
    }

    server.sql("DELETE FROM counters").await;
    for query in ["", "?hybrid=true", "?hybrid=false"] {
        Client::of(store(query)).fails(ErrorKind::NoCounter, &[NAME]).await;
    }
}

async fn only_hybrid_requests_are_shortened() {
    let server = server().await;
    let store = Any::new(&url(&server), NAME).unwrap().timeout(PATIENCE);
    let take = async || store.clone().oneshot(Count::new(1_000_000).unwrap()).await.unwrap();
    assert_eq!((take().await.first().get(), counter(&server).await), (1, 1_000_000));

    set_counter(&server, HYBRID).await;
    let range = take().await;
    assert_eq!((range.count().get(), range.last().get()), (4096, counter(&server).await));
}

async fn client_without_the_setting_survives_a_restore() {
    let mut server = server().await;
    let converter = Client::of(Any::new(&url(&server), NAME).unwrap().hybrid(true).unwrap());
    converter.is_served().await;
    server.back_up().await;
    converter.is_served().await;
    server.restore().await;
    converter.peer(&url(&server)).is_served().await;
}

async fn check_above_remembers_its_value() {
    let server = server().await;
    set_counter(&server, 40).await;
    let store = Any::new(&url(&server), NAME).unwrap();
    patiently(async || store.check_above(Timestamp::new(40)).await).await.unwrap();
    set_counter(&server, 10).await;
    let error = Client::of(store).call().await.unwrap_err();
    assert!(error.is_regression(), "{error:#}");
}
