//! Discovers the cluster's members and its leader, by sending `GetMembers` queries.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt, once};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::grpc::{Member, not_pd};
use super::messages::{GetMembersRequest, GetMembersResponse};
use crate::store::failure::{Failure, Fault};
use crate::util::sync::Mutex;

/// How long to wait for an answer before sending another query in parallel. A query to a frozen
/// member hangs, and during an election a query to any member can hang.
const STAGGER: Duration = Duration::from_millis(100);
/// Limits the unanswered queries of a search, because each holds a connection.
const MAX_QUERIES: usize = 32;
const REFRESH_EVERY: Duration = Duration::from_secs(60);

/// The member that was reported as the leader. The report may be out of date.
#[derive(Clone)]
pub(super) struct Leader {
    pub(super) member: Member,
    pub(super) cluster_id: u64,
}

#[derive(Default)]
pub(super) struct Directory {
    /// The cluster ID in the first answer. Every later answer must have the same ID.
    cluster_id: OnceLock<u64>,
    /// The members in the latest answer.
    members: Mutex<Vec<Member>>,
    /// Counts the searches, so that each starts at a different member. A member that is cut off from
    /// the cluster may report an old leader indefinitely.
    searches: AtomicUsize,
}

impl Directory {
    /// Asks `listed` and the known members, until one names a leader or all have failed.
    pub(super) async fn find_leader(&self, listed: Member) -> Result<Leader, Failure> {
        let mut members = self.others(&listed);
        members.insert(0, listed);
        let mut failures = vec![None; members.len()];
        let mut search = Search::new(self, &members);
        while failures.iter().any(Option::is_none) {
            match search.next_answer().await {
                (_, Ok(leader)) => return Ok(leader),
                (index, Err(failure)) => failures[index] = Some(failure),
            }
        }

        // Prefer a transient failure, such as an election. The request is then retried, even if
        // `listed` failed permanently.
        let mut failures: Vec<_> = failures.into_iter().flatten().collect();
        let index = failures.iter().position(|it| it.fault == Fault::Unavailable).unwrap_or(0);
        let failure = failures.swap_remove(index);
        Err(if index == 0 { failure } else { failure.about(format!("member {}", members[index])) })
    }

    /// Asks the other members, until one reports a leader that is not `silent`.
    pub(super) async fn find_successor(&self, silent: &Member) -> Leader {
        let members = self.others(silent);
        if members.is_empty() {
            return pending().await;
        }
        let mut search = Search::new(self, &members);
        loop {
            match search.next_answer().await {
                (_, Ok(leader)) if leader.member != *silent => return leader,
                _ => {}
            }
        }
    }

    /// Periodically asks `leader` for the members, so that new members are already known when the
    /// leader fails. Never returns.
    pub(super) async fn refresh<Never>(&self, leader: &Member) -> Never {
        loop {
            sleep(REFRESH_EVERY).await;
            _ = timeout(REFRESH_EVERY, Box::pin(self.ask(leader))).await;
        }
    }

    /// Asks one member for the leader, and stores the list of members in its answer.
    pub(super) async fn ask(&self, member: &Member) -> Result<Leader, Failure> {
        let request = once(ready(GetMembersRequest::default()));
        let mut replies = pin!(member.call("/pdpb.PD/GetMembers", request).await?);
        let reply = replies.next().await;
        let GetMembersResponse { header, members, leader } = reply
            .ok_or_else(|| Failure::new(Fault::Disconnected, "ended the call without a reply"))??;
        if let Some(error) = header.error() {
            return Err(Failure::new(Fault::Unavailable, error));
        }
        if header.cluster_id == 0 {
            return Err(not_pd("its reply holds no cluster id"));
        }
        let cluster_id = *self.cluster_id.get_or_init(|| header.cluster_id);
        header.expect_cluster(cluster_id)?;

        *self.members.lock() = members.iter().filter_map(|it| member.peer(it)).collect();
        let leader = leader.ok_or_else(|| Failure::new(Fault::Unavailable, "knows no leader"))?;
        let member = member.peer(&leader);
        let member =
            member.ok_or_else(|| Failure::bad_reply("names a leader with no usable URL"))?;
        Ok(Leader { member, cluster_id })
    }

    fn others(&self, member: &Member) -> Vec<Member> {
        self.members.lock().iter().filter(|it| *it != member).cloned().collect()
    }
}

/// Queries the members round-robin. Queries run concurrently, so a hung query does not block others.
struct Search<'a> {
    directory: &'a Directory,
    /// Never empty.
    members: &'a [Member],
    first: usize,
    asked: usize,
    next_due: Instant,
    queries: FuturesUnordered<BoxFuture<'a, Answer>>,
}

/// The index of the member that was asked, and its answer.
type Answer = (usize, Result<Leader, Failure>);

impl<'a> Search<'a> {
    fn new(directory: &'a Directory, members: &'a [Member]) -> Self {
        let first = directory.searches.fetch_add(1, Relaxed) % members.len();
        let queries = FuturesUnordered::new();
        Self { directory, members, first, asked: 0, next_due: Instant::now(), queries }
    }

    /// Waits for the next answer. Until every member has been asked, each call sends a query
    /// immediately. Further queries are sent every `STAGGER`.
    async fn next_answer(&mut self) -> Answer {
        if self.asked < self.members.len() {
            self.ask_next();
        }
        loop {
            let has_capacity = self.queries.len() < MAX_QUERIES;
            tokio::select! {
                Some(answer) = self.queries.next() => return answer,
                () = sleep_until(self.next_due), if has_capacity => self.ask_next(),
            }
        }
    }

    fn ask_next(&mut self) {
        let index = (self.first + self.asked) % self.members.len();
        let (directory, member) = (self.directory, &self.members[index]);
        self.queries.push(Box::pin(async move { (index, directory.ask(member).await) }));
        self.asked += 1;
        self.next_due = Instant::now() + STAGGER;
    }
}
