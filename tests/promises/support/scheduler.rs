//! A first-in, first-out executor that counts.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use futures::future::LocalBoxFuture;

#[derive(Default)]
pub struct Scheduler {
    tasks: Vec<Task>,
    woken: Arc<Mutex<Woken>>,
}

struct Task {
    future: Option<LocalBoxFuture<'static, ()>>,
    waker: Waker,
    turns: usize,
}

#[derive(Default)]
struct Woken {
    order: VecDeque<usize>,
    is_queued: Vec<bool>,
    wake_ups: usize,
}

struct Alarm(usize, Arc<Mutex<Woken>>);

impl Scheduler {
    pub fn spawn(&mut self, future: impl Future<Output = ()> + 'static) -> usize {
        let id = self.tasks.len();
        let waker = Waker::from(Arc::new(Alarm(id, self.woken.clone())));
        self.tasks.push(Task { future: Some(Box::pin(future)), waker, turns: 0 });
        let mut woken = self.woken.lock().unwrap();
        woken.is_queued.push(true);
        woken.order.push_back(id);
        id
    }

    pub fn cancel(&mut self, id: usize) {
        self.tasks[id].future = None;
    }

    /// Polls until nobody is woken.
    pub fn run(&mut self) {
        while let Some(id) = self.next() {
            let Task { future, waker, turns } = &mut self.tasks[id];
            *turns += 1;
            assert!(*turns < 1_000_000, "a task never becomes idle");
            future
                .take_if(|future| future.as_mut().poll(&mut Context::from_waker(waker)).is_ready());
        }
    }

    pub fn turns(&self, id: usize) -> usize {
        self.tasks[id].turns
    }

    pub fn wake_ups(&self) -> usize {
        self.woken.lock().unwrap().wake_ups
    }

    fn next(&self) -> Option<usize> {
        let mut woken = self.woken.lock().unwrap();
        let id = woken.order.pop_front()?;
        woken.is_queued[id] = false;
        Some(id)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.lock().unwrap();
        woken.wake_ups += 1;
        if !std::mem::replace(&mut woken.is_queued[self.0], true) {
            woken.order.push_back(self.0);
        }
    }
}
