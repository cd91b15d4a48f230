//! The steps of a scenario. A number that selects a handle, a call or a request wraps around.

use std::iter;
use std::ops::RangeInclusive;

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::Fault;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_batch: u32,
    pub max_queued: Option<usize>,
    pub max_in_flight: usize,
    pub allow_unordered: bool,
    pub close_on_regression: bool,
    pub regroup: bool,
    pub finish_abandoned: bool,
    /// Whether `stats` is compared at every step. Asking for it may hide a lost wake-up.
    pub is_watched: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    PollReady {
        handle: usize,
        new_waker: bool,
    },
    /// Calls even if the handle is not ready. Only range handles use `wants`.
    Call {
        handle: usize,
        wants: u32,
    },
    /// Drops a handle, and replaces it with a clone.
    Replace {
        handle: usize,
    },
    Poll {
        call: usize,
        new_waker: bool,
    },
    Drop {
        call: usize,
    },
    /// Starts `gap` above the current mark, or above the mark from when the request was sent. It
    /// has `surplus` more values than requested.
    Grant {
        request: usize,
        from_old_mark: bool,
        gap: i64,
        surplus: i64,
    },
    Fail {
        request: usize,
    },
    /// A value `gap` above the mark.
    Observe {
        gap: i64,
    },
    SetUpstreamReady(bool),
    Inject(Fault),
    DropWorker,
    DropAllHandles,
}

prop_compose! {
    pub fn settings(max_in_flight: RangeInclusive<usize>)(
        max_batch in prop_oneof![4 => 1..9_u32, 1 => Just(10_000)],
        max_queued in proptest::option::weighted(0.7, 1..6_usize),
        max_in_flight in max_in_flight,
        allow_unordered in weighted(0.2),
        close_on_regression in weighted(0.25),
        regroup in weighted(0.5),
        finish_abandoned in weighted(0.5),
        is_watched in weighted(0.5),
    ) -> Settings {
        Settings {
            max_batch,
            max_queued,
            max_in_flight,
            allow_unordered,
            close_on_regression,
            regroup,
            finish_abandoned,
            is_watched,
        }
    }
}

/// An action, and whether the worker gets to run before the next one.
pub fn step() -> impl Strategy<Value = (Action, bool)> {
    use {Action::*, Fault::*};
    let pick = || 0..60_usize;
    let gap = prop_oneof![4 => 1..4_i64, 2 => 4..16_i64, 1 => -4..1_i64];
    let surplus = prop_oneof![Just(0), -6..4_i64];
    let mishaps = [Inject(PanicInFuture), Inject(PanicInFutureDrop)];
    let endings = [
        Inject(ErrorInPollReady),
        Inject(PanicInPollReady),
        Inject(PanicInCall),
        DropWorker,
        DropAllHandles,
        DropAllHandles,
    ];
    let action = prop_oneof![
        20 => (pick(), any::<bool>()).prop_map(|(handle, new_waker)| PollReady { handle, new_waker }),
        25 => (pick(), 1..7_u32).prop_map(|(handle, wants)| Call { handle, wants }),
        3 => pick().prop_map(|handle| Replace { handle }),
        18 => (pick(), any::<bool>()).prop_map(|(call, new_waker)| Poll { call, new_waker }),
        12 => pick().prop_map(|call| Drop { call }),
        15 => (pick(), any::<bool>(), gap, surplus).prop_map(
            |(request, from_old_mark, gap, surplus)| Grant { request, from_old_mark, gap, surplus }
        ),
        2 => pick().prop_map(|request| Fail { request }),
        2 => (-3..8_i64).prop_map(|gap| Observe { gap }),
        2 => select(mishaps.to_vec()),
        5 => weighted(0.7).prop_map(SetUpstreamReady),
        1 => select(endings.to_vec()),
    ];
    (action, weighted(0.5))
}

/// Parks handles, issues permits by cancelling calls, and makes the queue overfull. Random steps
/// follow.
pub fn unused_permits() -> impl Strategy<Value = Vec<(Action, bool)>> {
    use Action::*;
    let call = Call { handle: 0, wants: 1 };
    let park = |handle| PollReady { handle, new_waker: false };
    let ask = (1..6_usize, weighted(0.2)).prop_map(move |(handle, run)| (park(handle), run));
    (1..6_usize, 0..3_usize, vec(prop_oneof![ask, step()], 0..30)).prop_map(
        move |(permits, callers, rest)| {
            let actions = (iter::once(call).chain((1..6).map(park)))
                .chain([Drop { call: 0 }, call].repeat(permits))
                .chain(iter::repeat_n(call, callers));
            actions.map(|action| (action, false)).chain(rest).collect()
        },
    )
}
