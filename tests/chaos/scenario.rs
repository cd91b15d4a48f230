//! Everything that a seed determines.

use std::time::Duration;
use std::{env, fmt};

use fastrand::Rng;

/// Faults begin within this time of the start.
const FAULT_WINDOW_MS: u64 = 2_500;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub kind: Kind,
    pub is_hybrid: bool,
    pub round_trip: Duration,
    pub sequences: usize,
    /// Whether every client uses every sequence. Otherwise each sequence has one client.
    pub shares_sequences: bool,
    pub calls: Calls,
    /// Each client also has one caller that asks for this many values at a time. Two primaries that
    /// share a clock seldom grant the same single value, but long ranges soon overlap.
    pub long_range: u32,
    pub clients: Vec<Client>,
    pub faults: Vec<Fault>,
}

/// The set-ups that the manual calls safe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sqlite,
    Redis,
    RedisSentinel,
    RedisCluster,
    Postgres,
    PostgresStandby,
    PgBouncer,
    Etcd,
    Pd,
}

#[derive(Clone, Copy, Debug)]
pub enum Calls {
    /// This many callers each wait for a value before they ask for the next one.
    Looping { callers: usize },
    /// Calls arrive at a fixed rate, whether or not earlier calls have been answered.
    Independent { per_second: usize },
}

/// A store and its coalescers, as one process would have them.
#[derive(Clone)]
pub struct Client {
    pub starts_at: Duration,
    pub deadline: Option<Duration>,
    pub finish_abandoned: bool,
    pub max_in_flight: usize,
    /// How long `password_with` takes.
    pub password_delay: Duration,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub action: Action,
    /// The index of a server in the set-up.
    pub server: usize,
    pub begins: Duration,
    pub lasts: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Kills the server, and starts it again when the fault ends.
    Kill,
    /// Kills the server, and starts it again at once.
    Restart,
    Freeze,
    FailOver,
    /// Closes the open connections.
    Cut,
    /// Stops the open connections permanently, without closing them. New connections work.
    Silence,
    /// Stops open and new connections until the fault ends.
    Partition,
    /// Locks some rows, or the file.
    Lock,
    LoseWrites,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Sqlite,
        Self::Redis,
        Self::RedisSentinel,
        Self::RedisCluster,
        Self::Postgres,
        Self::PostgresStandby,
        Self::PgBouncer,
        Self::Etcd,
        Self::Pd,
    ];

    /// Only PD is optional. A scenario fails if any other server is missing.
    pub fn is_installed(self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        self != Self::Pd || env::split_paths(&path).any(|folder| folder.join("pd-server").exists())
    }

    /// The number of server processes. The first one serves at the start, where only one does.
    pub fn servers(self) -> usize {
        match self {
            Self::Sqlite | Self::Redis | Self::Postgres => 1,
            Self::PostgresStandby | Self::PgBouncer => 2,
            Self::Etcd | Self::Pd => 3,
            Self::RedisSentinel | Self::RedisCluster => 6,
        }
    }

    fn actions(self, is_hybrid: bool) -> Vec<Action> {
        use Action::*;
        let (process, network) = ([Kill, Restart, Freeze], [Cut, Silence, Partition]);
        let mut actions = match self {
            Self::Sqlite => vec![Lock],
            Self::Redis | Self::Etcd => [process, network].concat(),
            Self::Postgres | Self::PgBouncer => [&process[..], &network, &[Lock]].concat(),
            Self::PostgresStandby => [process, network, [Lock, FailOver, FailOver]].concat(),
            Self::RedisSentinel | Self::RedisCluster => [process, network, [FailOver; 3]].concat(),
            // Clients reach PD at the addresses that it advertises, so there is no proxy.
            Self::Pd => [&process[..], &[FailOver]].concat(),
        };
        actions.extend((is_hybrid && self != Self::Pd).then_some(LoseWrites));
        actions
    }
}

impl Scenario {
    /// Consecutive seeds go through all the set-ups.
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let kind = Kind::ALL[(seed % Kind::ALL.len() as u64) as usize];
        let is_hybrid = match kind {
            Kind::RedisSentinel | Kind::RedisCluster | Kind::Pd => true,
            Kind::Etcd => false,
            _ => rng.bool(),
        };
        let has_proxy = !matches!(kind, Kind::Sqlite | Kind::Pd);
        let round_trip = millis(if has_proxy { pick(rng, [0, 0, 2, 20, 70]) } else { 0 });
        let has_sequences = !matches!(kind, Kind::Etcd | Kind::Pd);
        let sequences = if has_sequences { pick(rng, [1, 1, 8, 300, 1_000, 2_000]) } else { 1 };
        let calls = match rng.bool() {
            true => Calls::Looping { callers: sequences.clamp(32, 1_000) },
            false => Calls::Independent { per_second: pick(rng, [200, 1_000]) },
        };
        let actions = kind.actions(is_hybrid);
        Self {
            seed,
            kind,
            is_hybrid,
            round_trip,
            sequences,
            shares_sequences: rng.u8(..3) > 0 || sequences == 1,
            calls,
            long_range: if has_sequences { 65_536 } else { 1_000 },
            clients: (0..rng.usize(1..=8)).map(|n| Client::draw(rng, n, round_trip)).collect(),
            faults: (0..rng.usize(1..=5)).map(|_| Fault::draw(rng, kind, &actions)).collect(),
        }
    }
}

impl Client {
    fn draw(rng: &mut Rng, index: usize, round_trip: Duration) -> Self {
        // A late client may find a new primary while the others still use the old one.
        let is_late = index % 2 == 1;
        Self {
            starts_at: millis(if is_late { rng.u64(1_000..2 * FAULT_WINDOW_MS) } else { 0 }),
            // Long enough for a call on an open connection, but not always for connecting.
            deadline: rng.bool().then(|| 8 * round_trip + millis(pick(rng, [100, 400]))),
            finish_abandoned: rng.bool(),
            max_in_flight: pick(rng, [1, 1, 2, 4]),
            password_delay: millis(pick(rng, [0, 100, 250])),
        }
    }
}

impl Fault {
    fn draw(rng: &mut Rng, kind: Kind, actions: &[Action]) -> Self {
        Self {
            action: *rng.choice(actions).unwrap(),
            server: if rng.bool() { 0 } else { rng.usize(..kind.servers()) },
            begins: millis(rng.u64(200..FAULT_WINDOW_MS)),
            lasts: millis(rng.u64(100..3_000)),
        }
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One line for each client keeps a printed scenario short.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { starts_at, deadline, finish_abandoned, max_in_flight, password_delay } = self;
        write!(
            f,
            "starts at {starts_at:?}, deadline {deadline:?}, finish_abandoned {finish_abandoned}, \
             max_in_flight {max_in_flight}, password after {password_delay:?}"
        )
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, server, begins, lasts } = self;
        write!(f, "{action:?} server {server} at {begins:?} for {lasts:?}")
    }
}
