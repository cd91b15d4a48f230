//! The fence of `wait_for_replicas`: one pipeline of `WAIT`, the write, and `WAIT` again.
//!
//! A replica follows one primary at a time. The second wait proves that this server still had its
//! replicas after the write. The first wait rejects a write that a new primary made before it had
//! any, while the old primary could still pass its own fence.
//!
//! `WAIT` blocks its connection, so the requests that are ready together share one pair of waits.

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

#[derive(Clone, Copy)]
pub(super) struct Wait {
    replicas: u32,
    /// The time limit of each wait.
    milliseconds: u32,
}

impl Wait {
    /// Returns `None` for zero replicas. `timeout` is the time limit of the whole attempt.
    pub(super) fn new(replicas: u32, timeout: Duration) -> Option<Self> {
        // A request may have to wait for both waits of the previous batch, and then for its own
        // two. It should still have time to report the number of replicas. Zero would mean no
        // limit.
        let milliseconds = || u32::try_from(timeout.as_millis() / 5).unwrap_or(u32::MAX).max(1);
        (replicas > 0).then(|| Self { replicas, milliseconds: milliseconds() })
    }

    /// Returns a fence that serves both requests. Clones of a store share a connection, and may
    /// have different settings. A request with a shorter limit still has its own timeout.
    fn combined(self, other: Self) -> Self {
        Self {
            replicas: self.replicas.max(other.replicas),
            milliseconds: self.milliseconds.max(other.milliseconds),
        }
    }
}

/// The replies to one command, and to the waits before and after it.
pub(super) struct Replies {
    command: Value,
    waits: [Value; 2],
}

/// Returns the command's reply if it is an error, or if both waits reached the fence.
pub(super) fn verify(replies: Replies, fence: Wait) -> Result<Value, Failure> {
    // `WAIT` can succeed after a command that failed or was redirected.
    if matches!(replies.command, Value::ServerError(_)) {
        return Ok(replies.command);
    }
    for wait in replies.waits {
        let what = || "cannot run WAIT, which `wait_for_replicas` needs".to_owned();
        let Integer(reached) = decode(wait, what).map_err(|mut failure| {
            // This failure concerns every counter, and must not be mistaken for a failure of the
            // command.
            if let Fault::Counter(kind @ (ErrorKind::Denied | ErrorKind::Other)) = failure.fault {
                failure.fault = Fault::Permanent(kind);
            }
            failure
        })?;
        if reached < fence.replicas.into() {
            let Wait { replicas, milliseconds } = fence;
            let what = format!(
                "too few replicas: {reached} answered in {milliseconds} ms, and \
                 `wait_for_replicas` is {replicas}"
            );
            return Err(Failure::new(Fault::Unavailable, what));
        }
    }
    Ok(replies.command)
}

/// Sends a connection's fenced commands, one batch at a time.
pub(super) struct Batcher(mpsc::UnboundedSender<Queued>);

struct Queued {
    command: Cmd,
    is_asking: bool,
    fence: Wait,
    replies: oneshot::Sender<RedisResult<Replies>>,
}

impl Batcher {
    /// The batches run in a task, so that a cancelled request does not cancel the others.
    pub(super) fn spawn(mut client: MultiplexedConnection, tasks: &mut JoinSet<()>) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Queued>();
        tasks.spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
                batch.retain(|queued| !queued.replies.is_closed());
                send_batch(&mut client, std::mem::take(&mut batch)).await;
            }
        });
        Self(sender)
    }

    pub(super) async fn send(
        &self,
        command: Cmd,
        is_asking: bool,
        fence: Wait,
    ) -> RedisResult<Replies> {
        let (replies, receiver) = oneshot::channel();
        // If the task has ended with its runtime, the receiver reports that.
        _ = self.0.send(Queued { command, is_asking, fence, replies });
        receiver.await.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::BrokenPipe).into()))
    }
}

async fn send_batch(client: &mut MultiplexedConnection, batch: Vec<Queued>) {
    let Some(fence) = batch.iter().map(|it| it.fence).reduce(Wait::combined) else { return };
    let (mut pipeline, mut waiters) = (pipe(), Vec::with_capacity(batch.len()));
    pipeline.cmd("WAIT").arg(fence.replicas).arg(fence.milliseconds);
    for Queued { command, is_asking, replies, .. } in batch {
        if is_asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(command);
        waiters.push((is_asking, replies));
    }
    pipeline.cmd("WAIT").arg(fence.replicas).arg(fence.milliseconds);

    match client.send_packed_commands(&pipeline, 0, pipeline.len()).await {
        Ok(values) => {
            // A missing value becomes `Nil`, which is reported as a malformed reply.
            let mut values = values.into_iter();
            let waits = [values.next(), values.next_back()].map(|it| it.unwrap_or(Value::Nil));
            for (is_asking, waiter) in waiters {
                let command = match is_asking {
                    true => reply_after_asking(&mut values),
                    false => values.next().unwrap_or(Value::Nil),
                };
                _ = waiter.send(Ok(Replies { command, waits: waits.clone() }));
            }
        }
        Err(error) => waiters.into_iter().for_each(|(_, it)| _ = it.send(Err(error.clone()))),
    }
}
