//! `Sequences` over a real store.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::time::timeout;
use tower::Layer;
use tower_coalesce::store::{self, Postgres, Redis};
use tower_coalesce::{CoalesceLayer, Sequences, Timestamp};

use super::ROUND_TRIP;
use crate::common::postgres::{Server, url};
use crate::common::redis::{DURABLE, Site};
use crate::common::{PATIENCE, Proxy};

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn new_tenants_who_are_called_twice_at_once_are_each_created_once() {
    let server = Server::new().await;
    let proxy = Proxy::delayed(server.port.number(), ROUND_TRIP);
    let store = Postgres::new(&url(&[proxy.port]), "orders").unwrap();
    let opened = Arc::new(Mutex::new(Vec::new()));
    let log = opened.clone();
    let tenants = Sequences::new(move |tenant: u32| {
        log.lock().unwrap().push(tenant);
        let sequence = store.sequence(&tenant.to_string()).unwrap();
        async move {
            sequence.create().await?;
            Ok::<_, store::Error>(CoalesceLayer::new().layer(sequence))
        }
    });

    let call_twice = async |tenant| {
        let (a, b) = tokio::try_join!(tenants.fresh(&tenant), tenants.fresh(&tenant)).unwrap();
        assert_eq!((a.min(b).get(), a.max(b).get()), (1, 2));
    };
    timeout(PATIENCE, join_all((0..2000).map(call_twice))).await.unwrap();
    let mut opened = opened.lock().unwrap().clone();
    opened.sort();
    assert!(opened.into_iter().eq(0..2000));
}

/// The highest value in each tenant's data.
type Data = Arc<Mutex<HashMap<String, Timestamp>>>;

/// What a process builds when it starts. It keeps at most one tenant open.
fn start(redis: Redis, data: Data) -> Sequences {
    let tenants = Sequences::new(move |name: String| {
        let (redis, data) = (redis.clone(), data.clone());
        async move {
            let clock = CoalesceLayer::new().layer(redis.sequence(&name)?);
            if let Some(highest) = data.lock().unwrap().get(&name) {
                clock.observe(*highest);
            }
            Ok::<_, store::Error>(clock)
        }
    });
    tenants.max_open(NonZeroUsize::MIN)
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn rewind_is_seen_after_a_restart_and_stops_that_tenant_until_it_is_fixed() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["MSET", "a", "0", "b", "0"]).await;
    let data = Data::default();
    let tenants = start(site.store(), data.clone());
    for name in ["a", "b"].repeat(40) {
        let value = tenants.fresh(name).await.unwrap();
        data.lock().unwrap().insert(name.to_owned(), value);
    }
    drop(tenants);
    site.run::<()>(&["SET", "a", "0"]).await;

    // If each call reopened the tenant, this many calls would raise the counter above the data.
    let tenants = start(site.store(), data);
    for expected in 41..100 {
        assert!(tenants.fresh("a").await.unwrap_err().is_regression());
        assert_eq!(tenants.fresh("b").await.unwrap().get(), expected);
    }
    assert_eq!(tenants.closed(), ["a"]);

    site.store().sequence("a").unwrap().raise_to(Timestamp::new(40)).await.unwrap();
    tenants.forget("a");
    assert_eq!(tenants.fresh("a").await.unwrap().get(), 41);
}
