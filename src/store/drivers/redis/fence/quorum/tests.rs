use super::*;

const MS: Duration = Duration::from_millis(1);

fn view(live: u32) -> View {
    View { names_this_primary: true, is_failing_over: false, live, doubted: 0 }
}

fn sentinels(live: u32) -> Census {
    Census::of_sentinels(&[view(live)])
}

/// A quorum and its clock.
struct Rig(Quorum, Instant);

impl Rig {
    fn new(census: Census) -> Self {
        let mut rig = Self(Quorum::default(), Instant::now());
        rig.count(Some(census));
        rig
    }

    /// Returns the fence after the census.
    fn count(&mut self, census: Option<Census>) -> u32 {
        self.0.count(census, self.1);
        self.0.required
    }

    fn fail_for(&mut self, milliseconds: u32) {
        let (plan, sent) = (self.0.plan(), self.1);
        self.1 += milliseconds * MS;
        self.0.failed(plan, sent, self.1);
    }

    fn pass(&mut self, keeping_up: u32) -> u32 {
        let plan = self.0.plan();
        self.0.passed(plan, keeping_up);
        self.0.required
    }
}

#[test]
fn sentinel_needs_all_live_replicas_and_settles_for_a_majority_after_a_second() {
    for (live, all, majority) in [(0, 1, 1), (1, 1, 1), (2, 2, 1), (3, 3, 2), (4, 4, 2), (5, 5, 3)]
    {
        let mut rig = Rig::new(sentinels(live));
        rig.fail_for(999);
        assert_eq!(rig.count(Some(sentinels(live))), all);
        rig.fail_for(1);
        assert_eq!(rig.count(Some(sentinels(live))), majority);
    }
}

#[test]
fn success_restarts_the_second() {
    let mut rig = Rig::new(sentinels(2));
    rig.fail_for(800);
    rig.pass(2);
    rig.fail_for(800);
    assert_eq!(rig.count(Some(sentinels(2))), 2);
}

#[test]
fn only_a_later_census_of_settled_sentinels_lowers_the_fence() {
    let mut rig = Rig::new(sentinels(2));
    let before = rig.1;
    rig.fail_for(5000);
    assert_eq!(rig.0.counted_at(), None);
    rig.0.count(Some(sentinels(2)), before);
    assert_eq!(rig.count(None), 2);

    let promoting = Census::of_sentinels(&[view(2), View { is_failing_over: true, ..view(2) }]);
    assert_eq!(rig.count(Some(promoting)), 2);
    assert_eq!(rig.count(Some(sentinels(2))), 1);
    assert_eq!(rig.count(Some(promoting)), 2);
}

#[test]
fn only_one_side_of_a_partition_can_pass() {
    // Of three replicas, one stays with the old primary and one follows the new primary.
    let (minority, majority) = (View { doubted: 2, ..view(1) }, view(1));
    let of_other = |view| View { names_this_primary: false, ..view };
    assert_eq!(Census::of_sentinels(&[minority]), Census { live: 2, fallback: Some(2) });
    let old = Census::of_sentinels(&[minority, of_other(majority), of_other(majority)]);
    assert_eq!(old, Census { live: 2, fallback: None });
    assert_eq!(Census::of_sentinels(&[of_other(minority), majority, majority]).live, 1);
}

#[test]
fn failure_during_a_slow_census_does_not_prevent_settling() {
    let mut rig = Rig::new(sentinels(2));
    rig.fail_for(1000);
    let asked = rig.1;
    rig.fail_for(100);
    rig.0.count(Some(sentinels(2)), asked);
    assert_eq!(rig.0.required, 1);
}

#[test]
fn failures_that_are_far_apart_are_not_a_second_of_failures() {
    let mut rig = Rig::new(sentinels(2));
    rig.fail_for(400);
    rig.1 += 60_000 * MS;
    rig.fail_for(400);
    assert_eq!(rig.count(Some(sentinels(2))), 2);
}

#[test]
fn fence_rises_when_a_replica_answers_or_is_listed() {
    let mut rig = Rig::new(sentinels(2));
    rig.fail_for(1000);
    assert_eq!(rig.count(Some(sentinels(2))), 1);
    assert_eq!((rig.0.plan().probe, rig.pass(1)), (None, 1));

    // Each later census brings one probe.
    rig.count(Some(sentinels(2)));
    assert_eq!([rig.0.plan().probe, rig.0.plan().probe], [Some(2), None]);
    assert_eq!(rig.pass(2), 2);
    assert_eq!(rig.count(Some(sentinels(3))), 3);
    assert_eq!((rig.pass(4), rig.count(Some(sentinels(3)))), (4, 4));
}

#[test]
fn late_failure_of_a_higher_fence_is_ignored() {
    let mut rig = Rig::new(sentinels(2));
    let (old, sent) = (rig.0.plan(), rig.1);
    rig.count(Some(sentinels(1)));
    rig.0.failed(old, sent, sent + MS);
    assert_eq!(rig.0.counted_at(), Some(sent));
}

#[test]
fn waits_end_in_time_to_settle_and_are_otherwise_unlimited() {
    let mut rig = Rig::new(sentinels(2));
    assert_eq!(rig.0.plan().longest_wait, Some(500 * MS));
    rig.fail_for(800);
    assert_eq!(rig.0.plan().longest_wait, Some(100 * MS));
    rig.fail_for(200);
    rig.count(Some(sentinels(2)));
    assert_eq!(rig.0.plan().longest_wait, None);
}

#[test]
fn cluster_follows_its_list_and_never_settles_for_less() {
    let mut rig = Rig::new(Census::of_cluster(2));
    rig.fail_for(60_000);
    assert_eq!(rig.count(Some(Census::of_cluster(2))), 2);
    assert_eq!(rig.count(Some(Census::of_cluster(0))), 0);

    // A replica that was never listed is needed only while it answers.
    assert_eq!(rig.pass(1), 1);
    rig.fail_for(1000);
    assert_eq!(rig.count(Some(Census::of_cluster(0))), 0);
}
