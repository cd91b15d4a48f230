//! Requests that leave together in one statement, and each one's share of the reply.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::sql::{Rows, Step, Table};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

/// Bounds a statement, and its reply.
pub(super) const MAX_JOBS: usize = 1000;

/// The most that one commit adds to a hybrid counter. The clock passes that many values in 16 µs,
/// and commits on a row take turns and take longer, so the counter cannot run ahead.
pub(super) const MAX_HYBRID_COUNT: u32 = 4096;

/// A statement that waits for a connection.
pub(super) struct Job {
    /// What is sent if it leaves alone.
    pub(super) sql: String,
    pub(super) share: Option<Share>,
    pub(super) timeout: Duration,
    /// How long it waits for a locked row, if it leaves alone and with a permit for that.
    pub(super) patience: Duration,
    pub(super) permit: Option<OwnedSemaphorePermit>,
    pub(super) reply: oneshot::Sender<Reply>,
}

/// How a job can leave with others.
#[derive(Clone)]
pub(super) struct Share {
    pub(super) table: Table,
    pub(super) step: Step,
    /// With how many, itself included.
    pub(super) max_jobs: usize,
}

pub(super) enum Reply {
    /// What the job's own statement gave, or would have given.
    Done(Result<Rows, Failure>),
    /// Its row is locked, and was last committed with this value.
    Skipped { last: String },
    /// Nothing was done, for a reason that may be another job's. Come again with fewer.
    Split { max_jobs: usize },
}

impl Job {
    /// Jobs leave together if this is equal.
    fn company(&self) -> Option<(&Table, usize, Duration)> {
        self.share.as_ref().map(|share| (&share.table, share.max_jobs, self.timeout))
    }

    pub(super) fn answer(self, reply: Reply) {
        _ = self.reply.send(reply);
    }
}

pub(super) struct Batch {
    table: Table,
    pub(super) timeout: Duration,
    /// One statement changes a row only once, so the steps of jobs that name it are added up.
    rows: Vec<(Step, Vec<Job>)>,
}

impl Batch {
    /// Takes the first job, and those that can go with it.
    pub(super) fn take(queue: &mut VecDeque<Job>) -> Option<Self> {
        let (table, max_jobs, timeout) = queue.front()?.company()?;
        let mut batch = Self { table: table.clone(), timeout, rows: Vec::new() };
        let (mut indices, mut jobs) = (HashMap::new(), 0);
        for job in std::mem::take(queue) {
            let fits = jobs < max_jobs && job.company() == Some((&batch.table, max_jobs, timeout));
            let Some(Share { step, .. }) = job.share.as_ref().filter(|_| fits) else {
                queue.push_back(job);
                continue;
            };
            let index = *indices.entry(step.name.clone()).or_insert_with(|| {
                batch.rows.push((Step { count: 0, ..step.clone() }, Vec::new()));
                batch.rows.len() - 1
            });
            let (sum, sharers) = &mut batch.rows[index];
            let is_too_much = step.is_hybrid && sum.count + step.count > MAX_HYBRID_COUNT.into();
            if sum.is_hybrid != step.is_hybrid || is_too_much {
                queue.push_back(job);
                continue;
            }
            sum.count += step.count;
            sharers.push(job);
            jobs += 1;
        }
        Some(batch)
    }

    /// Takes out the only job, if there is just one and it may wait for its row. Its own statement is
    /// cheaper, and waits its turn at a row that other processes use too.
    pub(super) fn take_lone(
        &mut self,
        permit: impl FnOnce() -> Option<OwnedSemaphorePermit>,
    ) -> Option<Job> {
        let [(_, jobs)] = &mut self.rows[..] else { return None };
        let [job] = &mut jobs[..] else { return None };
        job.permit = Some((!job.patience.is_zero()).then(permit)??);
        jobs.pop()
    }

    pub(super) fn sql(&self) -> String {
        self.table.advance_all(self.rows.iter().map(|(step, _)| step))
    }

    /// Hands out the reply to [`sql`](Self::sql).
    pub(super) fn answer(self, result: Result<Rows, Failure>) {
        let reply = match result {
            Ok(reply) => reply,
            Err(failure) => return self.fail(&failure),
        };
        let mut found = vec![Vec::new(); self.rows.len()];
        for row in &reply {
            let index = row.first().and_then(|index| index.parse::<usize>().ok());
            index.and_then(|index| found.get_mut(index)).into_iter().for_each(|it| it.push(row));
        }
        for ((_, jobs), found) in self.rows.into_iter().zip(found) {
            let columns: Vec<_> = found.iter().flat_map(|row| &row[1..]).map(|it| &**it).collect();
            let mut last = columns.first().and_then(|last| last.parse::<i64>().ok());
            // Backwards, as the last job's values end where the row's do.
            for job in jobs.into_iter().rev() {
                let count = job.share.as_ref().map_or(0, |share| share.step.count);
                job.answer(match (&columns[..], last) {
                    ([], _) => Reply::Done(Ok(Rows::new())),
                    ([_, _, _], Some(last)) => Reply::Done(Ok(vec![vec![last.to_string()]])),
                    (["", "t", last], _) => Reply::Skipped { last: (*last).to_owned() },
                    // Alone, it gets the server's own word for what is wrong with its row.
                    _ => Reply::Split { max_jobs: 1 },
                });
                last = last.and_then(|last| last.checked_sub_unsigned(count));
            }
        }
    }

    /// One row's constraint, policy or trigger fails the whole statement. Halving finds which.
    fn fail(self, failure: &Failure) {
        let may_be_of_one_row =
            matches!(failure.fault, Fault::Counter(kind) if kind != ErrorKind::NoCounter);
        let jobs: Vec<_> = self.rows.into_iter().flat_map(|(_, jobs)| jobs).collect();
        let max_jobs = jobs.len().div_ceil(2);
        for job in jobs {
            job.answer(match may_be_of_one_row {
                true => Reply::Split { max_jobs },
                false => Reply::Done(Err(failure.clone())),
            });
        }
    }
}
