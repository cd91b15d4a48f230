//! What a scenario is made of. Numbers that pick a handle or a call wrap around.

use proptest::bool::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::Fault;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub max_batch: u32,
    pub max_queued: Option<usize>,
    pub allow_unordered: bool,
    pub finish_abandoned: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    PollReady {
        handle: usize,
        new_waker: bool,
    },
    /// Whether or not the handle is ready. Only handles for ranges heed `wants`.
    Call {
        handle: usize,
        wants: u32,
    },
    /// Drops a handle, and puts a clone of it in its place.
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
    /// Frees room and takes it again ahead of the parked handles, as chance alone seldom would.
    WinRaces {
        times: usize,
    },
    /// Starts `gap` above the mark, and holds `surplus` more than was asked for.
    Grant {
        gap: i64,
        surplus: i64,
    },
    Fail,
    SetUpstreamReady(bool),
    Inject(Fault),
    DropWorker,
    DropAllHandles,
}

pub fn settings() -> impl Strategy<Value = Settings> {
    let max_batch = prop_oneof![4 => 1..9_u32, 1 => Just(10_000)];
    let max_queued = proptest::option::weighted(0.8, 1..6_usize);
    (max_batch, max_queued, weighted(0.3), weighted(0.5)).prop_map(
        |(max_batch, max_queued, allow_unordered, finish_abandoned)| Settings {
            max_batch,
            max_queued,
            allow_unordered,
            finish_abandoned,
        },
    )
}

/// An action, and whether the worker gets to run before the next one.
pub fn step() -> impl Strategy<Value = (Action, bool)> {
    use {Action::*, Fault::*};
    let pick = || 0..60_usize;
    let gap = prop_oneof![3 => 1..4_i64, 1 => -4..1_i64];
    let surplus = prop_oneof![Just(0), -6..4_i64];
    let mishaps = [Fail, Fail, Inject(PanicInFuture), Inject(PanicInFutureDrop)];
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
        1 => (1..20_usize).prop_map(|times| WinRaces { times }),
        15 => (gap, surplus).prop_map(|(gap, surplus)| Grant { gap, surplus }),
        4 => select(mishaps.to_vec()),
        5 => weighted(0.7).prop_map(SetUpstreamReady),
        1 => select(endings.to_vec()),
    ];
    (action, weighted(0.5))
}
