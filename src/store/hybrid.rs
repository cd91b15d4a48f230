//! The constants and checks that all hybrid counters share. `redis/advance.lua` repeats the limits.

use std::time::SystemTime;

/// The number of values that correspond to one millisecond of the clock.
pub(crate) const MILLISECOND: i64 = 1 << 18;

/// A value type must hold this number to be used with a hybrid counter. The clock reaches it in 2090.
pub(crate) const MUST_FIT: i64 = 999_999_999_999_999_999;

/// A stored value of at least this is hybrid. The clock passed it in 2004.
pub(crate) const LOWEST: i64 = 1 << 58;

/// Whether a counter follows the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Hybrid,
}

impl Kind {
    /// Returns how a request treats a counter whose stored value is `last`. `hybrid` is the user's
    /// setting.
    pub(crate) fn of(last: i64, hybrid: Option<bool>) -> Self {
        if hybrid.unwrap_or(last >= LOWEST) { Self::Hybrid } else { Self::Plain }
    }
}

/// Returns the lowest value that a hybrid counter may have now, by this machine's clock.
pub(crate) fn local_floor() -> i64 {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (now.as_nanos() * MILLISECOND as u128 / 1_000_000) as i64
}

/// Returns the value after which a counter at `last` continues, by this machine's clock.
pub(crate) fn local_base(last: i64, hybrid: Option<bool>) -> i64 {
    match Kind::of(last, hybrid) {
        Kind::Plain => last,
        Kind::Hybrid => last.max(local_floor()),
    }
}

/// Returns by how much `clock`, which a server has just reported, is at least ahead of this machine's
/// clock or behind it. `asked` is the [`local_floor`] from before the question.
pub(crate) fn skew(clock: i64, asked: i64) -> i64 {
    clock.saturating_sub(clock.max(asked).min(local_floor()))
}

/// Whether the clock protects a counter that is `lead` values ahead of it.
pub(crate) fn protects(lead: i64) -> bool {
    lead <= 1000 * MILLISECOND
}
