//! The store that a URL names, or one in memory.

use std::time::Duration;

use anyhow::Result;
use tower::util::BoxService;
use tower::{BoxError, ServiceExt};
use tower_coalesce::store::{self, Any, ErrorKind, Memory};
use tower_coalesce::{Count, Range, Timestamp};

#[derive(Clone)]
pub struct Store {
    counter: Any,
    /// Added to each request, so that a counter in memory has batches to show.
    delay: Option<Duration>,
}

impl Store {
    /// Checks the store without retries, so that a wrong URL or password is reported at once.
    pub async fn connect(
        url: &str,
        counter: &str,
        attempt: Duration,
        highest_in_use: Option<Timestamp>,
    ) -> Result<Self> {
        let counter = Any::new(url, counter)?.timeout(attempt);
        let once = counter.clone().retry_for(Duration::ZERO);
        if let Some(highest) = highest_in_use {
            once.check_above(highest).await?;
        } else if let Err(doubt) = once.check().await {
            // For a trial, any server that grants a value is good enough.
            once.oneshot(Count::ONE).await?;
            eprintln!("warning: the store may not be safe: {doubt:#}");
        }
        Ok(Self { counter: counter.retry_for(attempt), delay: None })
    }

    pub fn in_memory() -> Self {
        Self { counter: Memory::new().into(), delay: Some(Duration::from_millis(1)) }
    }

    /// Another counter on the same connections.
    pub fn sequence(&self, name: &str) -> Result<Self, store::Error> {
        Ok(Self { counter: self.counter.sequence(name)?, delay: self.delay })
    }

    pub async fn create(&self) -> Result<(), store::Error> {
        match self.counter.create().await {
            // An administrator may have created the counter. If not, the first request fails.
            Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
            result => result,
        }
    }

    pub async fn exists(&self) -> Result<bool, store::Error> {
        match self.counter.current().await {
            Err(error) if error.kind() == ErrorKind::NoCounter => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The service beneath a coalescer. It logs each failure once, however many callers share it.
    pub fn upstream(self) -> BoxService<Count, Range, BoxError> {
        let Self { counter, delay } = self;
        let log = move |reply: Result<Range, store::Error>| async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            Ok(reply.inspect_err(|error| eprintln!("store: {error:#}"))?)
        };
        counter.then(log).boxed()
    }
}
