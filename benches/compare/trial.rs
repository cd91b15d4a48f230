//! One contestant in one case, once, on a runtime of its own.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tower::ServiceExt;

use crate::case::{Case, Mode, Store};
use crate::common::contestants::{Client, Contestant, Job};
use crate::common::{Upstream, counter};
use crate::load::{Driver, wake_self};
use crate::meter::{Figures, Meter};
use crate::servers::Servers;
use crate::web::Serve;

pub fn run(case: Case, who: Contestant, servers: &Servers, window: Duration, seed: u64) -> Figures {
    let runtime = runtime(case.threads);
    let _entered = runtime.enter();
    let meter = Arc::new(Meter::new());
    let driver = Driver { case, window, seed, runtime: runtime.handle().clone(), meter };
    let trial = Trial { runtime: &runtime, driver };

    match case.store {
        // Metering this upstream would cost more than the upstream does, and dilute the ratio.
        Store::Wake => who.enter(counter(wake_self), trial),
        Store::Yield => trial.enter(who, counter(yield_now)),
        Store::Http => trial.enter(who, servers.http()),
        Store::Redis if case.mode == Mode::Axum => trial.serve(who, servers.redis()),
        Store::Redis => trial.enter(who, servers.redis()),
        Store::FarRedis => trial.enter(who, servers.far_redis()),
        Store::StockRedis if who == Contestant::Channel => {
            trial.enter(who, runtime.block_on(servers.bare_incrby()))
        }
        Store::StockRedis => trial.enter(who, servers.default_store()),
    }
}

fn runtime(threads: usize) -> Runtime {
    let runtime = match threads {
        1 => Builder::new_current_thread().enable_all().build(),
        workers => Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
    };
    runtime.unwrap()
}

struct Trial<'a> {
    runtime: &'a Runtime,
    driver: Driver,
}

impl Trial<'_> {
    fn enter(self, who: Contestant, upstream: impl Upstream) -> Figures {
        who.enter(self.metered(upstream), self)
    }

    /// Runs the contestant inside an axum service, whose clients have a thread of their own.
    fn serve(self, who: Contestant, upstream: impl Upstream) -> Figures {
        let connection = who.enter(self.metered(upstream), Serve);
        let clients = runtime(1);
        let driver = Driver { runtime: clients.handle().clone(), ..self.driver };
        Trial { runtime: &clients, driver }.run(connection)
    }

    /// Makes the upstream count its requests, and pause when the meter says so.
    fn metered<U: Upstream>(&self, upstream: U) -> impl Upstream + use<U> {
        let meter = self.driver.meter.clone();
        upstream.map_future(move |reply| {
            meter.count_request();
            let paused = meter.is_upstream_paused().then(|| meter.clone());
            async move {
                while paused.as_ref().is_some_and(|meter| meter.is_upstream_paused()) {
                    yield_now().await;
                }
                reply.await
            }
        })
    }
}

impl Job for Trial<'_> {
    type Output = Figures;

    fn run(self, client: impl Client) -> Figures {
        let Self { runtime, driver } = self;
        let meter = driver.meter.clone();
        let calls = runtime.block_on(async {
            // Connects.
            client.clone().get().await;
            // A thread times the load, since the runtime's timers lag when it is saturated.
            let (done, tasks) = oneshot::channel();
            thread::spawn(move || done.send(driver.offer(client)));
            let mut calls = 0;
            for task in tasks.await.unwrap() {
                calls += task.await.unwrap();
            }
            calls
        });
        meter.figures(calls)
    }
}
