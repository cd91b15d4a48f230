//! Counters in memory. Each counter stays at or below an upper bound that is stored on disk.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use super::state::State;

const MAX_COUNT: i32 = 10_000;
const MAX_NAMESPACES: usize = 500;
/// Every write of the state includes every name, so long names would slow down all namespaces.
const MAX_NAME_BYTES: usize = 1024;
/// How far ahead of the counter a bound is stored. A restart skips at most this many values.
const HEADROOM: i64 = 1_000_000;

pub struct Sequences {
    state: State,
    /// The last value given out since the start, by namespace.
    last: HashMap<String, i64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the count must be a positive 32-bit integer")]
    BadCount,
    #[error("a namespace must match [a-zA-Z0-9_-]+ and not be tl, lw or leader")]
    BadNamespace,
    #[error("a new namespace must be at most {MAX_NAME_BYTES} bytes long")]
    LongNamespace,
    #[error("there are {MAX_NAMESPACES} namespaces already")]
    TooManyNamespaces,
    #[error("the namespace has run out of timestamps")]
    Exhausted,
    #[error("cannot store the upper bound: {0}")]
    Storage(#[from] io::Error),
}

impl Sequences {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self { state: State::open(folder)?, last: HashMap::new() })
    }

    pub fn allocate(
        &mut self,
        namespace: &str,
        count: i32,
    ) -> Result<RangeInclusive<i64>, Refusal> {
        if !is_valid(namespace) {
            return Err(Refusal::BadNamespace);
        }
        if count <= 0 {
            return Err(Refusal::BadCount);
        }
        let bound = match self.state.bounds().get(namespace) {
            Some(&bound) => bound,
            None if namespace.len() > MAX_NAME_BYTES => return Err(Refusal::LongNamespace),
            None if self.state.bounds().len() < MAX_NAMESPACES => 0,
            None => return Err(Refusal::TooManyNamespaces),
        };
        // After a restart, anything up to the stored bound may have been given out.
        let previous = self.last.get(namespace).copied().unwrap_or(bound);
        let last = previous.checked_add(count.min(MAX_COUNT).into()).ok_or(Refusal::Exhausted)?;
        if last > bound {
            self.state.store(namespace, last.saturating_add(HEADROOM))?;
        }
        self.last.insert(namespace.to_owned(), last);
        Ok(previous + 1..=last)
    }
}

fn is_valid(namespace: &str) -> bool {
    !matches!(namespace, "" | "tl" | "lw" | "leader")
        && namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
