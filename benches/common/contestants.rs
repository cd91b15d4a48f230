//! The ways to get one value at a time from a range allocator.

use std::fmt;
use std::sync::Arc;

use batch_aint_one::{Batcher, BatchingPolicy, Limits, Processor};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_coalesce::{Coalesce, CoalesceLayer, Count, Range, Timestamp};

use super::Upstream;
use super::prometheus::Prometheus;

/// The layer's default, for everybody.
const MAX_BATCH: usize = 10_000;
/// More than any case has callers.
const MAX_QUEUED: usize = 65_536;

#[derive(Clone, Copy, PartialEq)]
pub enum Contestant {
    Layer,
    NoRegroup,
    Metrics,
    InFlight(usize),
    Channel,
    BatchAintOne,
    Direct,
}

pub trait Client: Clone + Send + Sync + 'static {
    fn get(&mut self) -> impl Future<Output = Timestamp> + Send;
}

/// Code that runs with a client. It is generic, so that no contestant pays for dynamic dispatch.
pub trait Job {
    type Output;

    fn run(self, client: impl Client) -> Self::Output;
}

impl Contestant {
    /// Needs a runtime context.
    pub fn enter<J: Job>(self, upstream: impl Upstream, job: J) -> J::Output {
        let layer = CoalesceLayer::new();
        match self {
            Self::Layer => job.run(layer.layer(upstream)),
            Self::NoRegroup => job.run(layer.regroup(false).layer(upstream)),
            Self::Metrics => {
                let (prometheus, clock) =
                    Prometheus::record(|| layer.metrics("bench").layer(upstream));
                let output = job.run(clock);
                assert!(prometheus.saw_calls(), "the layer did not use the recorder");
                output
            }
            Self::InFlight(requests) => {
                job.run(layer.max_in_flight(requests.try_into().unwrap()).layer(upstream))
            }
            Self::Channel => {
                let (sender, mut receiver) = mpsc::channel(MAX_QUEUED);
                tokio::spawn(async move {
                    let (mut upstream, mut batch) = (upstream, Vec::new());
                    while receiver.recv_many(&mut batch, MAX_BATCH).await > 0 {
                        serve(&mut upstream, &mut batch).await;
                    }
                });
                job.run(sender)
            }
            Self::BatchAintOne => {
                let limits = Limits::builder()
                    .max_batch_size(MAX_BATCH)
                    .max_key_concurrency(1)
                    .max_key_queued_items(MAX_QUEUED);
                let batcher = Batcher::builder()
                    .name("bench")
                    .processor(Direct(upstream))
                    .limits(limits.build())
                    .batching_policy(BatchingPolicy::Immediate);
                job.run(Arc::new(batcher.build()))
            }
            Self::Direct => job.run(Direct(upstream)),
        }
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Layer => "layer",
            Self::NoRegroup => "layer, no regrouping",
            Self::Metrics => "layer, metrics",
            Self::InFlight(requests) => return write!(f, "layer, {requests} in flight"),
            Self::Channel => "channel worker",
            Self::BatchAintOne => "batch-aint-one",
            Self::Direct => "direct",
        })
    }
}

impl Client for Coalesce {
    async fn get(&mut self) -> Timestamp {
        self.ready().await.unwrap().call(()).await.unwrap()
    }
}

type Reply = oneshot::Sender<Result<Timestamp, Arc<BoxError>>>;

/// The channel worker's body. It omits the layer's other work, such as skipping cancelled calls.
async fn serve(upstream: &mut impl Upstream, batch: &mut Vec<Reply>) {
    while let Some(count) = Count::new(batch.len() as u32) {
        match request(upstream, count).await.map_err(Arc::new) {
            Ok(range) => {
                let served = batch.drain(..range.count().min(count).get() as usize);
                for (reply, value) in served.zip(range.first().get()..) {
                    let _ = reply.send(Ok(Timestamp::new(value)));
                }
            }
            Err(error) => batch.drain(..).for_each(|reply| _ = reply.send(Err(error.clone()))),
        }
    }
}

async fn request(upstream: &mut impl Upstream, count: Count) -> Result<Range, BoxError> {
    upstream.ready().await?.call(count).await
}

impl Client for mpsc::Sender<Reply> {
    async fn get(&mut self) -> Timestamp {
        let (reply, answer) = oneshot::channel();
        // `try_send` is faster than `send` while the channel has capacity.
        if let Err(TrySendError::Full(reply)) = self.try_send(reply) {
            self.send(reply).await.unwrap();
        }
        answer.await.unwrap().unwrap()
    }
}

#[derive(Clone)]
struct Direct<S>(S);

impl<S: Upstream> Client for Direct<S> {
    async fn get(&mut self) -> Timestamp {
        request(&mut self.0, Count::ONE).await.unwrap().first()
    }
}

impl<S: Upstream> Processor for Direct<S> {
    type Key = ();
    type Input = ();
    type Output = Timestamp;
    type Error = String;
    type Resources = ();

    async fn acquire_resources(&self, (): ()) -> Result<(), String> {
        Ok(())
    }

    async fn process(
        &self,
        (): (),
        inputs: impl Iterator<Item = ()> + Send,
        (): (),
    ) -> Result<Vec<Timestamp>, String> {
        let count = Count::new(inputs.count() as u32).ok_or("empty batch")?;
        let range = request(&mut self.0.clone(), count).await.map_err(|error| error.to_string())?;
        let first = range.first().get();
        Ok((first..first + u64::from(range.count())).map(Timestamp::new).collect())
    }
}

impl<S: Upstream> Client for Arc<Batcher<Direct<S>>> {
    async fn get(&mut self) -> Timestamp {
        self.add((), ()).await.unwrap()
    }
}
