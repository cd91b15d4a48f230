//! Lets a running store continue when a read replica is added.
//!
//! A plain counter is unsafe with an asynchronous replica only once that replica is promoted. So a
//! store that is already serving continues on the same server, and refuses every other.

use super::{Replication, Verdict};
use crate::telemetry;
use crate::util::sync::Mutex;

const MOVED: &str = "the server is not the one that this store used while an asynchronous replica \
    was attached, or it has restarted, so it may lack writes; raise the counter above every value \
    in use with `raise_to`, and then restart this process";

/// What a store and its clones remember about their servers, by their identities.
#[derive(Default)]
pub(crate) struct History(Mutex<State>);

#[derive(Default)]
struct State {
    /// The server that last granted plain values.
    serving: Option<String>,
    /// The only server that is known to have every write.
    pinned: Option<String>,
}

impl History {
    pub(super) fn note_plain_values(&self, verdict: &Verdict) {
        self.0.lock().serving.clone_from(&verdict.identity);
    }

    /// Takes a new verdict. Returns why replication makes a plain counter unsafe, if it does.
    pub(super) fn judge(&self, verdict: &Verdict) -> Option<&'static str> {
        let mut state = self.0.lock();
        if state.pinned.is_some() && state.pinned != verdict.identity {
            return Some(MOVED);
        }
        match verdict.replication {
            Replication::None => {}
            Replication::Synchronous => state.pinned = None,
            Replication::Asynchronous(_) if state.pinned.is_some() => {}
            Replication::Asynchronous(problem) => {
                if state.serving.is_none() || state.serving != verdict.identity {
                    return Some(problem);
                }
                state.pinned.clone_from(&verdict.identity);
                drop(state);
                telemetry::warn_of_replica(problem);
            }
        }
        None
    }
}
