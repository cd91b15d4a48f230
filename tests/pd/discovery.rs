//! Finding the leader, and failing over to a new leader.

use std::num::NonZeroUsize;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time;
use tower::Layer;
use tower_coalesce::CoalesceLayer;
use tower_coalesce::store::{ErrorKind, Pd};

use crate::common::checks::assert_fails;
use crate::common::pd::{client, one, take};
use crate::common::{DeadPort, PATIENCE, Traffic};
use crate::stand_in::{START, StandIn};

#[tokio::test]
async fn follower_leads_to_the_leader() {
    let cluster = StandIn::start(3);
    assert_eq!(one(&client([&cluster.urls[2]])).await, START + 1);
    assert_eq!(cluster.read(|it| it.members[2].streams), 0);
}

#[tokio::test]
async fn first_listed_member_may_be_down() {
    let mut cluster = StandIn::start(3);
    cluster.kill(1).await;
    assert_eq!(one(&client(&cluster.urls[1..])).await, START + 1);
}

#[tokio::test]
async fn first_listed_member_may_be_frozen() {
    let cluster = StandIn::start(3);
    cluster.change(|it| it.freeze(1));
    let pd = Pd::new(&cluster.urls[1..]).unwrap().timeout(Duration::from_millis(500));
    assert!(one(&pd).await > START);
}

#[tokio::test]
async fn hung_query_is_repeated_in_parallel() {
    let cluster = StandIn::start(1);
    cluster.change(|it| it.members[0].queries_to_hang = 2);
    assert_eq!(one(&client(&cluster.urls)).await, START + 1);
    cluster.until("only the stream is left", |it| it.members[0].connections == 1).await;
}

#[tokio::test]
async fn concurrent_requests_share_one_search_and_one_stream() {
    let cluster = StandIn::start(1);
    let pd = client(&cluster.urls);
    try_join_all((0..200).map(|_| take(&pd, 1))).await.unwrap();
    // On a slow machine the store repeats its query, up to 32 times.
    let (queries, streams) = cluster.read(|it| (it.members[0].queries, it.members[0].streams));
    assert!(queries <= 32 && streams == 1, "{queries} queries, {streams} streams");
}

#[tokio::test]
async fn leader_that_has_become_a_follower_costs_no_retry() {
    let cluster = StandIn::start(3);
    let pd = client([&cluster.urls[0]]);
    assert_eq!(one(&pd).await, START + 1);
    cluster.change(|it| it.elect(2));
    assert_eq!(one(&pd).await, START + 2);
}

#[tokio::test]
async fn refusal_of_a_follower_is_reported_with_its_address() {
    let cluster = StandIn::start(2);
    cluster.change(|it| it.leader = None);
    let result = take(&client([&cluster.urls[1]]), 1).await;
    let leader = cluster.urls[0].trim_start_matches("http://");
    assert_fails(result, ErrorKind::Unavailable, &format!("leader {leader}: answered \"[PD:tso"));
}

#[tokio::test]
async fn request_retries_while_a_dead_leader_is_still_reported() {
    let mut cluster = StandIn::start(3);
    // Only the member that will be killed is listed.
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.kill(0).await;
    assert_fails(take(&pd, 1).await, ErrorKind::Unavailable, "cannot connect");

    let asked = cluster.read(|it| it.members[1].queries);
    let request = tokio::spawn(take(&pd.retry_for(PATIENCE), 1));
    cluster.until("it has asked again", |it| it.members[1].queries > asked + 1).await;
    cluster.change(|it| it.members.iter_mut().for_each(|member| member.reported_leader = None));
    let asked = cluster.read(|it| it.members[1].queries);
    cluster.until("it has heard of no leader", |it| it.members[1].queries > asked + 1).await;
    cluster.change(|it| it.elect(2));
    assert_eq!(request.await.unwrap().unwrap().last().get(), START + 2);
}

#[tokio::test]
async fn election_is_reported_rather_than_the_dead_member() {
    let mut cluster = StandIn::start(2);
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.kill(0).await;
    cluster.change(|it| it.members[1].reported_leader = None);
    let survivor = cluster.urls[1].trim_start_matches("http://");
    let cause = format!("member {survivor}: knows no leader");
    assert_fails(take(&pd, 1).await, ErrorKind::Unavailable, &cause);
}

