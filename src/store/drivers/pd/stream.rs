//! The shared gRPC stream to the leader, and the task that matches replies to requests.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::directory::{Directory, Leader};
use super::messages::{TsoRequest, TsoResponse};
use crate::Count;
use crate::store::failure::{Failure, Fault};
use crate::store::values::Block;
use crate::util::sync::Mutex;

/// How long to wait for the leader's reply before asking the other members for a new leader.
const LEADER_CHECK_DELAY: Duration = Duration::from_millis(200);

/// A handle to the stream's task. The task ends at its first failure, or when the last handle is
/// dropped.
#[derive(Clone)]
pub(super) struct Stream {
    requests: mpsc::UnboundedSender<Request>,
    task: AbortHandle,
    leader: Arc<Mutex<Leader>>,
}

struct Request {
    count: Count,
    reply: oneshot::Sender<Result<Block, Failure>>,
}

impl Stream {
    /// Spawns the task. The stream accepts requests immediately, and connects in the background.
    pub(super) fn open(leader: Leader, directory: Arc<Directory>) -> Self {
        let (requests, incoming) = mpsc::unbounded_channel();
        let leader = Arc::new(Mutex::new(leader));
        let task = Task { incoming, sent: VecDeque::new(), leader: leader.clone(), directory };
        Self { requests, task: tokio::spawn(task.run()).abort_handle(), leader }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.requests.is_closed()
    }

    pub(super) async fn request(&self, count: Count) -> Result<Block, Failure> {
        let (reply, receiver) = oneshot::channel();
        // If the task has ended, this drops `reply`.
        _ = self.requests.send(Request { count, reply });
        receiver.await.unwrap_or_else(|_| {
            Err(at_leader(&self.leader, Failure::new(Fault::Disconnected, "the stream was closed")))
        })
    }

    /// Aborts the task after a request has timed out, and returns that request's failure.
    pub(super) fn abort(&self, timeout: Duration) -> Failure {
        self.task.abort();
        at_leader(&self.leader, Failure::timeout("reply", timeout))
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.requests.same_channel(&other.requests)
    }
}

struct Task {
    incoming: mpsc::UnboundedReceiver<Request>,
    /// The unanswered requests, oldest first. Replies are matched to requests by order alone, so a
    /// cancelled request must stay in this queue until its reply arrives.
    sent: VecDeque<Request>,
    leader: Arc<Mutex<Leader>>,
    directory: Arc<Directory>,
}

impl Task {
    async fn run(mut self) {
        let failure = loop {
            let leader = self.leader.lock().clone();
            match self.serve(&leader).await {
                Ok(Some(successor)) => *self.leader.lock() = successor,
                Ok(None) => return,
                Err(failure) => break at_leader(&self.leader, failure),
            }
        };
        // Close the channel before failing the requests, so that their retries open a new stream.
        self.incoming.close();
        while let Some(request) = self.incoming.recv().await {
            self.sent.push_back(request);
        }
        for request in self.sent {
            _ = request.reply.send(Err(failure.clone()));
        }
    }

    /// Sends requests to `leader` until it is replaced, and returns the new leader. Returns `None`
    /// once every handle is dropped.
    async fn serve(&mut self, leader: &Leader) -> Result<Option<Leader>, Failure> {
        let Self { incoming, sent, directory, .. } = self;
        let Leader { member, cluster_id } = leader;

        let (outgoing, mut body) = mpsc::unbounded_channel();
        // A send error can be ignored, because `replies` reports the failed connection.
        let send = |count| _ = outgoing.send(TsoRequest::new(*cluster_id, count));
        // Resend the requests that the previous leader did not answer.
        sent.retain(|request| !request.reply.is_closed());
        sent.iter().for_each(|request| send(request.count));
        let body = stream::poll_fn(move |cx| body.poll_recv(cx));
        let mut replies = pin!(member.call("/pdpb.PD/Tso", body).try_flatten_stream());

        let await_successor = || async {
            sleep(LEADER_CHECK_DELAY).await;
            Box::pin(directory.find_successor(member)).await
        };
        let mut successor = pin!(await_successor());
        let mut refresh = pin!(directory.refresh(member));
        loop {
            tokio::select! {
                // Read replies first. Otherwise an unsolicited reply could be matched to a request
                // that was made after the reply arrived.
                biased;
                reply = replies.next() => {
                    let ended = || Failure::new(Fault::Disconnected, "ended the stream");
                    deliver_reply(sent, reply.ok_or_else(ended)??, *cluster_id)?;
                    successor.set(await_successor());
                }
                request = incoming.recv() => {
                    let Some(request) = request else { return Ok(None) };
                    send(request.count);
                    sent.push_back(request);
                }
                leader = &mut successor, if !sent.is_empty() => return Ok(Some(leader)),
                never = &mut refresh => return never,
            }
        }
    }
}

fn deliver_reply(
    sent: &mut VecDeque<Request>,
    reply: TsoResponse,
    cluster_id: u64,
) -> Result<(), Failure> {
    let request = sent.front().ok_or_else(|| Failure::bad_reply("sent a reply to no request"))?;
    let block = reply.into_block(cluster_id, request.count)?;
    if let Some(request) = sent.pop_front() {
        _ = request.reply.send(Ok(block));
    }
    Ok(())
}

/// Adds the leader's address to a failure. The error otherwise names only the listed server, which
/// is often not the leader.
fn at_leader(leader: &Mutex<Leader>, failure: Failure) -> Failure {
    failure.about(format!("leader {}", leader.lock().member))
}
