use std::sync::{Arc, Mutex};
use std::thread;

use tokio::task::JoinSet;
use tower_coalesce::{Coalesce, ErrorKind, Ordinal};

use super::{Ledger, until};

const CALLERS_PER_CLIENT: usize = 16;

/// Looping callers on several clients, who check each value as it arrives.
///
/// A stale or repeated value is a violation, and so is an error that is not the upstream's. Every
/// method panics after a violation, and so does dropping the `Traffic`.
pub struct Traffic {
    log: Arc<Mutex<Log>>,
    callers: JoinSet<()>,
}

#[derive(Default)]
struct Log {
    ledger: Ledger,
    successes: Vec<usize>,
    errors: usize,
    first_violation: Option<String>,
    expects_violation: bool,
}

impl Log {
    fn violate(&mut self, violation: String) {
        self.first_violation.get_or_insert(violation);
    }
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
        Self { log, callers }
    }

    /// Waits until every client has had another 500 values.
    pub async fn flows(&self) {
        let before = self.log.lock().unwrap().successes.clone();
        until("every client gets values", async || {
            self.assert_no_violation();
            let log = self.log.lock().unwrap();
            log.successes.iter().zip(&before).all(|(now, before)| now - before >= 500)
        })
        .await;
    }

    /// Returns how many calls the upstream has failed.
    pub fn errors(&self) -> usize {
        self.assert_no_violation();
        self.log.lock().unwrap().errors
    }

    /// Waits for a violation and accepts it, for tests that show a setup to be unsafe.
    pub async fn expect_violation(&self) {
        self.log.lock().unwrap().expects_violation = true;
        until("there is a violation", async || self.log.lock().unwrap().first_violation.is_some())
            .await;
    }

    fn assert_no_violation(&self) {
        let log = self.log.lock().unwrap();
        let violation = log.first_violation.clone().filter(|_| !log.expects_violation);
        drop(log);
        assert_eq!(violation, None);
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.assert_no_violation();
            while let Some(caller) = self.callers.try_join_next() {
                caller.expect("a caller panicked");
            }
        }
    }
}

async fn call_forever<T: Ordinal>(index: usize, client: Coalesce<T>, log: Arc<Mutex<Log>>) {
    loop {
        let floor = log.lock().unwrap().ledger.highest();
        let result = client.fresh().await.map(T::to_ordinal);
        let mut log = log.lock().unwrap();
        match result {
            Ok(value) => match log.ledger.record(floor, value..=value) {
                Ok(()) => log.successes[index] += 1,
                Err(violation) => log.violate(format!("{violation:?}")),
            },
            Err(error) if error.kind() == ErrorKind::Upstream => log.errors += 1,
            Err(error) => return log.violate(format!("{error:?}")),
        }
    }
}
