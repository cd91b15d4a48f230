//! The shortest program, and what a test can expect of it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;
use tower::Layer;
use tower_coalesce::store::{self, Any, ErrorKind};
use tower_coalesce::{Coalesce, CoalesceLayer, Error, Timestamp};

use crate::common::PATIENCE;
use crate::common::checks::PASSWORD;

/// The name of the counter.
pub const NAME: &str = "orders";
/// The lowest hybrid value.
pub const HYBRID: u64 = 1 << 58;
pub const HOUR: Duration = Duration::from_secs(3600);

// The next two limits apply to the start of a call, so a slow machine cannot exceed them.

/// No call that starts this long after a change may rely on an earlier verdict.
const VERDICT_EXPIRES: Duration = Duration::from_secs(11);
/// No call that starts this long after a fix may be refused.
const REFUSAL_EXPIRES: Duration = Duration::from_secs(5);
const BETWEEN_CALLS: Duration = Duration::from_millis(250);

/// Returns the hybrid value of an hour from now.
pub fn an_hour_ahead() -> u64 {
    Timestamp::from_hybrid_time(SystemTime::now() + HOUR).unwrap().get()
}

/// Stands for one process. Every value that it gets must exceed all earlier values of its peers.
pub struct Client {
    clock: Coalesce,
    highest: Rc<Cell<u64>>,
}

impl Client {
    pub fn new(url: &str) -> Self {
        Self::of(Any::new(url, NAME).unwrap())
    }

    pub fn of(store: impl Into<Any>) -> Self {
        Self { clock: CoalesceLayer::new().layer(store.into()), highest: Rc::default() }
    }

    /// Starts another process on the same counter.
    pub fn peer(&self, url: &str) -> Self {
        Self { highest: self.highest.clone(), ..Self::new(url) }
    }

    pub fn highest(&self) -> u64 {
        self.highest.get()
    }

    /// Calls again after `Unavailable`, which a restart or a slow machine can always cause.
    pub async fn call(&self) -> Result<u64, Error> {
        let start = Instant::now();
        loop {
            match self.clock.fresh().await.map(Timestamp::get) {
                Ok(value) => {
                    let highest = self.highest.replace(value);
                    assert!(value > highest, "got {value} after {highest}");
                    return Ok(value);
                }
                Err(error) if kind(&error) == Some(ErrorKind::Unavailable) => {
                    assert!(start.elapsed() < PATIENCE, "{error:#}");
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn is_served(&self) -> u64 {
        self.call().await.unwrap_or_else(|error| panic!("it is not served: {error:#}"))
    }

    /// Asserts that calls succeed until the server has been verified again.
    pub async fn stays_served(&self) {
        self.keeps_calling().await.unwrap_or_else(|error| panic!("it is not served: {error:#}"));
        self.is_served().await;
    }

    /// Asserts that the very next call fails with `kind`, and that the message has all of `words`.
    pub async fn fails(&self, kind: ErrorKind, words: &[&str]) {
        assert_error(self.call().await, kind, words);
    }

    pub async fn is_refused(&self, words: &[&str]) {
        self.fails(ErrorKind::Unsafe, words).await;
    }

    /// Like `is_refused`, for a cause that only another listed server can show. The store waits just
    /// a second for that server, so on a slow machine it may learn of the cause with a later verdict.
    pub async fn is_refused_unless_slow(&self, words: &[&str]) {
        for _ in 0..3 {
            let start = Instant::now();
            match self.call().await {
                Ok(_) if start.elapsed() >= Duration::from_secs(1) => self.idles().await,
                result => return assert_error(result, ErrorKind::Unsafe, words),
            }
        }
        self.is_refused(words).await;
    }

    /// Keeps calling until a call fails, for as long as a verdict can last.
    pub async fn keeps_calling(&self) -> Result<(), Error> {
        let start = Instant::now();
        while start.elapsed() < VERDICT_EXPIRES {
            self.call().await?;
            sleep(BETWEEN_CALLS).await;
        }
        Ok(())
    }

    /// Keeps calling, and asserts that the store notices a change that was made just now.
    pub async fn becomes_refused(&self, words: &[&str]) {
        _ = self.keeps_calling().await;
        self.is_refused(words).await;
    }

    /// Asserts that the refusal ends, given that its cause was fixed just now.
    pub async fn recovers(&self) -> u64 {
        let start = Instant::now();
        while start.elapsed() < REFUSAL_EXPIRES && self.call().await.is_err() {
            sleep(BETWEEN_CALLS).await;
        }
        self.is_served().await
    }

    /// Makes no call until the store's verdict has expired.
    pub async fn idles(&self) {
        sleep(VERDICT_EXPIRES).await;
    }
}

/// Repeats an operation of a store after `Unavailable`.
pub async fn patiently<R>(
    operation: impl AsyncFn() -> Result<R, store::Error>,
) -> Result<R, store::Error> {
    let start = Instant::now();
    loop {
        match operation().await {
            Err(error) if error.kind() == ErrorKind::Unavailable && start.elapsed() < PATIENCE => {}
            result => return result,
        }
    }
}

fn kind(error: &Error) -> Option<ErrorKind> {
    error.find::<store::Error>().map(store::Error::kind)
}

fn assert_error(result: Result<u64, Error>, expected: ErrorKind, words: &[&str]) {
    let error = result.expect_err(&format!("it is served, and not {expected:?} with {words:?}"));
    let message = format!("{error:#}");
    assert_eq!(kind(&error), Some(expected), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
    assert!(!message.contains(PASSWORD), "{message}");
}
