//! The jobs that wait for a connection, and which of them leave next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::batch::{Batch, Job};

/// Jobs that can leave together, and those that cannot. They take turns, so that neither kind holds
/// up the other.
#[derive(Default)]
pub(super) struct Queue {
    shared: VecDeque<Job>,
    alone: VecDeque<Job>,
    is_turn_of_alone: bool,
}

/// One statement.
pub(super) enum Work {
    Alone(Job),
    Together(Batch),
}

impl Queue {
    pub(super) fn push(&mut self, job: Job) {
        if job.share.is_some() { &mut self.shared } else { &mut self.alone }.push_back(job);
    }

    /// The timeout of a job that waits, after dropping those in front whose callers have gone.
    pub(super) fn waiting(&mut self) -> Option<Duration> {
        for jobs in [&mut self.shared, &mut self.alone] {
            while jobs.front().is_some_and(|job| job.reply.is_closed()) {
                jobs.pop_front();
            }
        }
        self.shared.front().or(self.alone.front()).map(|job| job.timeout)
    }

    /// A job that leaves alone gets a permit of `may_wait`, if one is free.
    pub(super) fn take(&mut self, may_wait: &Arc<Semaphore>) -> Option<Work> {
        let permit = || may_wait.clone().try_acquire_owned().ok();
        self.is_turn_of_alone = !self.is_turn_of_alone;
        if self.shared.is_empty() || self.is_turn_of_alone && !self.alone.is_empty() {
            let mut job = self.alone.pop_front()?;
            job.permit = job.permit.or_else(permit);
            return Some(Work::Alone(job));
        }
        let mut batch = Batch::take(&mut self.shared)?;
        Some(batch.take_lone(permit).map_or(Work::Together(batch), Work::Alone))
    }

    pub(super) fn take_all(&mut self) -> Vec<Job> {
        self.shared.drain(..).chain(self.alone.drain(..)).collect()
    }
}
