//! The operations that all stores have, and the `pd` example.

use std::time::Duration;

use tower::ServiceExt;
use tower_coalesce::store::ErrorKind::{Config, Unavailable, Unsupported};
use tower_coalesce::store::{Any, Pd};
use tower_coalesce::{Count, Timestamp};

use crate::common::checks::assert_fails;
use crate::common::pd::{client, one};
use crate::common::suite::{Abilities, behaves};
use crate::common::{DeadPort, PATIENCE, example, prints};
use crate::stand_in::{START, StandIn};

#[test]
fn bad_urls_show_the_right_form_and_no_secret() {
    assert_fails(Pd::new([""; 0]), Config, "no server");
    for (url, cause) in [
        ("127.0.0.1:2379", "http://HOST:PORT"),
        ("pd://127.0.0.1:2379", "http://HOST:PORT"),
        ("http://127.0.0.1:2379/pd/api/v1", "without a path"),
        ("http://127.0.0.1:2379?password=hunter2", "`password` is unknown"),
        ("http://root:hunter2@127.0.0.1:2379", "cannot hold credentials"),
        #[cfg(feature = "tls")]
        ("https://127.0.0.1:1,http://127.0.0.1:2", "all with https://"),
        #[cfg(not(feature = "tls"))]
        ("https://127.0.0.1:2379", "the feature `tls`"),
    ] {
        assert!(!format!("{:?}", Pd::new([url])).contains("hunter2"));
        assert_fails(Pd::new([url]), Config, cause);
    }
}

#[test]
fn store_is_built_without_a_runtime_and_outlasts_an_election() {
    fn shown(store: impl Clone + std::fmt::Debug + Send + Sync) -> String {
        format!("{store:?}")
    }
    assert_eq!(
        shown(Pd::new(["http://127.0.0.1:1, http://127.0.0.1:2/"]).unwrap()),
        r#"Pd { servers: ["127.0.0.1:1", "127.0.0.1:2"], hybrid: None, assume_safe: false, timeout: 2s, retry_for: 30s, .. }"#
    );
}

#[tokio::test]
async fn passes_the_shared_suite() {
    let cluster = StandIn::start(3);
    let open = |url| Any::new(&format!("pd+{url}"), "commits").unwrap().timeout(PATIENCE);
    behaves([open(&cluster.urls[0]), open(&cluster.urls[1])], Abilities::PD).await;
}

#[tokio::test]
async fn check_needs_a_leader_but_not_every_member() {
    let mut cluster = StandIn::start(3);
    cluster.kill(1).await;
    let pd = client(&cluster.urls);
    pd.create().await.unwrap();
    pd.check().await.unwrap();
    assert_eq!(one(&pd).await, START + 2);
    cluster.change(|it| it.leader = None);
    assert_fails(pd.check().await, Unavailable, "not leader");
}

#[tokio::test]
async fn check_finds_a_listed_server_that_is_not_pd() {
    let (cluster, other) = (StandIn::start(1), StandIn::start(1));
    other.change(|it| it.edit_members = Some(|reply| reply.header = None));
    assert_fails(client([&cluster.urls[0], &other.urls[0]]).check().await, Config, "is not PD");
}

#[tokio::test]
async fn raise_to_only_verifies() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    pd.raise_to(Timestamp::new(START + 1)).await.unwrap();
    let steps = format!(r#"POST {{"tso":"{}"}} to /pd/api/v1/admin/reset-ts"#, START + 3);
    assert_fails(pd.raise_to(Timestamp::new(START + 3)).await, Unsupported, &steps);
    assert_fails(pd.raise_to(Timestamp::new(u64::MAX)).await, Config, "out of range");
}

#[tokio::test]
async fn type_that_is_too_narrow_is_refused() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    assert_fails(pd.clone().values::<u32>().oneshot(Count::ONE).await, Config, "too narrow");
    assert_eq!(pd.values::<u64>().oneshot(Count::ONE).await.unwrap().last(), START + 1);
}

#[tokio::test]
async fn any_takes_its_urls_and_ignores_the_name() {
    let (cluster, dead) = (StandIn::start(1), DeadPort::new());
    let urls = format!("{},PD+{}", dead.url("pd+http"), cluster.urls[0]);
    let stores = [Any::new(&urls, "").unwrap(), Any::from(client(&cluster.urls))];
    for (store, value) in stores.into_iter().zip(START + 1..) {
        assert_fails(store.sequence("other"), Unsupported, "one sequence");
        let store = store.hybrid(true).unwrap().timeout(Duration::from_secs(60));
        assert_eq!(store.oneshot(Count::ONE).await.unwrap().last().get(), value);
    }
}

#[tokio::test]
async fn example_prints_its_timestamps() {
    let cluster = StandIn::start(1);
    let printed = prints(example("store").args([&format!("pd+{}", cluster.urls[0]), "any"])).await;
    assert_eq!(printed, format!("timestamps {} to {}; requests: 1\n", START + 1, START + 100));
}
