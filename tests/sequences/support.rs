use std::collections::BTreeMap;
use std::future::ready;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_test::task::{self, Spawn};
use tower::{BoxError, Layer, service_fn};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Error, Range, Sequences};

pub fn limit(keys: usize) -> NonZeroUsize {
    NonZeroUsize::new(keys).unwrap()
}

/// A counter from 1, whose upstream owns `held`. If no call was made, `held` is dropped with the
/// last handle.
pub fn counter(held: impl Send + 'static) -> Coalesce<u64> {
    let mut last = 0;
    CoalesceLayer::new().layer(service_fn(move |count: Count| {
        let _held = &held;
        last += u64::from(count.get());
        ready(Range::ending_at(last, count))
    }))
}

/// A coalescer that a test can identify by its `latest` value.
pub fn marked(mark: u64) -> Coalesce<u64> {
    let coalescer = counter(());
    coalescer.observe(mark);
    coalescer
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A map whose opens end at once, and which knows the keys whose upstreams exist.
pub struct Tracked {
    pub map: Sequences<u32, u64>,
    live: Arc<Mutex<BTreeMap<u32, Arc<()>>>>,
}

impl Tracked {
    pub fn new(max_open: usize) -> Self {
        let live = Arc::new(Mutex::new(BTreeMap::<u32, Arc<()>>::new()));
        let shared = live.clone();
        let map = Sequences::new(move |key| {
            let token = shared.lock().unwrap().entry(key).or_default().clone();
            ready(Ok::<_, BoxError>(counter(token)))
        });
        Self { map: map.max_open(limit(max_open)), live }
    }

    pub fn get(&self, key: u32) -> Coalesce<u64> {
        self.map.get(&key).now_or_never().unwrap().unwrap()
    }

    pub fn touch(&self, keys: impl IntoIterator<Item = u32>) {
        keys.into_iter().for_each(|key| drop(self.get(key)));
    }

    /// In order, and once for each upstream.
    pub fn live(&self) -> Vec<u32> {
        let mut live = self.live.lock().unwrap();
        live.retain(|_, token| Arc::strong_count(token) > 1);
        live.iter().flat_map(|(&key, token)| vec![key; Arc::strong_count(token) - 1]).collect()
    }
}

pub type Get = Spawn<BoxFuture<'static, Result<Coalesce<u64>, Error>>>;
pub type Open = oneshot::Sender<Result<Coalesce<u64>, BoxError>>;

/// A map whose opens the test completes by hand. An open panics if the test drops its sender.
pub struct Scripted {
    pub map: Sequences<String, u64>,
    opens: Arc<Mutex<Vec<Open>>>,
}

impl Scripted {
    pub fn new() -> Self {
        let opens = Arc::new(Mutex::new(Vec::new()));
        let shared = opens.clone();
        let map = Sequences::new(move |_| {
            let (open, answer) = oneshot::channel();
            shared.lock().unwrap().push(open);
            async { answer.await.expect("no answer") }
        });
        Self { map, opens }
    }

    /// A caller who has been polled once, and waits.
    #[track_caller]
    pub fn waiting(&self, key: &'static str) -> Get {
        let map = self.map.clone();
        let mut get = task::spawn(async move { map.get(key).await }.boxed());
        assert!(get.poll().is_pending());
        get
    }

    /// The opens since the last call, of which there must be `N`.
    #[track_caller]
    pub fn opens<const N: usize>(&self) -> [Open; N] {
        std::mem::take(&mut *self.opens.lock().unwrap()).try_into().unwrap()
    }

    /// The mark of an open key's coalescer.
    #[track_caller]
    pub fn mark(&self, key: &str) -> Option<u64> {
        self.map.get(key).now_or_never().expect("it is not open").unwrap().latest()
    }
}

/// The result of a caller who must have been woken.
#[track_caller]
pub fn answer(mut get: Get) -> Result<Option<u64>, Error> {
    assert!(get.is_woken());
    tokio_test::assert_ready!(get.poll()).map(|coalescer| coalescer.latest())
}
