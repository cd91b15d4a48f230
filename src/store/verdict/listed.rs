//! Tests a server together with the others in its URL, to which the store could fail over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Verdict;
use crate::store::error::ErrorKind;
use crate::store::failover::{Attempt, Node};
use crate::store::failure::{Failure, Fault};
use crate::store::server::Listed;

/// How long a request waits for the other servers. One that hangs must not prevent a failover.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// The same, for a server that timed out last time.
const SHORT_WAIT: Duration = Duration::from_millis(50);

pub(super) async fn verify(at: Arc<Attempt>) -> Result<Verdict, Failure> {
    let verdict = match at.server().verify(&at).await {
        Err(failure) if failure.fault != Fault::Permanent(ErrorKind::Unsafe) => {
            return Err(failure);
        }
        verdict => verdict,
    };
    let mut listed = with_other_servers(&at, verdict).await;
    match at.server().compare(&listed) {
        // Only `check` reports a server that is of no use, but does no harm.
        Err(failure) if at.is_check || failure.fault.kind() == ErrorKind::Unsafe => Err(failure),
        _ => listed.swap_remove(0).verdict,
    }
}

/// Returns the `verdict` on the attempt's server, followed by those on the other servers.
pub(crate) async fn with_other_servers(
    at: &Attempt,
    verdict: Result<Verdict, Failure>,
) -> Vec<Listed> {
    let entry = |node: &Node, verdict| Listed {
        host: node.position.host,
        address: node.address.as_ref().map(|it| format!("{it:#}")).unwrap_or_default(),
        verdict,
    };
    let (mut asked, mut listed) = (vec![at.node.position], vec![entry(&at.node, verdict)]);
    let (limit, mut tests) = (at.time_for_other_servers(), JoinSet::new());
    let (start, mut awaited) = (Instant::now(), Vec::new());
    loop {
        // A host's further addresses become known when its first address is tried.
        for node in at.store.servers.all() {
            if !asked.contains(&node.position) {
                let (index, other) = (listed.len(), at.at(&node, Instant::now()));
                asked.push(node.position);
                listed.push(entry(&node, Err(Failure::timeout("reply", limit))));
                awaited.extend((at.is_check || !node.was_silent.load(Relaxed)).then_some(index));
                tests.spawn(async move {
                    let verdict = other.limit(other.server().verify(&other)).await;
                    node.was_silent
                        .store(verdict.as_ref().is_err_and(Failure::is_timeout), Relaxed);
                    (index, verdict)
                });
            }
        }
        let deadline = start + if awaited.is_empty() { SHORT_WAIT.min(limit) } else { limit };
        let Ok(Some(ended)) = timeout_at(deadline, tests.join_next()).await else { break };
        if let Ok((index, verdict)) = ended {
            listed[index].verdict = verdict;
            awaited.retain(|it| *it != index);
        }
    }
    // They continue, to find out whether their servers are silent or only slow.
    tests.detach_all();
    listed
}

impl Attempt {
    /// Returns how long the server tests may wait for a server that the attempt does not need.
    pub(crate) fn time_for_other_servers(&self) -> Duration {
        let longest = if self.is_check { 60 * LONGEST_WAIT } else { LONGEST_WAIT };
        (self.time_left() / 2).min(longest)
    }
}

#[cfg(all(test, not(coalesce_loom)))]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::Count;
    use crate::store::handle::Store;
    use crate::store::remote::net::Address;
    use crate::store::server::{Change, Reply, Server};
    use crate::store::verdict::Grant;

    /// Its tests take this long.
    struct Delayed(Duration);

    impl Server for Delayed {
        fn advance<'a>(&'a self, _: &'a Attempt, _: Count) -> Reply<'a, Grant> {
            unreachable!("this test takes no values")
        }

        fn change<'a>(&'a self, _: &'a Attempt, _: Change) -> Reply<'a, ()> {
            unreachable!("this test changes nothing")
        }

        fn verify<'a>(&'a self, _: &'a Attempt) -> Reply<'a, Verdict> {
            Box::pin(async {
                sleep(self.0).await;
                Ok(Verdict::default())
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn request_waits_for_a_slow_server_each_time_and_for_a_silent_one_once() {
        let slow = Duration::from_millis(700);
        for (delay, waits) in [(slow, [slow; 2]), (100 * slow, [LONGEST_WAIT, SHORT_WAIT])] {
            let hosts = [Duration::ZERO, delay].map(|it| (Address::tcp("host", 1).unwrap(), it));
            let open = |_, delay: &Duration, _: &Arc<()>| Delayed(*delay);
            let store = Store::remote("store", hosts.into(), |_| Default::default(), open).unwrap();
            for expected in waits {
                let started = Instant::now();
                let permit = store.run(false, |_, at| Box::pin(at.permit()));
                assert!(permit.await.is_ok());
                assert_eq!(started.elapsed(), expected);
                sleep(Duration::from_secs(20)).await;
            }
        }
    }
}
