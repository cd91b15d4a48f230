//! How a hybrid counter counts, which is the same on every store.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::join_all;
use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind, Memory};
use tower_coalesce::{Count, Range};

use super::{HOUR, ahead, now};
use crate::common::checks::{fails_at_once, traffic};
use crate::common::postgres::{self, Server};
use crate::common::redis::{self, DURABLE, Site, VOLATILE};
use crate::common::{Ledger, PATIENCE, Proxy};

/// The millisecond that a counter may lead the clock by, and the one that has begun.
const LEAD: Duration = Duration::from_millis(2);

#[tokio::test]
async fn in_memory() {
    let memory = Memory::new();
    let set = async |last| memory.clone().values::<i64>().set(last);
    Counter { plain: memory.clone().hybrid(false).into(), set }.counts_as_hybrid().await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn in_redis() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let set = async |last: i64| site.run(&["SET", "clock", &last.to_string()]).await;
    // A server that logs every write would be too slow to outrun its clock.
    let plain = site.store().hybrid(false).assume_safe(true).into();
    Counter { plain, set }.counts_as_hybrid().await;
    takes_one_round_trip(site.port.number(), redis::url).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn in_postgres() {
    let server = Server::new().await;
    let set = async |last| _ = server.sql(&format!("UPDATE counters SET last = {last}")).await;
    Counter { plain: server.store().hybrid(false).into(), set }.counts_as_hybrid().await;
    takes_one_round_trip(server.port.number(), |port| postgres::url(&[port])).await;
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn huge_ranges_repeat_nothing_while_redis_keeps_losing_the_key() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let stores = [(); 4].map(|()| site.store().hybrid(true).into());
    let (losses, ledger) = (Cell::new(0), RefCell::default());
    let lose = async {
        while losses.get() < 200 {
            losses.set(losses.get() + site.run::<u32>(&["DEL", "clock"]).await);
        }
    };
    tokio::join!(take_huge_ranges(&stores, &ledger, |_| losses.get() < 200), lose);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_counter_that_is_far_ahead_is_not_throttled() {
    let site = Site::new();
    let _server = site.start(DURABLE).await;
    site.run::<()>(&["SET", "clock", &ahead(HOUR).to_string()]).await;
    let store = site.store().hybrid(true).into();
    assert_eq!(take(&store, 100_000).await.count().get(), 100_000);
    // Without any limit, one request could put the counter another 16 s ahead.
    assert_eq!(take(&store, u32::MAX).await.count().get(), 131_072);
}

async fn take(store: &Any, count: u32) -> Range<i64> {
    store.clone().values().oneshot(Count::new(count).unwrap()).await.unwrap()
}

/// Asks each store for all that a request can, for as long as `goes_on` says, given the number of
/// its replies. Asserts that the ranges are fresh and disjoint, and never far ahead of the clock.
async fn take_huge_ranges(
    stores: &[Any],
    ledger: &RefCell<Ledger>,
    goes_on: impl Fn(usize) -> bool,
) {
    let client = async |store| {
        for _ in (0..).take_while(|&replies| goes_on(replies)) {
            let floor = ledger.borrow().highest();
            let range = take(store, u32::MAX).await;
            let excess = range.last() - ahead(LEAD);
            assert!(excess <= 0, "{range:?} is {excess} too far ahead of the clock");
            let [first, last] = [range.first(), range.last()].map(|it| it.try_into().unwrap());
            ledger.borrow_mut().record(floor, first..=last).unwrap();
        }
    };
    join_all(stores.iter().map(client)).await;
}

async fn takes_one_round_trip(port: u16, url: impl Fn(u16) -> String) {
    let proxy = Proxy::to(port);
    let store = Any::new(&url(proxy.port), "orders").unwrap().hybrid(true).unwrap();
    let store = store.timeout(PATIENCE);
    take(&store, 1).await;
    let before = proxy.round_trips();
    for _ in 0..10 {
        take(&store, 1).await;
    }
    assert_eq!(proxy.round_trips() - before, 10);
}

/// A counter, and a way to `set` it behind its clients' backs.
struct Counter<F> {
    plain: Any,
    set: F,
}

impl<F: AsyncFn(i64)> Counter<F> {
    async fn counts_as_hybrid(&self) {
        self.jumps_to_the_clock_from_below().await;
        self.counts_exactly_above_the_clock().await;
        self.never_wraps().await;
        self.refuses_a_narrow_type_before_it_jumps().await;
        self.is_shared_with_a_plain_client().await;
        self.huge_ranges_stay_with_the_clock().await;
        self.sequences_inherit_the_setting().await;
    }

    fn hybrid(&self) -> Any {
        self.plain.clone().hybrid(true).unwrap()
    }

    /// As text, some of these are longer than the clock's value, or sort after it.
    async fn jumps_to_the_clock_from_below(&self) {
        let hour_ago = 2 * now() - ahead(HOUR);
        for last in
            [0, 5, -500, i64::MIN, -ahead(HOUR), (1 << 53) + 1, 10_i64.pow(17) - 1, hour_ago]
        {
            (self.set)(last).await;
            let (before, range) = (now(), take(&self.hybrid(), 3).await);
            assert!(before < range.first() && range.last() <= ahead(LEAD), "{last}: {range:?}");
            assert_eq!(take(&self.plain, 1).await.first(), range.last() + 1);
        }
    }

    /// A double holds none of these.
    async fn counts_exactly_above_the_clock(&self) {
        for last in [ahead(HOUR) + 1, 10_i64.pow(18) + 1, i64::MAX - 1000] {
            (self.set)(last).await;
            let range = take(&self.hybrid(), 3).await;
            assert!(range.first() == last + 1 && range.last() <= last + 3, "{last}: {range:?}");
            assert_eq!(take(&self.plain, 1).await.first(), range.last() + 1);
        }
    }

    async fn never_wraps(&self) {
        (self.set)(i64::MAX - 1).await;
        assert_eq!(take(&self.hybrid(), 1).await.first(), i64::MAX);
        for store in [self.hybrid(), self.hybrid(), self.plain.clone()] {
            let error = fails_at_once(&store, "").await;
            assert_eq!(error.kind(), ErrorKind::BadCounter, "{error:#}");
            let names = |cause| format!("{error:#}").contains(cause);
            assert!(["overflow", "out of range", "maximum"].into_iter().any(names), "{error:#}");
        }
    }

    async fn refuses_a_narrow_type_before_it_jumps(&self) {
        (self.set)(5).await;
        for narrow in [self.hybrid().values(), self.plain.clone().values().hybrid(true).unwrap()] {
            let result: Result<Range<u32>, _> = narrow.oneshot(Count::ONE).await;
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config, "{error}");
            assert!(
                ["u32", "hybrid"].iter().all(|word| error.to_string().contains(word)),
                "{error}"
            );
        }
        assert_eq!(take(&self.plain, 1).await.first(), 6);
    }

    async fn is_shared_with_a_plain_client(&self) {
        for stores in [[self.hybrid(), self.plain.clone()], [self.plain.clone(), self.hybrid()]] {
            let (before, traffic) = (now(), traffic(stores));
            traffic.flows().await;
            assert_eq!(traffic.errors(), 0);
            assert!(take(&self.plain, 1).await.first() > before);
        }
    }

    async fn huge_ranges_stay_with_the_clock(&self) {
        let (stores, ledger) = ([(); 8].map(|()| self.hybrid()), RefCell::default());
        take_huge_ranges(&stores, &ledger, |replies| replies < 200).await;
        // No server is restored or replaced sooner.
        tokio::time::sleep(LEAD).await;
        (self.set)(0).await;
        take_huge_ranges(&stores, &ledger, |replies| replies < 1).await;
    }

    async fn sequences_inherit_the_setting(&self) {
        let other = self.hybrid().sequence("other").unwrap();
        other.create().await.unwrap();
        let plain = other.clone().hybrid(false).unwrap().sequence("plain").unwrap();
        plain.create().await.unwrap();
        assert!(now() < take(&other, 1).await.first());
        assert_eq!(take(&plain, 1).await.first(), 1);
    }
}
