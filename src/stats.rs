/// A consistent snapshot of a coalescer's counters, from [`Coalesce::stats`](crate::Coalesce::stats).
///
/// Every field but `queued` and `in_flight` is a total since the coalescer was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Calls made, for one value or for a range.
    pub calls: u64,
    /// Calls dropped before their answer.
    pub cancelled_calls: u64,
    /// Requests sent upstream.
    pub requests: u64,
    /// Requests that ended in an error or a panic.
    pub failed_requests: u64,
    /// Replies refused as [`Regressed`](crate::ErrorKind::Regressed).
    pub regressions: u64,
    /// Requests that lost all their callers to cancellation.
    pub abandoned_requests: u64,
    /// Values that were granted and given to nobody: the surplus of a reply, a refused reply, and
    /// answers whose future was dropped unread.
    pub discarded_values: u64,
    /// Callers whose request has not left yet.
    pub queued: u64,
    /// Requests that have left and are not over.
    pub in_flight: u64,
}
