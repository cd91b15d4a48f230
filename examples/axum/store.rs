//! The store that a URL names, or one in memory.

use std::time::Duration;

use anyhow::Result;
use tower::util::BoxService;
use tower::{BoxError, ServiceExt};
use tower_coalesce::store::{self, Any, ErrorKind, Memory};
use tower_coalesce::{Count, Range};

#[derive(Clone)]
pub struct Store {
    counter: Any,
    /// Added to each request, so that a counter in memory has batches to show.
    delay: Option<Duration>,
}

impl Store {
    /// Asks without retries, so that a wrong URL or password shows at the start.
    pub async fn connect(url: &str, counter: &str, attempt: Duration) -> Result<Self> {
        let counter = Any::new(url, counter)?.timeout(attempt);
        let once = counter.clone().retry_for(Duration::ZERO);
        if let Err(doubt) = once.check().await {
            // Any server that gives a value will do for a trial. In production, stop here.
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
            // Somebody who may do so can have made it. If not, the first request says so.
            Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
            result => result,
        }
    }

    /// The service beneath a coalescer, where a failure is seen once, however many callers share it.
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
