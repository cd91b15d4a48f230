//! Failovers and failing replicas under Sentinel.

use std::time::{Duration, Instant};

use tower_coalesce::store::ErrorKind;

use crate::common::checks::{assert_fails, one};
use crate::common::redis::{SERVICE, Sentinels, Server, Site};
use crate::common::until;
use crate::load::Load;
use crate::{once, open, with};

/// How far ahead the old primary's clock is. Even a weak fence pauses values for about a second in a
/// failover, so a smaller difference could hide lost writes.
pub const AHEAD: Duration = Duration::from_secs(2);

cases! {
    planned_failover_with_1_replica_50_ms_ahead: planned_failover(1, Duration::from_millis(50));
    planned_failover_with_1_replica_2_s_ahead: planned_failover(1, Duration::from_secs(2));
    planned_failover_with_1_replica_60_s_ahead: planned_failover(1, Duration::from_secs(60));
    planned_failover_with_2_replicas_50_ms_ahead: planned_failover(2, Duration::from_millis(50));
    planned_failover_with_2_replicas_2_s_ahead: planned_failover(2, Duration::from_secs(2));
    planned_failover_with_2_replicas_60_s_ahead: planned_failover(2, Duration::from_secs(60));
    planned_failover_with_3_replicas_50_ms_ahead: planned_failover(3, Duration::from_millis(50));
    planned_failover_with_3_replicas_2_s_ahead: planned_failover(3, Duration::from_secs(2));
    planned_failover_with_3_replicas_60_s_ahead: planned_failover(3, Duration::from_secs(60));

    only_replica_dies: only_replica_fails(Failure::Dies);
    only_replica_freezes: only_replica_fails(Failure::Freezes);
    one_of_2_replicas_dies: one_replica_fails(2, Failure::Dies);
    one_of_2_replicas_freezes: one_replica_fails(2, Failure::Freezes);
    one_of_3_replicas_dies: one_replica_fails(3, Failure::Dies);
    one_of_3_replicas_freezes: one_replica_fails(3, Failure::Freezes);

    replica_is_added_to_1: replica_is_added(1);
    replica_is_added_to_2: replica_is_added(2);
    replica_is_added_to_3: replica_is_added(3);
}

/// Starts a set-up whose primary's clock is `ahead` of all others.
pub async fn start(replicas: usize, ahead: Duration) -> Sentinels {
    let setup = Sentinels::with_replicas(replicas).await;
    setup.servers[0].site.set_clock(ahead).await;
    setup.until_healthy().await;
    setup
}

/// The first URL starts with a Sentinel that learns of a planned failover late, and the second with
/// the Sentinel that runs it.
pub fn urls(setup: &Sentinels) -> [String; 2] {
    [setup.url(), Sentinels::url_of(setup.sentinels.iter().rev())]
}

/// Waits until every replica receives new writes, and the clients have had time to see that.
///
/// After a full synchronization, a replica can be listed as online for a second before its primary
/// sends it any write. Sentinel may promote it meanwhile, and no fence can supply what it lacks.
pub async fn until_replicas_keep_up(load: &Load, setup: &Sentinels) {
    let offset = async |site: &Site| site.field("master_repl_offset").await?.parse::<u64>().ok();
    setup.until_healthy().await;
    let written = offset(&setup.servers[0].site).await.unwrap();
    for replica in &setup.servers[1..] {
        until("the replica has a new write", async || offset(&replica.site).await > Some(written))
            .await;
    }
    load.assert_served().await;
}

/// Runs a planned failover, and waits until the new primary serves every client.
pub async fn fail_over_under(load: &Load, setup: &Sentinels) {
    // The new primary may inherit a counter that is over a second ahead of its clock.
    load.allow(ErrorKind::Unsafe);
    load.assert_nothing_is_lost(fail_over(setup).await).await;
    load.assert_served().await;
    load.print_pause("up to the end of the failover");
}

/// Runs a planned failover, and waits until the old primary has lost all its replicas. Returns the
/// new primary.
pub async fn fail_over(setup: &Sentinels) -> &Site {
    setup.fail_over().await;
    let replicas = async || setup.servers[0].site.field("connected_slaves").await;
    until("the old primary has no replica", async || replicas().await.is_some_and(|it| it == "0"))
        .await;
    &setup.servers[setup.named_by(&setup.sentinels[2]).await.unwrap()].site
}

async fn planned_failover(replicas: usize, ahead: Duration) {
    let setup = start(replicas, ahead).await;
    let load = Load::start(&urls(&setup)).await;
    if replicas == 1 {
        // The new primary has no replica until the Sentinels demote the old one, after about 10 s.
        load.allow(ErrorKind::Unavailable);
    }
    if ahead > Duration::from_secs(1) {
        // The new primary inherits a counter that its clock does not protect.
        load.allow(ErrorKind::Unsafe);
    }
    load.assert_nothing_is_lost(fail_over(&setup).await).await;
    if ahead > Duration::from_secs(10) {
        load.assert_refused().await;
        // The refusal is a precaution. The fence alone has kept every value in use.
        load.assert_serves(open(&with(&setup.url(), "assume_safe=true"))).await;
        // This stands for the minute that the clocks would need to reach the counter.
        for server in &setup.servers[1..] {
            server.site.set_clock(ahead).await;
        }
    }
    load.assert_served().await;
    load.print_pause("failover");
}

