//! One suite of behaviour, which every store passes through `Any`.

pub mod connections;
pub mod stored;

use futures::future::try_join_all;
use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind};
use tower_coalesce::{Count, Timestamp};

use super::checks::{ODD_NAMES, PASSWORD, assert_fails, one, traffic};

/// One minute, in the values of a hybrid counter.
const MINUTE: u64 = 60_000 << 18;

/// How a store differs from the others, as in `Abilities { can_be_hybrid: false, ..Abilities::ALL }`.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub names: Names,
    /// If `raise_to` only verifies, a part of the advice in its error.
    pub raise_advice: Option<&'static str>,
    /// Whether `hybrid(true)` succeeds.
    pub can_be_hybrid: bool,
    /// Whether the values of the stores under test follow a clock, and so are not consecutive.
    pub is_hybrid: bool,
    /// Whether `current` and `check` take a value.
    pub reading_takes_a_value: bool,
}

/// The names that `sequence` accepts.
#[derive(Clone, Copy)]
pub enum Names {
    Any,
    /// Only TimeLock's namespaces.
    Namespaces,
    /// The store has one sequence.
    None,
}

impl Abilities {
    pub const ALL: Self = Self {
        names: Names::Any,
        raise_advice: None,
        can_be_hybrid: true,
        is_hybrid: false,
        reading_takes_a_value: false,
    };
    /// For stores on which `hybrid(true)` has been called. The suite leaves them an hour ahead.
    pub const HYBRID: Self = Self { is_hybrid: true, ..Self::ALL };
    pub const ETCD: Self = Self {
        names: Names::None,
        raise_advice: Some("--bump-revision"),
        can_be_hybrid: false,
        ..Self::ALL
    };
    pub const PD: Self = Self {
        names: Names::None,
        raise_advice: Some("reset-ts"),
        reading_takes_a_value: true,
        ..Self::HYBRID
    };
    pub const TIMELOCK: Self = Self {
        names: Names::Namespaces,
        raise_advice: Some("fast-forward"),
        reading_takes_a_value: true,
        can_be_hybrid: false,
        ..Self::ALL
    };
}

/// Runs the suite on two clients of one counter, which is named `commits` and need not exist yet.
pub async fn behaves([store, other]: [Any; 2], abilities: Abilities) {
    assert!(!format!("{store:?}").contains(PASSWORD));
    store.create().await.unwrap();
    let first = one(&store).await.unwrap();
    store.create().await.unwrap();
    assert!(one(&other).await.unwrap() > first, "`create` resets nothing");

    grants_ranges_of_any_type(&store).await;
    is_read(&store, abilities).await;
    has_sequences(&store, abilities).await;
    is_raised_or_verified(&store, abilities).await;
    match store.clone().hybrid(true) {
        Ok(_) => assert!(abilities.can_be_hybrid),
        refused => {
            assert!(!abilities.can_be_hybrid, "{refused:?}");
            assert_fails(refused, ErrorKind::Unsupported, "cannot be hybrid");
        }
    }
    store.clone().hybrid(false).unwrap();

    let traffic = traffic([store, other]);
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
}

async fn grants_ranges_of_any_type(store: &Any) {
    let count = Count::new(7).unwrap();
    let mut ranges = try_join_all((0..20).map(|_| store.clone().oneshot(count))).await.unwrap();
    ranges.sort_by_key(|range| range.first());
    assert!(ranges.iter().all(|range| range.count() == count));
    assert!(ranges.windows(2).all(|pair| pair[0].last() < pair[1].first()));

    let signed = store.clone().values::<i64>().oneshot(Count::ONE).await.unwrap().first();
    assert!(signed > ranges[19].last().try_into().unwrap());
}

async fn is_read(store: &Any, abilities: Abilities) {
    let last = one(store).await.unwrap();
    let current = store.current().await.unwrap().get();
    let next = one(store).await.unwrap();
    assert!(last <= current && current < next, "{last}, {current}, {next}");
    if !abilities.is_hybrid {
        assert_eq!(next, current + 1);
    }
    let current = store.current().await.unwrap();
    assert_eq!(store.current().await.unwrap() > current, abilities.reading_takes_a_value);
}

async fn has_sequences(store: &Any, abilities: Abilities) {
    let names = match abilities.names {
        Names::Any => &ODD_NAMES[..],
        Names::Namespaces => {
            assert_fails(store.sequence(ODD_NAMES[0]), ErrorKind::Config, "bad namespace");
            &["a", "B-2"]
        }
        Names::None => {
            return assert_fails(store.sequence("a"), ErrorKind::Unsupported, "one sequence");
        }
    };
    let assert_follows = |value: u64, last: u64, name: &str| {
        let is_next = if abilities.is_hybrid { value > last } else { value == last + 1 };
        assert!(is_next, "{name}: {value} after {last}");
    };
    for name in names {
        store.sequence(name).unwrap().create().await.unwrap();
        let mut last = 0;
        for _ in 0..2 {
            let value = one(&store.sequence(name).unwrap()).await.unwrap();
            assert_follows(value, last, name);
            last = value;
        }
    }
    let last = one(store).await.unwrap();
    assert_follows(one(&store.sequence("commits").unwrap()).await.unwrap(), last, "commits");
}

async fn is_raised_or_verified(store: &Any, abilities: Abilities) {
    let last = one(store).await.unwrap();
    let too_high = Timestamp::new(1 << 63);
    assert_fails(store.raise_to(too_high).await, ErrorKind::Config, "out of range");
    store.raise_to(Timestamp::new(last)).await.unwrap();
    store.raise_to(Timestamp::new(0)).await.unwrap();
    let gap = if abilities.is_hybrid { MINUTE } else { 10_000 };
    assert!((last + 1..=last + gap).contains(&one(store).await.unwrap()));

    // Neither number fits in a float.
    let high = if abilities.is_hybrid { (last + 60 * MINUTE) | 1 } else { (1 << 53) + 1 };
    let raised = store.raise_to(Timestamp::new(high)).await;
    let created = store.create_above(Timestamp::new(high)).await;
    assert_eq!(created.map_err(|it| it.kind()), raised.as_ref().copied().map_err(|it| it.kind()));
    match abilities.raise_advice {
        None => assert_eq!((raised.unwrap(), one(store).await.unwrap()), ((), high + 1)),
        Some(advice) => assert_fails(raised, ErrorKind::Unsupported, advice),
    }
}
