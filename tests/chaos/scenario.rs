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
    /// Whether the clients are the shortest program: a URL, a name, and no setting on the store or
    /// the layer.
    pub has_default_settings: bool,
    pub is_hybrid: bool,
    /// How far the clock of server 0 is ahead of all others.
    pub clock_ahead: Duration,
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
    /// `None` in a scenario with default settings.
    pub tuning: Option<Tuning>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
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
    /// Runs `CLUSTER FAILOVER FORCE`, with the primary cut off from the bus until the fault ends.
    ForceFailOver,
    /// The same with `TAKEOVER`.
    TakeOver,
    /// Moves the slot of sequence 0 to another shard.
    Migrate,
    /// Closes the open connections.
    Cut,
    /// Stops the open connections permanently, without closing them. New connections work.
    Silence,
    /// Stops open and new connections until the fault ends.
    Partition,
    /// Locks some rows, or the file.
    Lock,
    /// Flushes Redis, or sets rows back to their first value. Only a hybrid counter survives that.
    LoseWrites,
    /// Takes a backup, and restores it when the fault ends. Only a hybrid counter survives that.
    Restore,
    /// Flushes the plain counters of Redis, or deletes rows. When the fault ends, an operator creates
    /// them again above every value in use.
    RemoveCounters,
    /// Changes the server's settings so that it does not sync its writes, until the fault ends.
    StopSyncing,
}

impl Action {
    /// Whether an operator's command ends the fault.
    pub fn needs_repair(self) -> bool {
        matches!(self, Self::Restore | Self::RemoveCounters | Self::StopSyncing)
    }

    pub fn needs_steady_cluster(self) -> bool {
        matches!(self, Self::ForceFailOver | Self::TakeOver | Self::Migrate)
    }

    /// Whether the fault can hand a counter to another server, with every value in use.
    pub fn moves_counter(self) -> bool {
        matches!(self, Self::FailOver | Self::Freeze) || self.needs_steady_cluster()
    }

    pub fn can_change_roles(self) -> bool {
        let restarts = matches!(self, Self::Kill | Self::Restart | Self::Restore);
        restarts || (self.moves_counter() && self != Self::Migrate)
    }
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

    pub fn actions(self, is_hybrid: bool) -> Vec<Action> {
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
        actions.extend(self.operator_actions(is_hybrid));
        actions
    }

    /// The faults that only an operator causes, apart from an ordinary failover.
    fn operator_actions(self, is_hybrid: bool) -> &'static [Action] {
        use Action::*;
        match (self, is_hybrid) {
            (Self::Etcd | Self::Pd, _) => &[],
            (Self::Sqlite, true) => &[LoseWrites, RemoveCounters],
            (Self::Sqlite, false) => &[RemoveCounters],
            (Self::RedisCluster, _) => &[Migrate, ForceFailOver, TakeOver, Restore, LoseWrites],
            (Self::Redis | Self::RedisSentinel, true) => &[LoseWrites, Restore],
            // A standby cannot follow a primary that was restored.
            (Self::PostgresStandby, true) => &[LoseWrites, RemoveCounters, StopSyncing],
            (_, true) => &[Restore, LoseWrites, RemoveCounters, StopSyncing],
            (_, false) => &[StopSyncing, RemoveCounters],
        }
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
        let clock_ahead = millis(match kind {
            Kind::Redis => pick(rng, [0, 60_000]),
            Kind::RedisSentinel | Kind::RedisCluster => pick(rng, [0, 0, 0, 0, 50, 500, 2_000]),
            _ => 0,
        });
        let round = (seed / Kind::ALL.len() as u64) as usize;
        let faults = match kind {
            Kind::RedisSentinel | Kind::RedisCluster if !clock_ahead.is_zero() => {
                Fault::draw_lossless(rng, kind)
            }
            _ => Fault::draw_any(rng, kind, is_hybrid, round),
        };
        // The etcd that Debian has needs `assume_safe`.
        let has_default_settings = kind != Kind::Etcd && round % 8 < 5;
        let clients = (0..rng.usize(1..=8)).map(|index| {
            // A late client has no memory of the servers. It may find a new primary while the others
            // still use the old one, or be the first to see a change of settings.
            let starts_at = match index % 2 {
                0 => Duration::ZERO,
                _ => faults[index / 2 % faults.len()].draw_moment(rng),
            };
            Client {
                starts_at,
                // Long enough for a call on an open connection, but not always for connecting.
                deadline: rng.bool().then(|| 8 * round_trip + millis(pick(rng, [100, 400]))),
                tuning: (!has_default_settings).then(|| Tuning::draw(rng)),
            }
        });
        let clients = clients.collect();
        Self {
            seed,
            kind,
            has_default_settings,
            is_hybrid,
            clock_ahead,
            round_trip,
            sequences,
            shares_sequences: rng.u8(..3) > 0 || sequences == 1,
            calls,
            long_range: if has_sequences { 65_536 } else { 1_000 },
            clients,
            faults,
        }
    }
}

impl Tuning {
    fn draw(rng: &mut Rng) -> Self {
        Self {
            finish_abandoned: rng.bool(),
            max_in_flight: pick(rng, [1, 1, 2, 4]),
            password_delay: millis(pick(rng, [0, 100, 250])),
        }
    }
}

impl Fault {
    fn draw(rng: &mut Rng, kind: Kind, actions: &[Action]) -> Self {
        let action = *rng.choice(actions).unwrap();
        // Most other faults would rule these out.
        let latest = if action.needs_steady_cluster() { 800 } else { FAULT_WINDOW_MS };
        Self {
            action,
            server: if rng.bool() { 0 } else { rng.usize(..kind.servers()) },
            begins: millis(rng.u64(200..latest)),
            lasts: millis(rng.u64(100..3_000)),
        }
    }

    /// An operator's faults take turns as the first one, so that a few rounds of seeds have them all.
    fn draw_any(rng: &mut Rng, kind: Kind, is_hybrid: bool, round: usize) -> Vec<Self> {
        let actions = kind.actions(is_hybrid);
        let first = match kind.operator_actions(is_hybrid) {
            [] => &actions[..],
            some => &some[round % some.len()..][..1],
        };
        let mut faults = vec![Self::draw(rng, kind, first)];
        faults.extend((0..rng.usize(..5)).map(|_| Self::draw(rng, kind, &actions)));
        faults
    }

    /// Draws faults for servers whose clocks differ. The clock then does not make up for lost writes,
    /// so the counter moves only once, and no server loses its data.
    fn draw_lossless(rng: &mut Rng, kind: Kind) -> Vec<Self> {
        let moves = Vec::from_iter(kind.actions(true).into_iter().filter(|it| it.moves_counter()));
        // A frozen primary is replaced after two to four seconds.
        let lasts = millis(rng.u64(2_000..5_000));
        let mut faults = vec![Self { server: 0, lasts, ..Self::draw(rng, kind, &moves) }];
        faults.extend((0..rng.usize(..3)).map(|_| Self::draw(rng, kind, &[Action::Cut])));
        faults
    }

    /// Draws a time in the middle of the fault.
    fn draw_moment(&self, rng: &mut Rng) -> Duration {
        self.begins + self.lasts * rng.u32(1..10) / 10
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
        let Self { starts_at, deadline, tuning } = self;
        f.write_str(&format!("starts at {starts_at:?}, deadline {deadline:?}, {tuning:?}"))
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, server, begins, lasts } = self;
        write!(f, "{action:?} server {server} at {begins:?} for {lasts:?}")
    }
}
