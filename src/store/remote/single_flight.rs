//! Lets all requests share one connection.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::failover::Attempt;
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::util::sync::Mutex;

/// A value that the first request to need it creates, and that is kept until it is discarded.
pub(crate) struct SingleFlight<T>(Mutex<Arc<OnceCell<T>>>);

impl<T: Clone> SingleFlight<T> {
    pub(crate) fn get(&self) -> Option<T> {
        self.0.lock().get().cloned()
    }

    pub(crate) async fn get_or_create<C, S, F>(
        &self,
        attempt: &Attempt<C, S>,
        _address: &Address,
        create: impl FnOnce(Attempt<C, S>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let cell = self.0.lock().clone();
        cell.get_or_try_init(|| create(attempt.clone())).await.cloned()
    }

    pub(crate) fn discard_if(&self, condition: impl FnOnce(&T) -> bool) {
        let mut cell = self.0.lock();
        if cell.get().is_some_and(condition) {
            *cell = Arc::default();
        }
    }
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
