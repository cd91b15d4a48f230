//! A simulated PD cluster in this process. A test controls the members by changing the [`State`].

mod server;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;

pub use self::server::Acceptor;
use self::server::Server;
use crate::common::PATIENCE;
use crate::common::pd::messages::{Members, Tso};

pub const PHYSICAL: i64 = 1_800_000_000_000;
/// The cluster's first value is `START + 1`.
pub const START: u64 = (PHYSICAL as u64) << 18;

#[derive(Default)]
pub struct State {
    pub id: u64,
    /// The index of the member that grants values.
    pub leader: Option<usize>,
    pub logical: i64,
    pub members: Vec<Member>,
    /// Replaces each reply with any number of replies.
    pub edit_tso: Option<fn(Tso) -> Vec<Tso>>,
    pub edit_members: Option<fn(&mut Members)>,
}

#[derive(Default)]
pub struct Member {
    /// The URLs that the member advertises. A member without URLs is omitted from `GetMembers`.
    pub urls: Vec<String>,
    /// The index of the member that this member reports as the leader.
    pub reported_leader: Option<usize>,
    /// While this is set, the member reads timestamp requests but delays its replies.
    pub is_silent: bool,
    /// How many of the next calls of `GetMembers` are never answered.
    pub queries_to_hang: usize,
    /// Ends the next stream that has an unanswered request with this status, which may be OK.
    pub ends_with: Option<Status>,

    pub connections: usize,
    pub queries: usize,
    pub streams: usize,
    /// The count of each request that it has read.
    pub requests: Vec<u32>,
}

impl State {
    pub fn elect(&mut self, leader: usize) {
        self.leader = Some(leader);
        self.members.iter_mut().for_each(|member| member.reported_leader = Some(leader));
    }

    pub fn freeze(&mut self, member: usize) {
        self.members[member].is_silent = true;
        self.members[member].queries_to_hang = usize::MAX;
    }
}

pub struct StandIn {
    pub urls: Vec<String>,
    state: watch::Sender<State>,
    servers: Vec<Server>,
}

impl StandIn {
    /// The first member leads.
    pub fn start(size: usize) -> Self {
        Self::start_with(size, "http://127.0.0.1", server::plain())
    }

    pub fn start_with(size: usize, origin: &str, acceptor: Acceptor) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let state = watch::Sender::new(State::default());
        let start = |index| Server::start(index, state.clone(), acceptor.clone());
        let servers: Vec<_> = (0..size).map(start).collect();
        let urls: Vec<_> = servers.iter().map(|it| format!("{origin}:{}", it.port())).collect();
        state.send_modify(|state| {
            state.id = NEXT_ID.fetch_add(1, Relaxed);
            let member = |url: &String| Member { urls: vec![url.clone()], ..Member::default() };
            state.members = urls.iter().map(member).collect();
            state.elect(0);
        });
        Self { urls, state, servers }
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
    }

    pub fn read<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        read(&self.state.borrow())
    }

    pub async fn until(&self, what: &str, condition: impl FnMut(&State) -> bool) {
        let mut state = self.state.subscribe();
        let result = timeout(PATIENCE, state.wait_for(condition)).await;
        assert!(result.is_ok(), "timed out until {what}");
    }

    /// Closes a member's port and connections. The other members keep reporting the same leader.
    pub async fn kill(&mut self, member: usize) {
        self.servers[member].kill().await;
    }
}
