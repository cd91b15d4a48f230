//! The one stream of requests to the leader, and the task that matches its replies to them.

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

/// How long the leader may owe a reply before the others are asked whether it still leads.
const PATIENCE: Duration = Duration::from_millis(200);

/// A handle on the task, which ends at its first failure or when the last handle has gone.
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
    /// Takes requests at once, and connects in the background.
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
            Err(blame(&self.leader, Failure::new(Fault::Disconnected, "the stream was closed")))
        })
    }

    /// Ends the task, as a request has had no reply in `timeout`.
    pub(super) fn give_up(&self, timeout: Duration) -> Failure {
        self.task.abort();
        blame(&self.leader, Failure::timeout("reply", timeout))
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.requests.same_channel(&other.requests)
    }
}

struct Task {
    incoming: mpsc::UnboundedReceiver<Request>,
    /// Oldest first, which is all that ties a reply to its request. So one whose caller has gone
    /// keeps its place.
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
                Err(failure) => break blame(&self.leader, failure),
            }
        };
        // Closed first, so that those who try again open another stream.
        self.incoming.close();
        while let Some(request) = self.incoming.recv().await {
            self.sent.push_back(request);
        }
        for request in self.sent {
            _ = request.reply.send(Err(failure.clone()));
        }
    }

    /// Talks to one leader. Returns its successor, or `None` once there is no handle left.
    async fn serve(&mut self, leader: &Leader) -> Result<Option<Leader>, Failure> {
        let Self { incoming, sent, directory, .. } = self;
        let Leader { member, cluster_id } = leader;

        let (outgoing, mut body) = mpsc::unbounded_channel();
        // If the connection has failed, `replies` will tell.
        let send = |count| _ = outgoing.send(TsoRequest::new(*cluster_id, count));
        // What an earlier leader left unanswered.
        sent.retain(|request| !request.reply.is_closed());
        sent.iter().for_each(|request| send(request.count));
        let body = stream::poll_fn(move |cx| body.poll_recv(cx));
        let mut replies = pin!(member.call("/pdpb.PD/Tso", body).try_flatten_stream());

        let await_successor = || async {
            sleep(PATIENCE).await;
            Box::pin(directory.find_successor(member)).await
        };
        let mut successor = pin!(await_successor());
        let mut refresh = pin!(directory.refresh(member));
        loop {
            tokio::select! {
                // A reply that is here already must not be matched with a request that is not.
                biased;
                reply = replies.next() => {
                    let ended = || Failure::new(Fault::Disconnected, "ended the stream");
                    answer(sent, reply.ok_or_else(ended)??, *cluster_id)?;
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

fn answer(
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

/// The leader is often not the node that an error names.
fn blame(leader: &Mutex<Leader>, failure: Failure) -> Failure {
    failure.about(format!("leader {}", leader.lock().member))
}
