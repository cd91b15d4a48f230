//! What a round records.

use tower_coalesce::ErrorKind;

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub requests: Vec<Request>,
    /// The faults that occurred, excluding those that were only planned.
    pub faults: Vec<Fault>,
    /// The first values of replies that came after a regression had closed their coalescer.
    pub too_late: Vec<u64>,
    pub abandoned_requests: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    /// The shared counter just before the call: all values up to here had been granted already.
    pub floor: u64,
    pub wants: u32,
    pub found_queue_full: bool,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Unanswered,
    Served { first: u64, last: u64 },
    Failed(ErrorKind),
    Cancelled,
}

/// The life of an upstream future, in ticks of its own coalescer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub coalescer: usize,
    pub max_in_flight: usize,
    pub began: u64,
    /// `None` if it was never dropped.
    pub ended: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Unready,
    Short,
    Long,
    /// Reaches the store after requests that were sent later.
    Reordered,
    /// Waits until many other replies have overtaken it.
    Late,
    /// Repeats the last reply.
    Backward,
    /// Starts with the last value of the last reply.
    Overlapping,
    /// Repeats a reply that has overtaken it, but only after many more have.
    LateRepeat,
    /// Repeats a value that was only observed.
    Rewound,
    Error,
    Panic,
    PanicInDrop,
    Hang,
    Close,
}

impl Fault {
    pub const ALL: [Self; 14] = [
        Self::Unready,
        Self::Short,
        Self::Long,
        Self::Reordered,
        Self::Late,
        Self::Backward,
        Self::Overlapping,
        Self::LateRepeat,
        Self::Rewound,
        Self::Error,
        Self::Panic,
        Self::PanicInDrop,
        Self::Hang,
        Self::Close,
    ];

    pub fn is_regression(self) -> bool {
        matches!(self, Self::Backward | Self::Overlapping | Self::LateRepeat | Self::Rewound)
    }
}
