//! Stands in for Tokio: `spawn` does with a task whatever the model says.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Context;

pub(crate) type Id = u8;
pub(super) type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
pub(crate) struct Runtime {
    id: Id,
    spawn: Rc<dyn Fn(Task)>,
}

loom::thread_local!(static CURRENT: RefCell<Option<Runtime>> = RefCell::new(None));

/// Puts this thread on a runtime.
pub(super) fn enter(id: Id, spawn: impl Fn(Task) + 'static) {
    CURRENT.with(|current| current.replace(Some(Runtime { id, spawn: Rc::new(spawn) })));
}

impl Runtime {
    pub(crate) fn current() -> Option<Self> {
        CURRENT.with(|current| current.borrow().clone())
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    pub(crate) fn has_own_threads(&self) -> bool {
        false
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        (self.spawn)(Box::pin(task));
    }
}

pub(crate) fn defer(cx: &mut Context<'_>) {
    cx.waker().wake_by_ref();
}
