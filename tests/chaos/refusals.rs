//! Decides when a store may refuse a call, and when it must.

use std::time::Duration;

use tokio::time::Instant;
use tower_coalesce::store::ErrorKind;

use crate::clients::Log;
use crate::faults::Strike;
use crate::run::SLACK;
use crate::scenario::{Action, Scenario};

/// A refusal ends by itself within this time of the repair.
const RECOVERY: Duration = Duration::from_secs(2);

pub struct Refusals<'a> {
    pub scenario: &'a Scenario,
    pub strikes: &'a [Strike],
    /// When the servers had settled after the last fault.
    pub healed: Instant,
}

impl Refusals<'_> {
    /// Whether the scenario made an error of this kind true, at some time during a call.
    pub fn allow(&self, kind: ErrorKind, began: Instant, ended: Instant) -> bool {
        self.strikes.iter().any(|&Strike { action, at_most: (from, until), .. }| {
            let until = match (kind, action) {
                (ErrorKind::NoCounter, Action::RemoveCounters) => until,
                (ErrorKind::Unsafe, Action::StopSyncing) if !self.scenario.is_hybrid => until,
                // A server has taken over a counter that is too far ahead of its own clock.
                (ErrorKind::Unsafe, _) if action.moves_counter() && self.is_far_ahead() => {
                    self.healed
                }
                _ => return false,
            };
            from <= ended && began <= until + RECOVERY + SLACK
        })
    }

    /// A client that starts while its server could lose a plain counter gets no value from it. A
    /// client that was already running may take ten seconds to notice.
    pub fn assert_unsafe_server_served_no_new_client(&self, log: &Log) {
        let is_unsafe = |it: &&Strike| it.action == Action::StopSyncing && !self.scenario.is_hybrid;
        for &Strike { at_least: (from, until), .. } in self.strikes.iter().filter(is_unsafe) {
            // A restart or a failover can end the fault early.
            let others = self.strikes.iter().filter(|it| it.action.can_change_roles());
            let starts = others.map(|it| it.at_most.0).filter(|start| *start > from);
            let until = starts.fold(until, Instant::min);
            for (client, progress) in log.clients.iter().enumerate() {
                let is_new = progress.first_called.is_some_and(|at| at > from);
                let is_served = progress.first_served.is_some_and(|at| at < until);
                assert!(!(is_new && is_served), "an unsafe server served the new client {client}");
            }
        }
    }

    fn is_far_ahead(&self) -> bool {
        self.scenario.clock_ahead > Duration::from_secs(1)
    }
}
