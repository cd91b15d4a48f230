//! What a driver gets when it implements only `advance`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use tower::Layer;
use tower_coalesce::store::{Any, Driver, Error, ErrorKind};
use tower_coalesce::{CoalesceLayer, Count, Range, Timestamp};

use crate::common::checks::{assert_fails, one};
use crate::common::suite::{Abilities, Names, behaves};

#[derive(Clone, Debug, Default)]
struct Minimal(Arc<AtomicI64>);

impl Driver for Minimal {
    async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
        tokio::task::yield_now().await;
        Ok(Range::starting_at(self.0.fetch_add(count.get().into(), SeqCst) + 1, count).unwrap())
    }
}

#[tokio::test]
async fn minimal_driver_passes_the_shared_suite() {
    let driver = Minimal::default();
    let abilities = Abilities {
        names: Names::None,
        raise_advice: Some("implement `Driver::raise_to`"),
        can_be_hybrid: false,
        reading_takes_a_value: true,
        ..Abilities::ALL
    };
    behaves([driver.clone(), driver].map(Any::from_driver), abilities).await;
}

#[tokio::test]
async fn check_above_takes_no_more_values_than_check() {
    let driver = Minimal::default();
    let store = Any::from_driver(driver.clone());
    store.check().await.unwrap();
    assert_eq!(driver.0.load(SeqCst), 1);
    store.check_above(Timestamp::new(2)).await.unwrap();
    assert_eq!(driver.0.load(SeqCst), 2);
    let refused = store.check_above(Timestamp::new(9)).await;
    assert_fails(refused, ErrorKind::Unsafe, "Minimal: the counter is at 3, but 9");
    assert_eq!(one(&Any::from_driver(driver)).await.unwrap(), 4);
}

#[tokio::test]
async fn check_above_ignores_a_value_that_a_wrapped_driver_took() {
    /// Its values are 100 lower than those of the driver inside.
    #[derive(Debug)]
    struct Shifted(Minimal);

    impl Driver for Shifted {
        async fn advance(&self, count: Count) -> Result<Range<i64>, Error> {
            Ok(Range::starting_at(self.0.advance(count).await?.first() - 100, count).unwrap())
        }

        async fn check(&self) -> Result<(), Error> {
            self.0.check().await
        }
    }

    let store = Any::from_driver(Shifted(Minimal(Arc::new(100.into()))));
    assert_fails(store.check_above(Timestamp::new(50)).await, ErrorKind::Unsafe, "but 50");
}

#[tokio::test]
async fn caller_can_find_the_cause_of_an_error() {
    #[derive(Debug)]
    struct Forbidden;

    impl Driver for Forbidden {
        async fn advance(&self, _: Count) -> Result<Range<i64>, Error> {
            Err(Error::new(ErrorKind::Denied, io::Error::other("not you")))
        }
    }

    let error = CoalesceLayer::new().layer(Any::from_driver(Forbidden)).fresh().await.unwrap_err();
    assert!(format!("{error:#}").ends_with("Forbidden: access denied: not you"), "{error:#}");
    assert_eq!(error.find::<Error>().unwrap().kind(), ErrorKind::Denied);
    assert_eq!(error.find::<io::Error>().unwrap().to_string(), "not you");
}
