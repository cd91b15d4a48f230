//! What hybrid counters share. `redis/advance.lua` repeats the limits, in the server.

use std::time::SystemTime;

use super::error::ErrorKind;
use super::failure::Failure;

/// How many values the clock's floor rises by in a millisecond.
pub(crate) const MILLISECOND: i64 = 1 << 18;

/// The greatest number of 18 digits, which the clock reaches in 2090.
pub(crate) const MUST_FIT: i64 = 999_999_999_999_999_999;

/// The floor of a hybrid counter that is kept on this machine.
pub(crate) fn local_floor() -> i64 {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (now.as_nanos() * MILLISECOND as u128 / 1_000_000) as i64
}

/// Whether the clock protects a counter that is `lead` values ahead of it.
pub(crate) fn protects(lead: i64) -> bool {
    lead <= 1000 * MILLISECOND
}

/// For a counter that is `lead` values ahead, on a server whose plain counters fail with `plain`.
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
