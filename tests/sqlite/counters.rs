use std::fs;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use tokio::task::unconstrained;
use tower::ServiceExt;
use tower_coalesce::store::{Any, ErrorKind};
use tower_coalesce::{Count, Timestamp};

use crate::common::checks::{assert_fails, one};
use crate::common::suite::stored::{self, Stored};
use crate::common::suite::{Abilities, behaves};
use crate::support::File;

#[tokio::test]
async fn passes_the_shared_suite() {
    for (is_hybrid, abilities) in [(false, Abilities::ALL), (true, Abilities::HYBRID)] {
        let file = File::missing();
        let store = || Any::from(file.store()).hybrid(is_hybrid).unwrap();
        behaves([store(), store()], abilities).await;
    }
}

impl Stored for File {
    const OVERFLOW: &str = "would overflow";

    async fn get(&self, name: &str) -> i64 {
        let sql = "SELECT last FROM counters WHERE name = ?1";
        self.connect().query_row(sql, [name], |row| row.get(0)).unwrap()
    }

    async fn set(&self, counters: &[(&str, i64)]) {
        for &counter in counters {
            self.connect().execute("REPLACE INTO counters VALUES (?1, ?2)", counter).unwrap();
        }
    }
}

#[tokio::test]
async fn stores_exact_names_and_numbers() {
    let file = File::created().await;
    let store = Any::from(file.store());
    assert_eq!(stored::names_stay_text(&store, &file).await, [1; 5]);
    stored::continues_from_its_number_and_never_wraps(&store, &file).await;
}

#[tokio::test]
async fn reading_and_checking_take_no_value() {
    let file = File::created().await;
    let store = file.store();
    store.raise_to(Timestamp::new(7)).await.unwrap();
    store.check_above(Timestamp::new(7)).await.unwrap();
    assert_fails(file.store().check_above(Timestamp::new(8)).await, ErrorKind::Unsafe, "is at 7");
    assert_eq!(store.current().await.unwrap().get(), 7);
    assert_eq!(one(&store).await.unwrap(), 8);
}

#[tokio::test]
async fn commits_are_flushed() {
    // The trigger runs on the store's connection, so it sees that connection's settings.
    let file = File::foreign(
        "CREATE TABLE counters (name text PRIMARY KEY, last bigint NOT NULL);
         CREATE TABLE settings (synchronous);
         CREATE TRIGGER record AFTER UPDATE ON counters
             BEGIN INSERT INTO settings SELECT synchronous FROM pragma_synchronous; END;
         INSERT INTO counters VALUES ('commits', 0)",
    );
    one(&file.store()).await.unwrap();
    const EXTRA: i64 = 3;
    assert_eq!(file.query::<i64>("SELECT synchronous FROM settings"), EXTRA);
}

#[tokio::test]
async fn waiting_requests_of_all_sequences_share_a_commit() {
    let file = File::foreign("CREATE TABLE orders (id)");
    let store = file.store();
    let tenants: Vec<_> = (0..100).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
    try_join_all(tenants.iter().map(|tenant| tenant.create())).await.unwrap();
    // With a rollback journal, each commit of a store adds two to bytes 24 to 27 of the file.
    let commits = || u32::from_be_bytes(fs::read(&file.path).unwrap()[24..28].try_into().unwrap());

    let (before, lock) = (commits(), file.lock());
    let mut requests: Vec<_> = tenants.iter().map(|tenant| one(tenant).boxed()).collect();
    for request in &mut requests {
        assert!(unconstrained(request).now_or_never().is_none());
    }
    drop(lock);
    assert_eq!(try_join_all(requests).await.unwrap(), [1; 100]);
    // The thread may have begun a transaction before the last request arrived.
    assert!([2, 4].contains(&(commits() - before)));
}

#[tokio::test]
async fn bad_rows_fail_only_their_own_requests() {
    let file = File::foreign(
        "CREATE TABLE counters (name text, last bigint CHECK (name <> 'capped' OR last < 1));
         CREATE TRIGGER skip BEFORE UPDATE ON counters WHEN old.name = 'skipped'
             BEGIN SELECT RAISE(IGNORE); END;
         INSERT INTO counters VALUES ('commits', 0), ('text', 'a'), ('real', 1.5), ('null', NULL),
             ('twice', 1), ('twice', 9), ('full', 9223372036854775807), ('capped', 0),
             ('skipped', 0)",
    );
    let bad = [
        ("missing", ErrorKind::NoCounter, "no counter is named \"missing\""),
        ("text", ErrorKind::BadCounter, "not one row with an integer"),
        ("real", ErrorKind::BadCounter, "not one row with an integer"),
        ("null", ErrorKind::BadCounter, "not one row with an integer"),
        ("twice", ErrorKind::BadCounter, "not one row with an integer"),
        ("full", ErrorKind::BadCounter, "would overflow"),
        ("capped", ErrorKind::BadCounter, "constraint"),
        ("skipped", ErrorKind::BadCounter, "was not updated"),
    ];
    // The lock makes all the requests wait for one transaction.
    let (store, lock) = (file.store(), file.lock());
    let failures = join_all(bad.map(async |(name, kind, cause)| {
        assert_fails(one(&store.sequence(name).unwrap()).await, kind, cause);
    }));
    let (_, value, ()) = futures::join!(failures, one(&store), async { drop(lock) });
    assert_eq!(value.unwrap(), 1);
}

