//! The spans and events that the `tracing` feature records.

use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, field, warn};

use crate::error::{Error, ErrorKind};
use crate::util::clock;
use crate::util::sync::Mutex;
use crate::util::unwind::{Panic, contain};
use crate::value::{Count, Grant};

const TARGET: &str = "tower_coalesce";
/// The minimum time between two warnings of one kind, for an upstream that fails intermittently.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// The span in which a call was made. It is kept open until the call's first request is sent,
/// because some subscribers panic if a span closes while it is being linked.
pub(crate) struct CallerSpan(Span);

impl CallerSpan {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        let span = (Level::INFO <= LevelFilter::current()).then(Span::current)?;
        (!span.is_disabled()).then(|| Self(span))
    }
}

/// The caller spans of one page, by cell index. It allocates only when the first span is stored.
#[derive(Default)]
pub(crate) struct CallerSpans(Mutex<Vec<Option<CallerSpan>>>);

impl CallerSpans {
    pub(crate) fn set(&self, index: usize, len: usize, caller_span: CallerSpan) {
        let mut caller_spans = self.0.lock();
        caller_spans.resize_with(len, || None);
        caller_spans[index] = Some(caller_span);
    }

    pub(crate) fn take(&self, index: usize) -> Option<CallerSpan> {
        self.0.lock().get_mut(index)?.take()
    }
}

/// The span of a request, while it is in flight.
#[derive(Default)]
pub(crate) struct RequestSpan(Option<Span>);

impl RequestSpan {
    pub(crate) fn begin(
        &mut self,
        tracer: &Tracer,
        count: Count,
        mut caller_spans: Vec<CallerSpan>,
    ) {
        ignore_panic(|| {
            // A request belongs to all of its callers, so its span has no parent.
            let span = self.0.insert(tracing::info_span!(
                target: TARGET,
                parent: None,
                "coalesced_request",
                name = tracer.name,
                count = count.get(),
                granted = field::Empty,
                outcome = field::Empty,
            ));
            if !span.is_disabled() {
                caller_spans
                    .sort_unstable_by_key(|caller_span| caller_span.0.id().map(|id| id.into_u64()));
                for same in caller_spans.chunk_by(|a, b| a.0.id() == b.0.id()) {
                    span.follows_from(&same[0].0);
                }
            }
        });
        // Drop each span separately, because a second panic during unwinding would abort.
        caller_spans.into_iter().for_each(|caller_span| ignore_panic(|| drop(caller_span)));
    }

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let entered = contain(|| self.0.as_ref().map(Span::enter));
        let result = f();
        ignore_panic(|| drop(entered));
        result
    }

    /// `Ok(None)` is a reply that could not be checked.
    pub(crate) fn end(&mut self, reply: &Result<Option<Grant>, Error>, tracer: &mut Tracer) {
        let span = self.0.get_or_insert_with(Span::none);
        ignore_panic(|| match reply {
            Ok(Some(grant)) => {
                tracer.succeeded(span);
                span.record("granted", grant.count.get());
            }
            Ok(None) => {}
            Err(error) => tracer.failed(span, error),
        });
        self.close(match reply.as_ref().map_err(Error::kind) {
            Ok(Some(_)) => "ok",
            Ok(None) => "overtaken",
            Err(ErrorKind::Regressed) => "regressed",
            Err(ErrorKind::Panicked) => "panicked",
            Err(_) => "error",
        });
    }

    pub(crate) fn end_without_reply(&mut self) {
        self.close("dropped");
    }

    fn close(&mut self, outcome: &str) {
        let Some(span) = self.0.take() else { return };
        ignore_panic(|| _ = span.record("outcome", outcome));
        ignore_panic(|| drop(span));
    }
}

/// Reports when requests start to fail and when they recover, but not each failure.
#[derive(Default)]
pub(crate) struct Tracer {
    name: Option<String>,
    /// One warning each for errors, regressions and panics, so that one kind does not hide another.
    kinds: [Warning; 3],
    /// The number of failures since the last recovery was logged.
    failed_requests: u64,
}

#[derive(Default)]
struct Warning {
    /// Whether the warning was logged and no request has succeeded since.
    is_active: bool,
    logged_at: Option<Instant>,
}

impl Tracer {
    pub(crate) fn new(name: Option<&str>) -> Self {
        Self { name: name.map(String::from), ..Self::default() }
    }

    pub(crate) fn closed(&self, error: &Error) {
        ignore_panic(|| warn!(target: TARGET, name = self.name, cause = cause(error), "{error}"));
    }

    /// Logs a panic that no caller will see.
    pub(crate) fn panicked_in_drop(&self, cause: Panic) {
        let name = &self.name;
        ignore_panic(|| warn!(target: TARGET, name, %cause, "upstream panicked in a destructor"));
    }

    fn failed(&mut self, span: &Span, error: &Error) {
        self.failed_requests += 1;
        let warning = &mut self.kinds[match error.kind() {
            ErrorKind::Regressed => 1,
            ErrorKind::Panicked => 2,
            _ => 0,
        }];
        let now = clock::now();
        let is_recent = warning
            .logged_at
            .zip(now)
            .is_some_and(|(logged_at, now)| now - logged_at < QUIET_PERIOD);
        if !warning.is_active && !is_recent {
            *warning = Warning { is_active: true, logged_at: now };
            warn!(target: TARGET, parent: span, name = self.name, cause = cause(error), "{error}");
        }
    }

    fn succeeded(&mut self, span: &Span) {
        if self.kinds.iter().any(|warning| warning.is_active) {
            self.kinds.iter_mut().for_each(|warning| warning.is_active = false);
            let failed_requests = std::mem::take(&mut self.failed_requests);
            tracing::info!(
                target: TARGET,
                parent: span,
                name = self.name,
                failed_requests,
                "upstream requests succeed again"
            );
        }
    }
}

/// Logs that a store continues a plain counter on a server that has gained a replica.
#[cfg(feature = "store")]
pub(crate) fn warn_of_replica(problem: &str) {
    let what = "the store continues on this server only, and new processes will refuse it";
    ignore_panic(|| warn!(target: TARGET, problem, "{what}"));
}

/// Formats the whole chain of sources, because not every subscriber follows it.
fn cause(error: &Error) -> Option<field::DisplayValue<String>> {
    crate::error::sources(error).map(field::display)
}

fn ignore_panic(f: impl FnOnce()) {
    let _ = contain(f);
}
