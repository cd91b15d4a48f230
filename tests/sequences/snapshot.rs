use crate::support::{Scripted, Tracked, answer, marked};

#[test]
fn snapshot_has_the_handle_of_each_open_key_and_no_key_that_is_opening() {
    let script = Scripted::new();
    let [a, b, _opening] = ["a", "b", "c"].map(|key| script.waiting(key));
    let [open_a, open_b, _open_c] = script.opens();
    for (open, caller, mark) in [(open_a, a, 1), (open_b, b, 2)] {
        open.send(Ok(marked(mark))).unwrap();
        answer(caller).unwrap();
    }
    let snapshot = script.map.snapshot();
    let mut marks: Vec<_> = snapshot.iter().map(|(key, it)| (&key[..], it.latest())).collect();
    marks.sort();
    assert_eq!(marks, [("a", Some(1)), ("b", Some(2))]);
}

#[test]
fn snapshot_is_not_a_use() {
    let keys = Tracked::new(20);
    keys.touch(0..20);
    for new in 20..40 {
        keys.map.snapshot();
        keys.touch([new]);
        assert_eq!(keys.live(), Vec::from_iter(new - 19..=new));
    }
}

#[test]
fn key_stays_open_while_a_snapshot_holds_its_handle() {
    let keys = Tracked::new(1);
    keys.touch([0]);
    let snapshot = keys.map.snapshot();
    keys.touch([1, 0]);
    assert_eq!(keys.live(), [0, 1]);
    drop(snapshot);
    keys.touch([2]);
    assert_eq!(keys.live(), [2]);
}
