//! Upstreams and tasks that take time, on Tokio's clock or in turns of its scheduler.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower::util::BoxService;
use tower::{Service, service_fn};
use tower_coalesce::{Count, Range, RangeError};

use super::Counter;

pub type Delayed = BoxService<Count, Range<u64>, RangeError>;

/// A [`Counter`] that grants at once, and replies when the future from `delay` is over.
pub fn delayed<F>(mut delay: impl FnMut(Count) -> F + Send + 'static) -> Delayed
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut counter = Counter::default();
    BoxService::new(service_fn(move |count| -> BoxFuture<'static, _> {
        let reply = counter.call(count);
        delay(count).then(|()| reply).boxed()
    }))
}

/// Goes to the back of the run queue, `turns` times. `yield_now` would wait for more than a turn.
pub async fn turns(turns: usize) {
    let mut turns = 0..turns;
    poll_fn(|cx| {
        turns.next().map_or(Poll::Ready(()), |_| {
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    })
    .await;
}

/// A current-thread runtime whose clock moves only when every task waits.
pub fn paused() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Runs `test` on a paused clock, so that it fails at once if it would hang.
#[track_caller]
pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let test = async { timeout(Duration::from_secs(1_000_000), test).await };
    paused().block_on(test).expect("the test hangs")
}

/// Awaits tasks one by one. `join_all` takes quadratic time once Tokio's budget is spent.
pub async fn outputs<T>(tasks: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    let mut outputs = Vec::new();
    for task in Vec::from_iter(tasks) {
        outputs.push(task.await.unwrap());
    }
    outputs
}
