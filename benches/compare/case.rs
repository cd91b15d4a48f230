//! The cases in which the contestants meet.

use std::fmt;

use crate::common::contestants::Contestant;

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub store: Store,
    pub threads: Threads,
    pub load: Load,
    /// Whether unrelated tasks compete for the runtime.
    pub busy: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Yield,
    Sleep,
    Http,
    Redis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Current,
    TwoWorkers,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// This many callers, who each call again as soon as they are answered.
    Looping(usize),
    /// Independent calls at a fixed mean rate.
    Arrivals,
}

pub const STORES: [Store; 4] = [Store::Yield, Store::Sleep, Store::Http, Store::Redis];
pub const LOADS: [Load; 5] = [
    Load::Looping(1),
    Load::Looping(64),
    Load::Looping(1_024),
    Load::Looping(16_384),
    Load::Arrivals,
];

impl Case {
    pub fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for store in STORES {
            for busy in [false, true] {
                for threads in [Threads::Current, Threads::TwoWorkers] {
                    cases.extend(LOADS.map(|load| Self { store, threads, load, busy }));
                }
            }
        }
        cases
    }

    pub fn admits(self, contestant: Contestant) -> bool {
        match contestant {
            Contestant::Floor => self.store == Store::Yield,
            // That would be a connection for each caller.
            Contestant::Direct => {
                self.store != Store::Http || !matches!(self.load, Load::Looping(1_024..))
            }
            _ => true,
        }
    }

    /// The part of the name that is not the load.
    pub fn setting(self) -> String {
        let store = match self.store {
            Store::Yield => "yield",
            Store::Sleep => "1 ms",
            Store::Http => "HTTP",
            Store::Redis => "Redis",
        };
        let threads = match self.threads {
            Threads::Current => "1 thread",
            Threads::TwoWorkers => "2 workers",
        };
        format!("{store}, {threads}, {}", if self.busy { "busy" } else { "quiet" })
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Looping(callers) => write!(f, "{callers} looping"),
            Self::Arrivals => f.write_str("arrivals"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.setting(), self.load)
    }
}
