//! One contestant in one case, once, on a runtime of its own.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tower::ServiceExt;

use crate::case::{Case, Store};
use crate::common::contestants::{Client, Contestant, Job};
use crate::common::{Upstream, counter};
use crate::load::Driver;
use crate::meter::{Figures, Meter};
use crate::servers::Servers;

pub fn run(case: Case, who: Contestant, servers: &Servers, seed: u64) -> Figures {
    let runtime = match case.setting.threads {
        1 => Builder::new_current_thread().enable_all().build(),
        workers => Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
    };
    let runtime = runtime.unwrap();
    let _entered = runtime.enter();
    let meter = Arc::new(Meter::new());
    let driver = Driver { case, seed, runtime: runtime.handle().clone(), meter };
    let trial = Trial { runtime: &runtime, driver };

    let sleep = || tokio::time::sleep(Duration::from_millis(1));
    match case.setting.store {
        Store::Yield => trial.enter(who, counter(tokio::task::yield_now)),
        Store::Sleep => trial.enter(who, counter(sleep)),
        Store::Http => trial.enter(who, servers.http()),
        store @ (Store::Redis | Store::FarRedis) => {
            trial.enter(who, servers.redis(store == Store::FarRedis))
        }
    }
}

struct Trial<'a> {
    runtime: &'a Runtime,
    driver: Driver,
}

impl Trial<'_> {
    fn enter(self, who: Contestant, upstream: impl Upstream) -> Figures {
        // Counting would slow direct calls to an upstream that costs nothing.
        let counts = who != Contestant::Direct || self.driver.case.setting.store != Store::Yield;
        let meter = counts.then(|| self.driver.meter.clone());
        let upstream = upstream.map_request(move |count| {
            meter.iter().for_each(|meter| meter.count_request());
            count
        });
        who.enter(upstream, self)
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
