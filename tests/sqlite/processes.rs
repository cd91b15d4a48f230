//! Several processes on one file, and the store's thread.

use std::fs;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};
use tower_coalesce::store::ErrorKind;

use crate::client::{Client, DIED, flushing_in, killed_at, paused_at, serve_if_client};
use crate::common::checks::{assert_fails, one};
use crate::common::{PATIENCE, Traffic, until};
use crate::support::{File, descriptors, in_own_process, store_threads};

async fn each_kind_of_file() -> [File; 3] {
    [File::created().await, File::of_application("delete").await, File::of_application("wal").await]
}

/// A client that also loads the counter itself, so that it is killed during commits.
async fn busy_client(file: &File) -> Client {
    let client = Client::start(&file.path);
    client.ask("keep committing").await.unwrap();
    client
}

#[tokio::test]
async fn killed_and_frozen_processes_cause_no_repeated_or_stale_value() {
    serve_if_client().await;
    for file in each_kind_of_file().await {
        let mut clients = join_all([&file; 3].map(busy_client)).await;
        let traffic = Traffic::start(&Vec::from_iter(clients.iter().map(Client::coalescer)));
        for victims in [0..1, 1..3, 0..3] {
            traffic.flows().await;
            clients[0].process.freeze().await;
            for client in &mut clients[victims.clone()] {
                client.process.crash().await;
            }
            for client in &mut clients[victims] {
                client.replace(busy_client(&file).await).await;
            }
            clients[0].process.wake();
        }
        traffic.flows().await;
        drop(traffic);
        join_all(clients.into_iter().map(|client| client.process.kill())).await;
        assert_eq!(file.query::<String>("PRAGMA integrity_check"), "ok");
    }
}

#[tokio::test]
async fn kill_at_any_step_of_a_commit_is_rolled_back_or_complete() {
    serve_if_client().await;
    let mut journals = 0;
    for step in 1.. {
        let file = File::created().await;
        let Err(answer) = Client::under(&killed_at(step), &file.path).one().await else { break };
        assert_eq!(answer, DIED);
        // The journal's removal is the commit.
        let expected = if file.with_suffix("-journal").exists() { 1..=1 } else { 1..=2 };
        journals += usize::from(expected == (1..=1));
        assert!(expected.contains(&one(&file.store()).await.unwrap()), "step {step}");
        assert_eq!(file.files_in_directory(), 1);
    }
    assert!(journals > 0);
}

#[tokio::test]
async fn copying_the_data_folder_has_no_effect() {
    serve_if_client().await;
    for file in each_kind_of_file().await {
        let clients = join_all([&file; 2].map(busy_client)).await;
        clients[0].ask("keep copying the folder").await.unwrap();
        let traffic = Traffic::start(&Vec::from_iter(clients.iter().map(Client::coalescer)));
        traffic.flows().await;
        assert_eq!(traffic.errors(), 0);
    }
}

/// One round takes longer than the default `retry_for`.
#[tokio::test]
async fn sixty_four_processes_take_turns_on_a_slow_disk() {
    serve_if_client().await;
    let file = File::created().await;
    let clients = [(); 64].map(|()| Client::under(&flushing_in(40), &file.path));
    try_join_all(clients.iter().map(|client| client.ask("ping"))).await.unwrap();

    // After its first value, each process keeps competing with those that still wait.
    let firsts = join_all(clients.iter().map(async |client| {
        let first = client.one().await.unwrap();
        client.ask("keep committing").await.unwrap();
        first
    }));
    let firsts = firsts.await;
    assert!(firsts.iter().all(|&first| first <= 2 * 64), "{firsts:?}");
}

#[tokio::test]
async fn paused_process_makes_calls_fail_until_it_is_killed() {
    serve_if_client().await;
    for file in each_kind_of_file().await {
        let mut paused = Client::under(&paused_at(1), &file.path);
        paused.ask("keep committing").await.unwrap();
        let status = format!("/proc/{}/status", paused.process.id());
        until("it stops", async || fs::read_to_string(&status).unwrap().contains("(stopped)"))
            .await;

        // Writes by others to the same file must not look like progress.
        let is_shared = fs::read(&file.path).unwrap().windows(6).any(|it| it == b"orders");
        let other_writer = async {
            loop {
                if is_shared {
                    let writer = fs::File::open(&file.path).unwrap();
                    writer.set_modified(SystemTime::now()).unwrap();
                }
                sleep(Duration::from_millis(10)).await;
            }
        };
        let store = file.store();
        let impatient =
            store.clone().timeout(Duration::from_millis(500)).retry_for(Duration::from_secs(1));
        tokio::select! {
            result = timeout(PATIENCE, one(&impatient)) => {
                assert_fails(result.expect("it hangs"), ErrorKind::Unavailable, "a stopped process");
            }
            () = other_writer => {}
        }
        paused.process.crash().await;
        assert_eq!(one(&store).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn one_thread_serves_all_clones_and_ends_with_the_last() {
    in_own_process(&[], async || {
        let file = File::missing();
        let store = file.store();
        let clones: Vec<_> = (0..20).map(|n| store.sequence(&n.to_string()).unwrap()).collect();
        drop(store);
        for clone in &clones {
            clone.create().await.unwrap();
        }
        assert_eq!(store_threads(), 1);

        // It ends even while it waits for a lock, once the cancelled attempts are over.
        let _lock = file.lock();
        for clone in clones {
            let clone = clone.timeout(Duration::from_millis(200));
            assert!(one(&clone).now_or_never().is_none());
        }
        until("the thread ends", async || store_threads() == 0).await;
    })
    .await;
}

#[tokio::test]
async fn stores_that_end_together_close_the_file() {
    in_own_process(&[], async || {
        let file = File::created().await;
        for _ in 0..5 {
            let stores = [(); 8].map(|()| file.store());
            try_join_all(stores.iter().map(one)).await.unwrap();
            drop(stores);
            until("the threads end", async || store_threads() == 0).await;
            assert_eq!(descriptors(&file), 0);
        }
    })
    .await;
}
