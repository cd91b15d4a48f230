use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;
use tower_coalesce::{Coalesce, ErrorKind, Ordinal};

use super::until;

const CALLERS_PER_CLIENT: usize = 16;

/// Looping callers on several clients, who check each value as it arrives.
pub struct Traffic {
    log: Arc<Mutex<Log>>,
    _callers: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    seen: HashSet<u64>,
    highest: Option<u64>,
    successes: Vec<usize>,
    errors: usize,
    violations: Vec<String>,
}

impl Traffic {
    pub fn start<T: Ordinal + Send + 'static>(clients: &[Coalesce<T>]) -> Self {
        let log = Arc::new(Mutex::new(Log { successes: vec![0; clients.len()], ..Log::default() }));
        let mut callers = JoinSet::new();
        for (index, client) in clients.iter().enumerate() {
            for _ in 0..CALLERS_PER_CLIENT {
                callers.spawn(call_forever(index, client.clone(), log.clone()));
            }
        }
        Self { log, _callers: callers }
    }

    /// Waits until every client has had another 500 values.
    pub async fn flows(&self) {
        let before = self.log.lock().unwrap().successes.clone();
        until("every client gets values", async || {
            let log = self.log.lock().unwrap();
            assert!(log.violations.is_empty(), "{:?}", log.violations.first());
            log.successes.iter().zip(&before).all(|(now, before)| now - before >= 500)
        })
        .await;
    }

    pub fn errors(&self) -> usize {
        self.log.lock().unwrap().errors
    }
}

async fn call_forever<T: Ordinal>(index: usize, client: Coalesce<T>, log: Arc<Mutex<Log>>) {
    loop {
        let floor = log.lock().unwrap().highest;
        let result = client.fresh().await.map(T::to_ordinal);
        let mut log = log.lock().unwrap();
        match result {
            Ok(value) if Some(value) > floor && log.seen.insert(value) => {
                log.highest = log.highest.max(Some(value));
                log.successes[index] += 1;
            }
            Ok(value) => log.violations.push(format!("{value} is stale or repeated")),
            Err(error) if error.kind() == ErrorKind::Upstream => log.errors += 1,
            Err(error) => log.violations.push(format!("{error:?}")),
        }
    }
}
