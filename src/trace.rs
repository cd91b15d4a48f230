//! What the `tracing` feature records. `trace_off.rs` stands in for this without the feature.

use tracing::{Id, Span, field};

use crate::queue::Answer;
use crate::shared::Shared;
use crate::{Count, Error, ErrorKind};

const TARGET: &str = "tower_coalesce";

/// The span in which a call was made. Only its id is kept, which does not hold it open.
#[derive(Default)]
pub(crate) struct Origin(Option<Id>);

impl Origin {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(tracing::dispatcher::get_default(|subscriber| subscriber.current_span().id().cloned()))
    }
}

/// The span of the request in flight, if there is one.
#[derive(Default)]
pub(crate) struct RequestSpan(Option<Span>);

impl RequestSpan {
    pub(crate) fn begin(&mut self, count: Count, shared: &Shared) {
        // A request belongs to all its callers, so it is the child of none.
        let span = tracing::info_span!(
            target: TARGET,
            parent: None,
            "coalesced_request",
            count = count.get(),
            granted = field::Empty,
            outcome = field::Empty,
        );
        if !span.is_disabled() {
            let mut origins: Vec<Id> = shared
                .with(|queue| queue.origins().filter_map(|origin| origin.0.clone()).collect());
            origins.sort_unstable_by_key(Id::into_u64);
            origins.dedup();
            for origin in origins {
                span.follows_from(origin);
            }
        }
        self.0 = Some(span);
    }

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let _entered = self.0.as_ref().map(Span::enter);
        f()
    }

    pub(crate) fn end(&mut self, reply: &Answer) {
        let Some(span) = self.0.take() else { return };
        let outcome = match reply {
            Ok(grant) => {
                span.record("granted", grant.count.get());
                "ok"
            }
            Err(error) if error.kind() == ErrorKind::Upstream => "error",
            Err(error) => {
                tracing::warn!(target: TARGET, parent: &span, cause = cause(error), "{error}");
                if error.kind() == ErrorKind::Regressed { "regressed" } else { "panicked" }
            }
        };
        span.record("outcome", outcome);
    }

    pub(crate) fn end_without_reply(&mut self) {
        if let Some(span) = self.0.take() {
            span.record("outcome", "dropped");
        }
    }
}

pub(crate) fn closed(error: &Error) {
    tracing::warn!(target: TARGET, cause = cause(error), "{error}");
}

/// For a panic that no caller gets to see.
pub(crate) fn panicked_in_drop(panic: crate::error::Panic) {
    tracing::warn!(target: TARGET, cause = %panic, "upstream panicked in a destructor");
}

fn cause(error: &Error) -> Option<&(dyn std::error::Error + 'static)> {
    std::error::Error::source(error)
}
