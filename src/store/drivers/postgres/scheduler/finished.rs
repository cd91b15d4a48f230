//! What the result of a statement means for each of its requests.

use std::time::Duration;

use super::history::{REMEMBER_FOR, RowState};
use super::{Advanced, Cause, Form, Outcome, Reply, Request, Statement};
use crate::store::failure::{Failure, Fault};

/// How many held rows of one statement are then sent alone. Polling together is far cheaper, so a
/// large set of locked rows is confirmed gradually.
const MAX_CONFIRMATIONS: usize = 8;

/// A statement that has ended.
pub(super) struct Finished<C> {
    pub(super) statement: Statement<C>,
    /// The number of its requests.
    pub(super) size: usize,
    pub(super) now: Duration,
    pub(super) confirmations: usize,
}

/// Each method updates the request's history. It returns `None` if the request must be sent again.
impl<C> Finished<C> {
    /// `later` values at the end of the row's new range belong to other requests.
    pub(super) fn succeeded(
        &mut self,
        request: &mut Request<C>,
        outcome: &Outcome,
        later: u64,
    ) -> Option<Reply> {
        let (Statement { form, sent, .. }, timeout) = (&self.statement, request.timeout);
        let history = &mut request.history;
        let reply = match *outcome {
            Outcome::Rows(_) | Outcome::Missing => outcome.clone(),
            Outcome::Advanced(ref row) => {
                let last = row.last.saturating_sub_unsigned(later);
                Outcome::Advanced(Advanced { last, ..row.clone() })
            }
            Outcome::Skipped(last) if *form == Form::SkipLocked => {
                history.expires = self.now + REMEMBER_FOR;
                history.skip(last, self.now, timeout);
                let needs_confirmation =
                    history.state == RowState::Held && !history.is_lock_confirmed;
                if needs_confirmation && self.confirmations < MAX_CONFIRMATIONS {
                    self.confirmations += 1;
                    history.state = RowState::Unconfirmed;
                }
                return None;
            }
            Outcome::Skipped(_) | Outcome::Unclear => {
                (history.state, history.max_requests) = (RowState::Free, 1);
                return None;
            }
        };
        *history = history.after_success(self.now - *sent, timeout);
        Some(Ok(reply))
    }

    pub(super) fn failed(
        &self,
        request: &mut Request<C>,
        cause: Cause,
        failure: &Failure,
    ) -> Option<Reply> {
        let (form, timeout) = (self.statement.form, request.timeout);
        let history = &mut request.history;
        let is_one_row = matches!(form, Form::Simple | Form::Isolated);
        let mut is_final = false;
        match (cause, form) {
            (Cause::Common, _) => return Some(Err(failure.clone())),
            (Cause::NoReply, _) if self.size == 1 => return Some(Err(failure.clone())),
            // The server may be down, so the caller must get the chance to fail over.
            (Cause::NoReply, _) => {
                (is_final, history.is_slow) = (true, true);
                history.shrink(self.size);
            }
            (Cause::TableLock, _) => history.back_off(RowState::Held, self.now, timeout),
            // Polling will show which of the rows are held, and which only need a longer wait.
            (Cause::Lock, Form::Simple | Form::Isolated)
            | (Cause::Lock | Cause::Slow, Form::WaitForLocks) => {
                history.is_lock_confirmed |= is_one_row;
                history.lock_timeout = timeout.min(history.lock_timeout.saturating_mul(2));
                history.back_off(RowState::Held, self.now, timeout);
            }
            _ if is_one_row && self.size == 1 => {
                (is_final, history.max_requests) = (true, 1);
                history.back_off(RowState::Failing, self.now, timeout);
            }
            (Cause::Rejected, _) => history.max_requests = 1,
            (Cause::Lock | Cause::Slow | Cause::Row, _) => {
                history.is_slow |= cause == Cause::Slow;
                history.shrink(self.size);
            }
        }
        history.expires = self.now + REMEMBER_FOR;
        is_final.then(|| Err(failure.clone()))
    }

    /// Fails a request whose row has been held for the request's whole timeout.
    pub(super) fn lock_expired(&self, request: &mut Request<C>) -> Option<Reply> {
        let Request { history, locked_since, timeout, .. } = request;
        let is_locked = matches!(history.state, RowState::Held | RowState::Contended);
        if !is_locked || self.now - *locked_since.get_or_insert(self.now) < *timeout {
            return None;
        }
        // The cause may have changed, so the next request is sent alone once more.
        history.is_lock_confirmed = false;
        Some(Err(Failure::new(Fault::Locked, "another transaction has locked the counter")))
    }
}
