//! Debian's etcd is of a version in which a crash can lower the revision.

use tower_coalesce::store::{Any, ErrorKind};

use crate::client::{Client, NAME, patiently};
use crate::common::checks::assert_fails;
use crate::common::etcd::Cluster;

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn old_version_is_refused_unless_it_is_assumed_safe() {
    let mut cluster = Cluster::start(1, &[]).await;
    let url = format!("etcd+{}", cluster.urls[0]);
    let store = Any::new(&url, NAME).unwrap();
    let refused = Client::of(store.clone());
    refused.is_refused(&["version", "3.5.14", "assume_safe"]).await;
    assert_fails(patiently(async || store.check().await).await, ErrorKind::Unsafe, "version");
    let current = patiently(async || store.current().await).await.unwrap();

    let store = Any::new(&format!("{url}?assume_safe=true"), NAME).unwrap();
    patiently(async || store.check().await).await.unwrap();
    let assumed = Client::of(store);
    assert!(assumed.is_served().await > current.get());

    cluster.members[0].restart().await;
    assumed.is_served().await;
    refused.is_refused(&["version"]).await;
}
