//! What the `tracing` feature records.

use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, field, warn};

use crate::error::{Error, ErrorKind};
use crate::util::clock;
use crate::util::sync::Mutex;
use crate::util::unwind::{Panic, contain};
use crate::value::{Count, Grant};

const TARGET: &str = "tower_coalesce";
/// The least time between two warnings of one kind, for an upstream that fails now and then.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// The span in which a call was made. It is held open until the call's first request leaves,
/// because some subscribers panic if a span closes while it is being linked.
pub(crate) struct Origin(Span);

impl Origin {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        let span = (Level::INFO <= LevelFilter::current()).then(Span::current)?;
        (!span.is_disabled()).then(|| Self(span))
    }
}

/// The origins of a few calls, by index. It takes no room until there is one.
#[derive(Default)]
pub(crate) struct Origins(Mutex<Vec<Option<Origin>>>);

impl Origins {
    pub(crate) fn set(&self, index: usize, len: usize, origin: Origin) {
        let mut origins = self.0.lock();
        origins.resize_with(len, || None);
        origins[index] = Some(origin);
    }

    pub(crate) fn take(&self, index: usize) -> Option<Origin> {
        self.0.lock().get_mut(index)?.take()
    }
}

/// The span of a request, while it is in flight.
#[derive(Default)]
pub(crate) struct RequestSpan(Option<Span>);

impl RequestSpan {
    pub(crate) fn begin(&mut self, tracer: &Tracer, count: Count, mut origins: Vec<Origin>) {
        quietly(|| {
            // A request belongs to all its callers, so it is the child of none.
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
                origins.sort_unstable_by_key(|origin| origin.0.id().map(|id| id.into_u64()));
                for same in origins.chunk_by(|a, b| a.0.id() == b.0.id()) {
                    span.follows_from(&same[0].0);
                }
            }
        });
        // One by one, since a second panic during the first would abort.
        origins.into_iter().for_each(|origin| quietly(|| drop(origin)));
    }

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let entered = contain(|| self.0.as_ref().map(Span::enter));
        let result = f();
        quietly(|| drop(entered));
        result
    }

    /// `Ok(None)` is a reply that could not be checked.
    pub(crate) fn end(&mut self, reply: &Result<Option<Grant>, Error>, tracer: &mut Tracer) {
        let span = self.0.get_or_insert_with(Span::none);
        quietly(|| match reply {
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
        quietly(|| _ = span.record("outcome", outcome));
        quietly(|| drop(span));
    }
}

/// Reports when requests start to fail and when they recover, but not each failure.
#[derive(Default)]
pub(crate) struct Tracer {
    name: Option<String>,
    /// For errors, regressions and panics, so that a warning of one kind hides no other.
    kinds: [Warning; 3],
    /// Since the last note of a recovery.
    failed_requests: u64,
}

#[derive(Default)]
struct Warning {
    /// Whether it was given and no request has succeeded since.
    stands: bool,
    given: Option<Instant>,
}

impl Tracer {
    pub(crate) fn new(name: Option<&str>) -> Self {
        Self { name: name.map(String::from), ..Self::default() }
    }

    pub(crate) fn closed(&self, error: &Error) {
        quietly(|| warn!(target: TARGET, name = self.name, cause = cause(error), "{error}"));
    }

    /// For a panic that no caller gets to see.
    pub(crate) fn panicked_in_drop(&self, cause: Panic) {
        let name = &self.name;
        quietly(|| warn!(target: TARGET, name, %cause, "upstream panicked in a destructor"));
    }

    fn failed(&mut self, span: &Span, error: &Error) {
        self.failed_requests += 1;
        let warning = &mut self.kinds[match error.kind() {
            ErrorKind::Regressed => 1,
            ErrorKind::Panicked => 2,
            _ => 0,
        }];
        let now = clock::now();
        let is_recent =
            warning.given.zip(now).is_some_and(|(given, now)| now - given < QUIET_PERIOD);
        if !warning.stands && !is_recent {
            *warning = Warning { stands: true, given: now };
            warn!(target: TARGET, parent: span, name = self.name, cause = cause(error), "{error}");
        }
    }

    fn succeeded(&mut self, span: &Span) {
        if self.kinds.iter().any(|warning| warning.stands) {
            self.kinds.iter_mut().for_each(|warning| warning.stands = false);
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

/// The whole chain of sources, since not every subscriber follows it.
fn cause(error: &Error) -> Option<field::DisplayValue<String>> {
    crate::error::sources(error).map(field::display)
}

fn quietly(f: impl FnOnce()) {
    let _ = contain(f);
}
