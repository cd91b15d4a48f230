//! Decides how many replicas a write must reach. This is a state machine with no I/O and no clock.
//!
//! A fence of a majority lets an old primary continue with the replica that was not promoted, and
//! those writes are lost. So the fence needs *every* live replica. The old primary then stops as soon
//! as one is promoted, and that one has every value in use.
//!
//! A Sentinel can take half a minute to mark a replica as down. To outlast that, the fence settles for
//! fewer replicas once it has failed for a second and no failover is under way.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than a Sentinel needs to announce a replica that it has promoted.
const SETTLE_AFTER: Duration = Duration::from_secs(1);
/// Failures that are further apart say nothing about the time between them.
const LONGEST_GAP: Duration = Duration::from_secs(3);
/// Long enough for a healthy replica nearby to answer.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

/// What the Sentinels or the Cluster say about a primary's replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Census {
    /// The replicas that have not been declared down.
    pub(super) live: u32,
    /// The number to settle for. `None` if a failover may be under way.
    pub(super) fallback: Option<u32>,
}

/// One Sentinel's view.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub(super) names_this_primary: bool,
    pub(super) is_failing_over: bool,
    pub(super) live: u32,
    /// The replicas that it marks as down while it is cut off from the other Sentinels. Those may
    /// have promoted one.
    pub(super) doubted: u32,
}

impl Census {
    /// A Cluster's list omits failed replicas within its node timeout, so all of them are needed.
    pub(super) fn of_cluster(listed: u32) -> Self {
        Self { live: listed, fallback: Some(listed) }
    }

    /// Combines the views of the Sentinels that answered.
    pub(super) fn of_sentinels(views: &[View]) -> Self {
        let live = views.iter().map(|it| it.live).max().unwrap_or(0);
        let own = views.iter().filter(|it| it.names_this_primary);
        let majority = own.map(|it| it.live + it.doubted).fold(live, u32::max).div_ceil(2).max(1);
        let is_settled = views.iter().all(|it| it.names_this_primary && !it.is_failing_over);
        Self { live: live.max(majority), fallback: is_settled.then_some(majority) }
    }
}

/// How the next write waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) replicas: u32,
    /// Limits each wait, so that the fence can settle on time.
    pub(super) longest_wait: Option<Duration>,
    /// A higher number to wait for briefly, to notice that a replica is back.
    pub(super) probe: Option<u32>,
}

#[derive(Default)]
pub(super) struct Quorum {
    required: u32,
    /// The latest census, and when it was requested.
    census: Option<(Census, Instant)>,
    /// The start of the first failed write since the last success, and the end of the latest.
    failing: Option<(Instant, Instant)>,
    is_probe_due: bool,
}

impl Quorum {
    /// Returns when the latest census was requested, unless a write has failed since.
    pub(super) fn counted_at(&self) -> Option<Instant> {
        let (_, asked) = self.census?;
        self.failing.is_none_or(|(_, latest)| asked >= latest).then_some(asked)
    }

    /// Returns whether a census that is requested at `asked` could lower the fence.
    pub(super) fn may_settle(&self, asked: Instant) -> bool {
        self.failing.is_some_and(|(first, _)| asked - first >= SETTLE_AFTER)
    }

    /// Takes a census that was requested at `asked`. `None` means that nobody answered, which never
    /// lowers the fence.
    pub(super) fn count(&mut self, census: Option<Census>, asked: Instant) {
        let old = self.census.map(|(census, _)| census);
        let Some(new) = census else {
            self.census = old.map(|old| (old, asked));
            return;
        };
        if old.is_none_or(|old| old.live != new.live) {
            self.required = new.live;
        }
        let has_failed =
            |(first, latest): (Instant, Instant)| asked.min(latest) - first >= SETTLE_AFTER;
        match new.fallback {
            None => self.required = self.required.max(new.live),
            Some(fallback) if self.failing.is_some_and(has_failed) && fallback < self.required => {
                (self.required, self.failing) = (fallback, None);
            }
            Some(_) => self.is_probe_due = self.required < new.live,
        }
        self.census = Some((new, asked));
    }

    pub(super) fn plan(&mut self) -> Plan {
        let census = self.census.map(|(census, _)| census);
        let may_settle = census.and_then(|it| it.fallback).is_some_and(|it| it < self.required);
        let failed_for = self.failing.map_or(Duration::ZERO, |(first, latest)| latest - first);
        let longest_wait = (SETTLE_AFTER.saturating_sub(failed_for) / 2).max(SHORTEST_WAIT);
        Plan {
            replicas: self.required,
            longest_wait: may_settle.then_some(longest_wait),
            probe: census.filter(|_| std::mem::take(&mut self.is_probe_due)).map(|it| it.live),
        }
    }

    /// Takes a write that passed. `keeping_up` replicas were seen to receive recent writes, and any
    /// of them could be promoted, even before a list names it.
    pub(super) fn passed(&mut self, plan: Plan, keeping_up: u32) {
        if plan.replicas >= self.required {
            self.failing = None;
        }
        self.required = self.required.max(keeping_up);
    }

    /// Takes a write that began at `sent`, and had reached too few replicas at `now`.
    pub(super) fn failed(&mut self, plan: Plan, sent: Instant, now: Instant) {
        // Otherwise the fence has been lowered since.
        if plan.replicas <= self.required {
            let streak = self.failing.filter(|(_, latest)| sent - *latest < LONGEST_GAP);
            self.failing = Some((streak.map_or(sent, |(first, _)| first), now));
        }
    }
}

#[cfg(test)]
mod tests;
