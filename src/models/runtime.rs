//! Replaces Tokio in the models. `spawn` passes each task to a function that the model provides.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::sync::atomic::AtomicBool;

pub(crate) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
type Spawn = Box<dyn Fn(Task) + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Id {
    CurrentThread(u8),
    MultiThread(u8),
}

#[derive(Clone)]
pub(crate) struct Runtime {
    id: Id,
    spawn: Arc<AssertUnwindSafe<Spawn>>,
    is_alive: Arc<AssertUnwindSafe<AtomicBool>>,
}

loom::thread_local!(static CURRENT: RefCell<Option<Runtime>> = RefCell::new(None));

/// Puts this thread on a runtime.
pub(crate) fn enter(id: Id, spawn: impl Fn(Task) + Send + Sync + 'static) -> Runtime {
    let is_alive = Arc::new(AssertUnwindSafe(AtomicBool::new(true)));
    let runtime = Runtime { id, spawn: Arc::new(AssertUnwindSafe(Box::new(spawn))), is_alive };
    CURRENT.with(|current| current.replace(Some(runtime.clone())));
    runtime
}

impl Runtime {
    pub(crate) fn current() -> Option<Self> {
        CURRENT.with(|current| current.borrow().clone())
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    pub(crate) fn is_multi_thread(&self) -> bool {
        matches!(self.id, Id::MultiThread(_))
    }

    pub(crate) fn has_idle_thread() -> bool {
        false
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.is_alive.load(Ordering::SeqCst)
    }

    /// Drops the tasks that are spawned from now on.
    pub(crate) fn shut_down(&self) {
        self.is_alive.store(false, Ordering::SeqCst);
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if self.is_alive() {
            (self.spawn.0)(Box::pin(task));
        }
    }
}
