//! Sends fenced writes as one pipeline of `WAIT`, the writes, and `WAIT` again.
//!
//! `WAIT` covers only the writes of its own connection, and blocks that connection. So the writes
//! that are ready together share one pair of waits.

use std::io;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisResult, Value, pipe};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::reply::{Integer, decode, reply_after_asking};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Bounds the memory that one pipeline takes, here and in the server.
const MAX_BATCH: usize = 4096;
/// A probe delays its batch for this long if the replica is still down.
const LONGEST_PROBE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) replicas: u32,
    /// The time limit of each wait.
    pub(super) limit: Duration,
    /// The number for a third, shorter wait, which is only to count the replicas.
    pub(super) probe: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Acknowledged {
    /// How many replicas answered both before and after the write.
    pub(super) reached: u32,
    /// The most replicas that a wait showed to have a recent write.
    pub(super) keeping_up: u32,
}

/// The reply to one command, and the result of its waits.
pub(super) type Replies = (Value, Result<Acknowledged, Failure>);

/// Sends a connection's fenced commands, one batch at a time.
pub(super) struct Batcher(mpsc::UnboundedSender<Queued>);

struct Queued {
    command: Cmd,
    is_asking: bool,
    wait: Wait,
    replies: oneshot::Sender<RedisResult<Replies>>,
}

impl Batcher {
    /// The batches run in a task, so that a cancelled request does not cancel the others.
    pub(super) fn spawn(client: MultiplexedConnection, tasks: &mut JoinSet<()>) -> Self {
        let (sender, queue) = mpsc::unbounded_channel();
        tasks.spawn(Sender { client, has_written: false, shortfall: None }.run(queue));
        Self(sender)
    }

    pub(super) async fn send(
        &self,
        command: Cmd,
        is_asking: bool,
        wait: Wait,
    ) -> RedisResult<Replies> {
        let (replies, receiver) = oneshot::channel();
        // If the task has ended with its runtime, the receiver reports that.
        _ = self.0.send(Queued { command, is_asking, wait, replies });
        receiver.await.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::BrokenPipe).into()))
    }
}

struct Sender {
    client: MultiplexedConnection,
    /// Whether the previous batch wrote. Otherwise the first wait counts frozen replicas too.
    has_written: bool,
    /// The previous batch's time limit and result, if it reached too few replicas.
    shortfall: Option<(Duration, Acknowledged)>,
}

impl Sender {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Queued>) {
        loop {
            // The writes that queued behind a shortfall would only repeat it, with an outdated fence.
            let shortfall = self.shortfall.take().filter(|_| !queue.is_empty());
            let mut batch = Vec::new();
            if queue.recv_many(&mut batch, MAX_BATCH).await == 0 {
                return;
            }
            let repeats = |wait: Wait| {
                shortfall.filter(|(limit, it)| wait.limit <= *limit && wait.replicas > it.reached)
            };
            let batch = batch.into_iter().filter_map(|queued| match repeats(queued.wait) {
                Some((_, result)) => {
                    queued.replies.send(Ok((Value::Nil, Ok(result)))).ok().and(None)
                }
                None => (!queued.replies.is_closed()).then_some(queued),
            });
            self.send(batch.collect()).await;
        }
    }

    async fn send(&mut self, batch: Vec<Queued>) {
        // A request with a shorter limit still has its own timeout.
        let combine = |a: Wait, b: Wait| Wait {
            replicas: a.replicas.max(b.replicas),
            limit: a.limit.max(b.limit),
            probe: a.probe.max(b.probe),
        };
        let Some(wait) = batch.iter().map(|it| it.wait).reduce(combine) else { return };
        // Zero would mean no limit.
        let milliseconds =
            |limit: Duration| u32::try_from(limit.as_millis()).unwrap_or(u32::MAX).max(1);
        let (mut pipeline, mut waiters) = (pipe(), Vec::with_capacity(batch.len()));
        pipeline.cmd("WAIT").arg(wait.replicas).arg(milliseconds(wait.limit));
        for Queued { command, is_asking, replies, .. } in batch {
            if is_asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command);
            waiters.push((is_asking, replies));
        }
        pipeline.cmd("WAIT").arg(wait.replicas).arg(milliseconds(wait.limit));
        if let Some(replicas) = wait.probe {
            pipeline.cmd("WAIT").arg(replicas).arg(milliseconds(LONGEST_PROBE.min(wait.limit / 4)));
        }

        let mut values = match self.client.send_packed_commands(&pipeline, 0, pipeline.len()).await
        {
            Ok(values) => values.into_iter(),
            Err(error) => {
                return waiters.into_iter().for_each(|(_, it)| _ = it.send(Err(error.clone())));
            }
        };
        let probe = wait.probe.and_then(|_| count(values.next_back()).ok()).unwrap_or(0);
        let waits =
            count(values.next()).and_then(|before| Ok((before, count(values.next_back())?)));
        let next_reply = |(is_asking, waiter)| match is_asking {
            true => (reply_after_asking(&mut values), waiter),
            false => (values.next().unwrap_or(Value::Nil), waiter),
        };
        let replies: Vec<_> = waiters.into_iter().map(next_reply).collect();

        let waits = waits.map(|(before, after)| Acknowledged {
            reached: before.min(after),
            keeping_up: after.max(probe).max(if self.has_written { before } else { 0 }),
        });
        self.shortfall =
            waits.clone().ok().filter(|it| it.reached < wait.replicas).map(|it| (wait.limit, it));
        self.has_written = replies.iter().any(|(reply, _)| !matches!(reply, Value::ServerError(_)));
        for (reply, waiter) in replies {
            _ = waiter.send(Ok((reply, waits.clone())));
        }
    }
}

/// Reads the reply to `WAIT`. A missing reply is reported as malformed.
fn count(reply: Option<Value>) -> Result<u32, Failure> {
    let what = || {
        "cannot run WAIT, which the fence needs; allow it, or accept that a failover can repeat \
         values with `?wait_for_replicas=0`"
            .to_owned()
    };
    let Integer(count) = decode(reply.unwrap_or(Value::Nil), what).map_err(|mut failure| {
        // This failure concerns every counter, and must not be mistaken for a failure of the command.
        if let Fault::Counter(kind @ (ErrorKind::Denied | ErrorKind::Other)) = failure.fault {
            failure.fault = Fault::Permanent(kind);
        }
        failure
    })?;
    Ok(count.try_into().unwrap_or(0))
}