#[tokio::test]
async fn frozen_leader_is_replaced_without_a_timeout_while_queries_hang() {
    let cluster = StandIn::start(3);
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.change(|it| it.freeze(0));
    let requests = tokio::spawn(try_join_all([2, 3].map(|count| take(&pd, count))));
    cluster
        .until("the survivors were asked", |it| it.members[1..].iter().all(|m| m.queries > 0))
        .await;

    cluster.change(|it| {
        it.elect(2);
        it.members[1].queries_to_hang = usize::MAX;
        it.members[2].queries_to_hang = 2;
    });
    let ranges = requests.await.unwrap().unwrap();
    assert_eq!([0, 1].map(|i| ranges[i].last().get()), [START + 3, START + 6]);
    cluster.until("the frozen one is let go", |it| it.members[0].connections == 0).await;
}

#[tokio::test]
async fn callers_with_a_short_deadline_also_fail_over_from_a_frozen_leader() {
    let cluster = StandIn::start(2);
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.change(|it| {
        it.freeze(0);
        it.elect(1);
    });
    let impatient = async || time::timeout(Duration::from_millis(20), take(&pd, 1)).await.is_ok();
    crate::common::until("a call is served", impatient).await;
}

#[tokio::test]
async fn slow_leader_is_kept_while_the_others_name_it() {
    let cluster = StandIn::start(2);
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.change(|it| it.members[0].is_silent = true);
    let request = tokio::spawn(take(&pd, 1));
    cluster.until("the other was asked", |it| it.members[1].queries > 2).await;
    cluster.change(|it| it.members[0].is_silent = false);
    assert_eq!(request.await.unwrap().unwrap().last().get(), START + 2);
    assert_eq!(cluster.read(|it| it.members[0].streams), 1);
}

#[tokio::test]
async fn listed_member_that_keeps_reporting_an_old_leader_is_skipped() {
    let mut cluster = StandIn::start(3);
    let pd = client([&cluster.urls[1]]).retry_for(PATIENCE);
    one(&pd).await;
    cluster.kill(0).await;
    cluster.change(|it| {
        it.elect(2);
        it.members[1].reported_leader = Some(0);
    });
    assert_eq!(one(&pd).await, START + 2);
}

#[tokio::test]
async fn member_that_joined_later_is_known_when_the_leader_dies() {
    let mut cluster = StandIn::start(2);
    cluster.change(|it| it.members[1].urls.clear());
    let pd = client([&cluster.urls[0]]);
    one(&pd).await;
    cluster.until("the search is over", |it| it.members[0].connections == 1).await;
    let asked = cluster.read(|it| it.members[0].queries);
    cluster.change(|it| it.members[1].urls.push(cluster.urls[1].clone()));

    time::pause();
    time::advance(Duration::from_secs(61)).await;
    time::resume();
    let has_read_the_answer = |it: &crate::stand_in::State| {
        it.members[0].queries > asked && it.members[0].connections == 1
    };
    cluster.until("it has asked again", has_read_the_answer).await;
    cluster.kill(0).await;
    cluster.change(|it| it.elect(1));
    assert_eq!(one(&pd).await, START + 2);
}

#[tokio::test]
async fn any_of_the_leaders_urls_will_do() {
    let (cluster, dead) = (StandIn::start(2), DeadPort::new());
    let unusable = [dead.url("http"), "unix:///pd.sock".to_owned(), "http://a b".to_owned()];
    cluster.change(|it| drop(it.members[0].urls.splice(..0, unusable)));
    assert_eq!(one(&client([&cluster.urls[1]])).await, START + 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_clients_get_fresh_values_through_changes_of_leader() {
    for in_flight in [1, 4] {
        let mut cluster = StandIn::start(4);
        let layer = CoalesceLayer::new().max_in_flight(NonZeroUsize::new(in_flight).unwrap());
        let clients = [0, 1].map(|index| layer.layer(Pd::new([&cluster.urls[index]]).unwrap()));
        let traffic = Traffic::start(&clients);
        traffic.flows().await;

        cluster.change(|it| it.elect(1));
        traffic.flows().await;
        cluster.kill(1).await;
        cluster.change(|it| it.elect(2));
        traffic.flows().await;
        cluster.change(|it| {
            it.freeze(2);
            it.elect(3);
        });
        traffic.flows().await;
        assert_eq!(traffic.errors(), 0);
    }
}
