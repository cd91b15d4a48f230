use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures::FutureExt;
use tokio::task::{JoinSet, yield_now};
use tower::{BoxError, Layer, Service, service_fn};
use tower_coalesce::{CoalesceLayer, Count, Range, Sequences};

use crate::support::limit;

const KEYS: usize = 6;

#[derive(Default)]
struct Counter {
    last: AtomicU64,
    /// How many coalescers it has had.
    opens: AtomicU64,
    /// The highest value that a caller has got.
    seen: AtomicU64,
}

/// An upstream that is asked after its key was opened again fails the call.
fn over(counters: Arc<[Counter; KEYS]>) -> Sequences<usize, u64> {
    Sequences::new(move |key: usize| {
        let counters = counters.clone();
        async move {
            yield_now().await;
            let own = counters[key].opens.fetch_add(1, SeqCst) + 1;
            Ok::<_, BoxError>(CoalesceLayer::new().layer(service_fn(move |count: Count| {
                let counters = counters.clone();
                async move {
                    yield_now().await;
                    let counter = &counters[key];
                    assert_eq!(counter.opens.load(SeqCst), own, "two live coalescers");
                    Range::starting_at(counter.last.fetch_add(count.into(), SeqCst) + 1, count)
                }
            })))
        }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn key_never_has_two_live_coalescers_while_threads_open_and_evict_it() {
    let counters = Arc::<[Counter; KEYS]>::default();
    let map = over(counters.clone()).max_open(limit(1));
    let mut callers = JoinSet::new();
    for seed in 0..6 {
        let (map, counters) = (map.clone(), counters.clone());
        callers.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..3_000 {
                let key = random.usize(..KEYS);
                let floor = counters[key].seen.load(SeqCst);
                let value = match random.u8(..3) {
                    0 => map.fresh(&key).await,
                    1 => {
                        // The call outlives its handle.
                        let call = map.get(&key).await.unwrap().call(());
                        call.await
                    }
                    _ => {
                        drop(map.get(&key).now_or_never());
                        continue;
                    }
                };
                let value = value.unwrap();
                assert!(value > floor, "{value} after {floor}");
                counters[key].seen.fetch_max(value, SeqCst);
            }
        });
    }
    callers.join_all().await;
    assert!(counters.iter().all(|counter| counter.opens.load(SeqCst) > 1), "nothing was evicted");
}
