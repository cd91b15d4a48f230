//! A cluster in this process. A test changes its [`State`], and its members act on that.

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
/// The cluster's first value is one more.
pub const START: u64 = (PHYSICAL as u64) << 18;

#[derive(Default)]
pub struct State {
    pub id: u64,
    /// Who grants values.
    pub leader: Option<usize>,
    pub logical: i64,
    pub members: Vec<Member>,
    /// Changes each reply, or makes several of it, or none.
    pub edit_tso: Option<fn(Tso) -> Vec<Tso>>,
    pub edit_members: Option<fn(&mut Members)>,
}

#[derive(Default)]
pub struct Member {
    /// What it advertises. Without any, it is not listed as a member.
    pub urls: Vec<String>,
    /// Whom it takes for the leader.
    pub names: Option<usize>,
    /// Reads requests for timestamps, and answers them only once this is off again.
    pub is_silent: bool,
    /// How many of the next calls of `GetMembers` are never answered.
    pub hangs: usize,
    /// Ends the next stream that owes a reply. The status may be OK.
    pub ends_with: Option<Status>,

    pub connections: usize,
    pub questions: usize,
    pub streams: usize,
    /// The count of each request that it has read.
    pub requests: Vec<u32>,
}

impl State {
    pub fn elect(&mut self, leader: usize) {
        self.leader = Some(leader);
        self.members.iter_mut().for_each(|member| member.names = Some(leader));
    }

    pub fn freeze(&mut self, member: usize) {
        self.members[member].is_silent = true;
        self.members[member].hangs = usize::MAX;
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

    /// Closes a member's port and connections. The others go on naming whom they did.
    pub async fn kill(&mut self, member: usize) {
        self.servers[member].kill().await;
    }
}
