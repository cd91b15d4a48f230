//! The constants and checks that all hybrid counters share. `redis/advance.lua` repeats the limits.

use std::time::SystemTime;

use super::error::ErrorKind;
use super::failure::Failure;

/// The number of values that correspond to one millisecond of the clock.
pub(crate) const MILLISECOND: i64 = 1 << 18;

/// A value type must hold this number to be used with a hybrid counter. The clock reaches it in 2090.
pub(crate) const MUST_FIT: i64 = 999_999_999_999_999_999;

/// Returns the lowest value that a hybrid counter may have now, by this machine's clock.
pub(crate) fn local_floor() -> i64 {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (now.as_nanos() * MILLISECOND as u128 / 1_000_000) as i64
}

/// Whether the clock protects a counter that is `lead` values ahead of it.
pub(crate) fn protects(lead: i64) -> bool {
    lead <= 1000 * MILLISECOND
}

/// Returns the error for a counter that is `lead` values ahead of the clock. `plain` is the reason
/// why a plain counter would be unsafe on the same server.
pub(crate) fn unprotected(lead: i64, plain: Failure) -> Failure {
    if !matches!(plain.fault.kind(), ErrorKind::Unsafe | ErrorKind::Denied) {
        return plain;
    }
    let what = format!(
        "the counter is {} s ahead of the server's clock, so it is only as safe as a plain one \
         until the clock has caught up",
        lead / MILLISECOND / 1000,
    );
    Failure::counter(ErrorKind::Unsafe, what).because(plain.at("as a plain counter"))
}
