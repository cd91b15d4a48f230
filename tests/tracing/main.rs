//! The `tracing` feature.

mod names;
mod outages;
mod spans;
mod subscribers;
mod warnings;

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, Once};

use tokio_test::task;
use tower::{BoxError, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// Records everything that a subscriber receives.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn write(&self, mut line: String, fields: impl FnOnce(&mut dyn tracing::field::Visit)) {
        fields(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Diary {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let parent = cx.span(id).unwrap().parent().map(|parent| parent.name());
        self.write(format!("open {} in {parent:?}", span.metadata().name()), |v| span.record(v));
    }

    fn on_follows_from(&self, _: &Id, cause: &Id, cx: Context<'_, S>) {
        self.write(format!("follows {}", cx.span(cause).unwrap().name()), |_| ());
    }

    fn on_record(&self, _: &Id, values: &Record<'_>, _: Context<'_, S>) {
        self.write("record".into(), |v| values.record(v));
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let span = cx.event_span(event).map(|span| span.name());
        self.write(format!("{} in {span:?}", event.metadata().level()), |v| event.record(v));
    }

    fn on_close(&self, id: Id, cx: Context<'_, S>) {
        self.write(format!("close {}", cx.span(&id).unwrap().name()), |_| ());
    }
}

fn subscribe(layer: impl Layer<Registry> + Send + Sync) -> DefaultGuard {
    // With a lone subscriber, callsites cache the interest of whichever thread meets them first.
    static KEEP_CALLSITES_ON: Once = Once::new();
    KEEP_CALLSITES_ON
        .call_once(|| tracing::subscriber::set_global_default(Registry::default()).unwrap());
    tracing::subscriber::set_default(Registry::default().with(layer))
}

/// The upstream runs `reply` on the second poll of each request.
fn traced(
    reply: fn(Count) -> Result<Range<u64>, BoxError>,
    test: impl FnOnce(Coalesce<u64>, &mut dyn FnMut(), &Diary),
) -> Vec<String> {
    let diary = Diary::default();
    let _default = subscribe(diary.clone());
    let (clock, worker) = CoalesceLayer::new().pair(service_fn(move |count| async move {
        tokio::task::yield_now().await;
        reply(count)
    }));
    let mut worker = task::spawn(worker);
    test(clock, &mut || _ = worker.poll(), &diary);
    drop(worker);
    diary.take()
}
