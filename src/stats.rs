/// A consistent snapshot of a coalescer's statistics, returned by
/// [`Coalesce::stats`](crate::Coalesce::stats).
///
/// `queued` and `in_flight` are current levels. The other fields are totals since the coalescer was
/// built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Calls made, for one value or for a range.
    pub calls: u64,
    /// Calls whose future was dropped before they were answered.
    pub cancelled_calls: u64,
    /// Requests sent to the upstream.
    pub requests: u64,
    /// Requests that ended in an error or a panic.
    pub failed_requests: u64,
    /// Replies rejected as [`Regressed`](crate::ErrorKind::Regressed).
    pub regressions: u64,
    /// Requests whose calls were all cancelled.
    pub abandoned_requests: u64,
    /// Values that the upstream granted but no caller received. These come from the surplus of a
    /// reply, from rejected replies, and from answered futures that were dropped.
    pub discarded_values: u64,
    /// Calls that are waiting for their request to be sent.
    pub queued: u64,
    /// Requests that have been sent and have not ended.
    pub in_flight: u64,
}