/// Many URLs have a single host, such as a load balancer in front of the Sentinels. That Sentinel
/// knows nothing of a planned failover until the one that runs it announces the new primary.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn planned_failover_by_a_sentinel_that_no_url_lists() {
    let setup = start(2, AHEAD).await;
    let load = Load::start(&[0, 1].map(|index| Sentinels::url_of([&setup.sentinels[index]]))).await;
    fail_over_under(&load, &setup).await;
}

/// A Sentinel saves its configuration just before it announces the new primary, which can take long
/// on a busy disk. Until then, the other Sentinels still name the old primary.
#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn fence_does_not_settle_while_the_sentinel_that_fails_over_is_silent() {
    let setup = start(2, AHEAD).await;
    let load = Load::start(&urls(&setup)).await;
    let leader = &setup.sentinels[2];
    let is_promoted =
        async |server: &Server| server.site.field("role").await.is_some_and(|it| it == "master");
    until("a replica is promoted", async || {
        leader.site.poll::<()>(&["SENTINEL", "FAILOVER", SERVICE]).await;
        is_promoted(&setup.servers[1]).await || is_promoted(&setup.servers[2]).await
    })
    .await;
    leader.process.freeze().await;
    let (served, frozen) = (load.served(), Instant::now());
    until("the fence could have settled", async || frozen.elapsed() > Duration::from_secs(3)).await;
    // On a slow machine, the announcement can come before the freeze.
    let is_announced = setup.named_by(&setup.sentinels[0]).await != Some(0);
    let more = load.served() - served;
    assert!(is_announced || more <= Load::MOST_IN_FLIGHT, "the old primary granted {more} ranges");

    leader.process.wake();
    load.allow(ErrorKind::Unsafe);
    load.assert_served().await;
}

#[derive(Clone, Copy)]
enum Failure {
    Dies,
    Freezes,
}

impl Failure {
    async fn begin(self, server: &mut Server) {
        match self {
            Self::Dies => server.process.crash().await,
            Self::Freezes => server.process.freeze().await,
        }
    }

    async fn end(self, server: &mut Server) {
        match self {
            Self::Dies => server.process.restart().await,
            Self::Freezes => server.process.wake(),
        }
    }
}

/// The primary cannot tell a failed replica from a promoted one, so it must not continue alone.
async fn only_replica_fails(failure: Failure) {
    let mut setup = start(1, AHEAD).await;
    let load = Load::start(&urls(&setup)).await;
    load.allow(ErrorKind::Unavailable);
    failure.begin(&mut setup.servers[1]).await;
    let served = load.served();
    setup.until_replicas_are_down(1).await;
    assert_fails(one(&once(&setup.url())).await, ErrorKind::Unavailable, "replica");
    assert!(load.served() - served <= Load::MOST_IN_FLIGHT, "the primary continued alone");

    failure.end(&mut setup.servers[1]).await;
    load.assert_served().await;
}

/// Values continue without the replica. Once it is back, the fence covers it again.
async fn one_replica_fails(replicas: usize, failure: Failure) {
    let mut setup = start(replicas, AHEAD).await;
    let load = Load::start(&urls(&setup)).await;
    failure.begin(&mut setup.servers[1]).await;
    load.assert_served().await;
    setup.until_replicas_are_down(1).await;
    load.assert_served().await;
    load.print_pause("the replica fails");

    failure.end(&mut setup.servers[1]).await;
    setup.until_replicas_are_down(0).await;
    until_replicas_keep_up(&load, &setup).await;
    fail_over_under(&load, &setup).await;
}

/// The new replica is promoted as soon as the Sentinels know it. All the replicas that the clients
/// first saw still follow the old primary then.
async fn replica_is_added(replicas: usize) {
    let mut setup = start(replicas, AHEAD).await;
    let load = Load::start(&urls(&setup)).await;
    setup.add_replica().await;
    until_replicas_keep_up(&load, &setup).await;
    fail_over_under(&load, &setup).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn planned_failover_pauses_values_for_at_most_4_s() {
    assert_pause(Duration::from_secs(4), async |setup| _ = fail_over(setup).await).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn dead_replica_pauses_values_for_at_most_2_s() {
    assert_pause(Duration::from_secs(2), async |setup| setup.servers[1].process.crash().await)
        .await;
}

/// Measures the pause with two replicas and equal clocks. A busy machine can stretch one trial, so
/// the limit must hold in one of three. Every trial must be safe, and no request may fail.
async fn assert_pause(limit: Duration, fault: impl AsyncFn(&mut Sentinels)) {
    let mut pauses = Vec::new();
    while pauses.last().is_none_or(|pause| *pause > limit) {
        assert!(pauses.len() < 3, "values paused for {pauses:.2?}");
        let mut setup = Sentinels::start().await;
        let load = Load::start(&urls(&setup)).await;
        fault(&mut setup).await;
        load.assert_served().await;
        load.print_pause(&format!("trial {}", pauses.len() + 1));
        pauses.push(load.longest_pause());
    }
}
