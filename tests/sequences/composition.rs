use std::fmt::Debug;
use std::future::ready;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::Request;
use axum::routing::get;
use futures::FutureExt;
use futures::executor::block_on;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_coalesce::{CoalesceLayer, Range, Sequences};

use crate::support::counter;

type Tenants = Sequences<String, u64>;

fn tenants() -> Tenants {
    Sequences::new(|_| ready(Ok::<_, BoxError>(counter(()))))
}

#[tokio::test]
async fn it_serves_axum_handlers_by_method_and_as_a_service() {
    async fn handler(State(tenants): State<Tenants>, Path(name): Path<String>) -> String {
        let first = tenants.fresh(name.as_str()).await.unwrap();
        let second = tenants.get(&name).await.unwrap().fresh().await.unwrap();
        let third = tenants.oneshot(name).await.unwrap();
        format!("{first} {second} {third}")
    }
    let app = Router::new().route("/{name}", get(handler)).with_state(tenants());
    for (path, expected) in [("/a", "1 2 3"), ("/b", "1 2 3"), ("/a", "4 5 6")] {
        let response = app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await;
        assert_eq!(to_bytes(response.unwrap().into_body(), 100).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn it_is_always_ready_and_its_future_can_be_sent_from_beneath_buffer() {
    fn shareable<S: Clone + Debug + Send + Sync + Unpin>(service: S) -> S {
        service
    }
    let mut stack = ServiceBuilder::new()
        .buffer(1)
        .timeout(Duration::from_secs(60))
        .load_shed()
        .service(shareable(tenants()));
    let task = tokio::spawn(async move { stack.ready().await?.call("a".to_owned()).await });
    assert_eq!(task.await.unwrap().unwrap(), 1);
}

#[test]
fn it_needs_no_tokio_and_a_forgotten_keys_worker_ends() {
    let (ended, workers) = std::sync::mpsc::channel();
    let map = Sequences::new(move |key: u64| {
        let upstream = service_fn(move |count| ready(Range::starting_at(key, count)));
        let (ids, worker) = CoalesceLayer::new().pair(upstream);
        let ended = ended.clone();
        std::thread::spawn(move || block_on(worker.map(|()| ended.send(key))));
        ready(Ok::<_, BoxError>(ids))
    });
    assert_eq!(block_on(map.fresh(&7)).unwrap(), 7);
    map.forget(&7);
    assert_eq!(workers.recv_timeout(Duration::from_secs(60)), Ok(7));
}
