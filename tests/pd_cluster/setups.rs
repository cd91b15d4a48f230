//! Correct and incorrect lists of URLs, and TLS settings.

use std::time::{Duration, SystemTime};

use tower_coalesce::Timestamp;
use tower_coalesce::store::{ErrorKind, Pd};

use crate::common::certificates::Certificates;
use crate::common::checks::assert_fails;
use crate::common::pd::cluster::Cluster;
use crate::common::pd::{client, one, take};
use crate::common::post;
use crate::common::suite::{Abilities, behaves};

#[tokio::test]
async fn passes_the_shared_suite() {
    let cluster = Cluster::start(3).await;
    behaves([0, 1].map(|member| client([&cluster.urls[member]]).into()), Abilities::PD).await;
}

#[tokio::test]
async fn follower_alone_may_be_listed_and_the_first_member_may_be_down() {
    let mut cluster = Cluster::start(3).await;
    let leader = cluster.leader().await;
    let [down, follower] = [1, 2].map(|step| (leader + step) % 3);
    let first = one(&client([&cluster.urls[follower]])).await;

    cluster.members[down].take().unwrap().kill().await;
    let pd = client([&cluster.urls[down], &cluster.urls[follower]]);
    pd.check().await.unwrap();
    assert!(one(&pd).await > first);
}

#[tokio::test]
async fn mutual_tls_works_through_a_change_of_leader_and_refusals_are_reported() {
    let certificates = Certificates::new().await;
    let mut cluster = Cluster::start_with_tls(3, &certificates).await;
    let pd = Pd::new(&cluster.urls).unwrap();
    let anonymous = pd.clone().tls(certificates.trusting("ca"));
    assert_fails(anonymous.check().await, ErrorKind::Denied, "CertificateRequired");
    let distrustful = pd.clone().tls(certificates.trusting("stranger"));
    assert_fails(distrustful.check().await, ErrorKind::Config, "UnknownIssuer");
    let plain = client([cluster.urls[0].replace("https", "http")]);
    assert_fails(plain.check().await, ErrorKind::Unavailable, "check the scheme");

    let pd = pd.tls(certificates.presenting("client"));
    pd.check().await.unwrap();
    let mut last = one(&pd).await;
    // One of the three members is the leader.
    for index in 0..3 {
        cluster.members[index].take().unwrap().stop("TERM").await;
        let value = one(&pd).await;
        assert!(value > last);
        last = value;
        cluster.start_member(index);
        cluster.until_all_serve(|pd| pd.tls(certificates.presenting("client"))).await;
    }
}

#[tokio::test]
async fn members_of_two_clusters_are_refused() {
    let (mut ours, theirs) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let pd = client([&ours.urls[0], &theirs.urls[0]]);
    assert_fails(pd.check().await, ErrorKind::Unsafe, "another cluster");
    ours.members[0].take().unwrap().kill().await;
    assert_fails(take(&pd, 1).await, ErrorKind::Unsafe, "another cluster");
}

#[tokio::test]
async fn values_tell_the_time_and_the_steps_that_raise_to_gives_work() {
    let cluster = Cluster::start(1).await;
    let pd = client(&cluster.urls);
    let range = take(&pd, u32::MAX).await.unwrap();
    assert_eq!(range.count().get(), 10_000);
    assert!(range.last().hybrid_time().elapsed().unwrap_or_default() < Duration::from_secs(60));
    pd.raise_to(range.last()).await.unwrap();

    let later = Timestamp::from_hybrid_time(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    let (body, path) = (format!(r#"{{"tso":"{later}"}}"#), "/pd/api/v1/admin/reset-ts");
    assert_fails(pd.raise_to(later).await, ErrorKind::Unsupported, &format!("{body} to {path}"));
    assert_eq!(post(&format!("{}{path}", cluster.urls[0]), &body).await.0, 200);
    pd.raise_to(later).await.unwrap();
    assert!(one(&pd).await > later.get());
}
