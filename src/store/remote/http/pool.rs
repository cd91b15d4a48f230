//! Connections that serve one request at a time.

use crate::store::failure::Failure;
use crate::util::sync::Mutex;

/// A request takes its connection out, and puts it back only once it was answered. So whatever
/// becomes of a request, no other can read its reply.
pub(super) struct Pool<C>(Mutex<Vec<C>>);

impl<C> Pool<C> {
    pub(super) async fn lease<F>(
        &self,
        connect: impl FnOnce() -> F,
    ) -> Result<Lease<'_, C>, Failure>
    where
        F: Future<Output = Result<C, Failure>>,
    {
        let idle = self.0.lock().pop();
        let reused = idle.is_some();
        let connection = match idle {
            Some(connection) => connection,
            // Boxed, or every request's future would be as large as a handshake.
            None => Box::pin(connect()).await?,
        };
        Ok(Lease { connection, reused, guard: CloseIdleOnDrop(Some(self)) })
    }
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

pub(super) struct Lease<'a, C> {
    pub(super) connection: C,
    reused: bool,
    guard: CloseIdleOnDrop<'a, C>,
}

impl<C> Lease<'_, C> {
    pub(super) fn finish<R>(mut self, result: Result<R, Failure>) -> Result<R, Failure> {
        if let Some(pool) = self.guard.0.take_if(|_| result.is_ok()) {
            pool.0.lock().push(self.connection);
        }
        result.map_err(|failure| failure.on_connection(self.reused))
    }
}

/// Closes the idle connections along with a failed one. A firewall that forgot one has forgotten
/// them all, and each would cost a timeout to find out.
struct CloseIdleOnDrop<'a, C>(Option<&'a Pool<C>>);

impl<C> Drop for CloseIdleOnDrop<'_, C> {
    fn drop(&mut self) {
        let _closed_after_unlocking = self.0.map(|pool| std::mem::take(&mut *pool.0.lock()));
    }
}
