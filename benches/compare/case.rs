//! The conditions under which contestants are compared.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Case {
    pub store: Store,
    /// One is the current-thread runtime.
    pub threads: usize,
    pub mode: Mode,
    pub load: Load,
    /// The lowest acceptable ratio of the layer to the channel worker.
    pub target: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    /// A counter in memory that wakes itself once.
    Wake,
    /// A counter in memory that calls `yield_now` once.
    Yield,
    Http,
    /// A plain counter through `store::Redis`, for every contestant.
    Redis,
    /// The same, behind a proxy that delays each reply.
    FarRedis,
    /// `store::Any` with default settings, except that the channel worker sends bare `INCRBY`s.
    StockRedis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Quiet,
    /// Unrelated tasks compete for the runtime. This is for looping callers only.
    Busy,
    /// The runtime serves HTTP, and each caller is a client with a connection of its own.
    Axum,
}

#[derive(Clone, Copy)]
pub enum Load {
    /// This many callers, each of which calls again as soon as it is answered.
    Looping(usize),
    /// This many independent calls a second, on average.
    Arrivals(u32),
}

impl Case {
    pub const fn aiming_at(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = match self.store {
            Store::Wake => "wake",
            Store::Yield => "yield",
            Store::Http => "HTTP",
            Store::Redis => "Redis",
            Store::FarRedis => "Redis + 5 ms",
            Store::StockRedis => "stock Redis",
        };
        let mode = match self.mode {
            Mode::Quiet => "quiet",
            Mode::Busy => "busy",
            Mode::Axum => "axum",
        };
        match self.threads {
            1 => write!(f, "{store}, 1 thread, {mode}, ")?,
            workers => write!(f, "{store}, {workers} workers, {mode}, ")?,
        }
        match self.load {
            Load::Looping(callers) => write!(f, "{callers} looping"),
            Load::Arrivals(rate) => write!(f, "{rate} arrivals/s"),
        }
    }
}
