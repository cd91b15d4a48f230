//! Asks several servers the same question, such as where the primary is.

use std::panic::resume_unwind;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::store::failure::{Failure, Fault};

/// How long a server has to answer before the next one is asked too.
const STAGGER: Duration = Duration::from_millis(200);

/// Starts the `questions` in order, and returns the first answer. The next question starts when one
/// fails or is slow, so a frozen server does not use up the timeout.
///
/// If no server answers, the result is the failure of the question at index `main`. If that server
/// refuses, the search ends immediately, and the failover policy decides what follows.
pub(crate) async fn first_answer<T, F>(questions: Vec<F>, main: usize) -> Result<T, Failure>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let mut unasked = questions.into_iter().enumerate();
    let mut pending = JoinSet::new();
    let mut main_failure = Failure::new(Fault::Stale, "the runtime that was connecting shut down");
    loop {
        if let Some((index, question)) = unasked.next() {
            pending.spawn(async move { (index, question.await) });
        }
        let ended = match timeout(STAGGER, pending.join_next()).await {
            Ok(Some(ended)) => ended,
            Ok(None) => return Err(main_failure),
            Err(_) => continue,
        };
        match ended {
            Ok((_, Ok(answer))) => return Ok(answer),
            Ok((index, Err(failure))) if index == main => match failure.fault {
                Fault::Refused(_) => return Err(failure),
                _ => main_failure = failure,
            },
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            _ => {}
        }
    }
}

#[cfg(all(test, not(coalesce_loom)))]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::store::ErrorKind;

    const NEVER: Duration = Duration::from_secs(3600);

    /// Returns the index of the server that answered, or the fault, and the time that it took.
    async fn search(
        servers: &[(Duration, Option<Fault>)],
        main: usize,
    ) -> (Result<usize, Fault>, Duration) {
        let ask = |(index, &(delay, fault)): (usize, &(Duration, Option<Fault>))| async move {
            sleep(delay).await;
            fault.map_or(Ok(index), |fault| Err(Failure::new(fault, "failed")))
        };
        let start = Instant::now();
        let result = first_answer(servers.iter().enumerate().map(ask).collect(), main).await;
        (result.map_err(|failure| failure.fault), start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn frozen_server_delays_the_answer_briefly_and_a_failed_one_not_at_all() {
        let (down, up) = ((Duration::ZERO, Some(Fault::Unreachable)), (Duration::ZERO, None));
        assert_eq!(search(&[(NEVER, None), down, up], 0).await, (Ok(2), STAGGER));
        assert_eq!(search(&[(3 * STAGGER, None), (NEVER, None)], 0).await, (Ok(0), 3 * STAGGER));
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_main_server_decides_the_failure() {
        let refused = Fault::Refused(ErrorKind::Config);
        let [down, refuses] = [Fault::Unreachable, refused].map(|it| (Duration::ZERO, Some(it)));
        assert_eq!(search(&[refuses, down, refuses], 1).await.0, Err(Fault::Unreachable));
        assert_eq!(search(&[refuses, (NEVER, None)], 0).await, (Err(refused), Duration::ZERO));
    }
}