#[tokio::test]
async fn trigger_that_resets_the_row_fails_check_and_requests_and_is_undone() {
    let file = File::foreign(
        "CREATE TABLE counters (name text PRIMARY KEY, last bigint NOT NULL);
         CREATE TRIGGER reset AFTER UPDATE ON counters WHEN new.last > old.last
             BEGIN UPDATE counters SET last = 0; END;
         INSERT INTO counters VALUES ('commits', 7)",
    );
    let store = file.store();
    assert_fails(store.check().await, ErrorKind::BadCounter, "triggers");
    assert_fails(one(&store).await, ErrorKind::BadCounter, "triggers");
    assert_eq!(store.current().await.unwrap().get(), 7);
}

#[tokio::test]
async fn rolled_back_transaction_grants_nothing() {
    let file = File::foreign(
        "CREATE TABLE counters (name text PRIMARY KEY, last bigint NOT NULL);
         CREATE TRIGGER undo BEFORE UPDATE ON counters WHEN old.name = 'undo'
             BEGIN SELECT RAISE(ROLLBACK, 'no'); END;
         INSERT INTO counters VALUES ('commits', 0), ('undo', 0)",
    );
    let (store, lock) = (file.store(), file.lock());
    let undo = store.sequence("undo").unwrap();
    let (before, undone, after, ()) =
        futures::join!(one(&store), one(&undo), one(&store), async { drop(lock) });
    assert_fails(undone, ErrorKind::BadCounter, "trigger");
    let granted = [before, after].iter().flatten().count();
    assert_eq!(store.current().await.unwrap().get(), granted as u64);
}

#[tokio::test]
async fn counter_keeps_its_kind_unless_the_setting_overrides_it() {
    const LOWEST: i64 = 1 << 58;
    let file = File::created().await;
    let clock = Timestamp::from_hybrid_time(SystemTime::now()).unwrap().get();
    for (last, hybrid, follows_clock) in [
        (LOWEST, None, true),
        (LOWEST, Some(true), true),
        (LOWEST, Some(false), false),
        (LOWEST - 1, None, false),
        (LOWEST - 1, Some(true), true),
        (LOWEST - 1, Some(false), false),
    ] {
        file.set(&[("commits", last)]).await;
        let store = hybrid.map_or(file.store(), |hybrid| file.store().hybrid(hybrid));
        store.check().await.unwrap();
        assert_eq!(file.get("commits").await, last);
        let value = one(&store).await.unwrap();
        let is_right = if follows_clock { value > clock } else { value == last as u64 + 1 };
        assert!(is_right, "{last} with {hybrid:?} gave {value}");
    }
    let missing = file.store().sequence("missing").unwrap().hybrid(true);
    assert_fails(one(&missing).await, ErrorKind::NoCounter, "no counter is named");
}

#[tokio::test]
async fn create_above_makes_the_file_and_never_lowers_a_counter() {
    let file = File::missing();
    let store = file.store();
    for (value, next) in [(100, 101), (50, 102), (200, 201)] {
        store.create_above(Timestamp::new(value)).await.unwrap();
        assert_eq!(one(&store).await.unwrap(), next);
    }
}

#[tokio::test]
async fn create_above_never_stores_a_lower_value() {
    let file =
        File::foreign("CREATE TABLE counters (name text PRIMARY KEY, last CHECK (last >= 100))");
    file.store().create_above(Timestamp::new(100)).await.unwrap();
    assert_eq!(one(&file.store()).await.unwrap(), 101);
}

#[tokio::test]
async fn hybrid_counter_survives_a_rewind_and_counts_as_the_clock() {
    let file = File::created().await;
    let store = file.store().hybrid(true);
    let before = Timestamp::new(one(&store).await.unwrap());
    file.connect().execute_batch("UPDATE counters SET last = 0").unwrap();

    assert_fails(file.store().check_above(before).await, ErrorKind::Unsafe, "is at 0");
    store.check_above(before).await.unwrap();
    let tomorrow = Timestamp::from_hybrid_time(SystemTime::now() + Duration::from_secs(86_400));
    assert_fails(
        file.store().hybrid(true).check_above(tomorrow.unwrap()).await,
        ErrorKind::Unsafe,
        "would repeat",
    );
    assert_fails(store.clone().values::<u32>().check().await, ErrorKind::Config, "too narrow");
    assert!(one(&store.sequence("commits").unwrap()).await.unwrap() > before.get());
}

#[tokio::test]
async fn hybrid_counts_are_cut_only_while_the_clock_protects_the_counter() {
    let file = File::created().await;
    let (store, count) = (file.store().hybrid(true), Count::new(1 << 30).unwrap());
    try_join_all((0..1000).map(|_| store.clone().oneshot(count))).await.unwrap();
    let time = store.current().await.unwrap().hybrid_time();
    assert!(time <= SystemTime::now() + Duration::from_millis(1));

    let ahead = Timestamp::from_hybrid_time(time + Duration::from_secs(3600)).unwrap();
    store.raise_to(ahead).await.unwrap();
    assert_eq!(store.oneshot(count).await.unwrap().count(), count);
}
