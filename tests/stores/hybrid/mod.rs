//! Counters with a floor from the server's clock, which here is also the tests' clock.

mod check;
mod counting;
mod input;
mod losses;

use std::time::{Duration, SystemTime};

use tower_coalesce::Timestamp;

const HOUR: Duration = Duration::from_secs(3600);

/// The lowest hybrid value of the millisecond that is `lead` from now.
fn ahead(lead: Duration) -> i64 {
    Timestamp::from_hybrid_time(SystemTime::now() + lead).unwrap().try_into().unwrap()
}

pub fn now() -> i64 {
    ahead(Duration::ZERO)
}
