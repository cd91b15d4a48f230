use std::fs;
use std::sync::Arc;

use axum::extract::Path;
use axum::{Router, routing};
use tempfile::tempdir;
use tokio::sync::Notify;

use crate::common::{Process, Reply, example, fails_with, get, oracle, post, serve};

pub async fn start(flags: &[&str]) -> (Process, String) {
    Process::listening(example("axum").args(["--listen", "127.0.0.1:0"]).args(flags)).await
}

pub async fn tenant(url: &str, name: &str) -> Reply {
    post(&format!("{url}/tenants/{name}"), "").await
}

pub fn value(value: u64) -> Reply {
    (200, format!("{value}\n"))
}

#[tokio::test]
async fn each_tenant_has_a_sequence_of_its_own_and_none_has_the_main_one() {
    for flags in [&[][..], &["--store", "memory:"]] {
        let (_process, url) =
            start(&[flags, &["--tenants", "acme,Acme,timestamps"]].concat()).await;
        assert_eq!(post(&url, "").await, value(1));
        for (name, expected) in [("acme", 1), ("acme", 2), ("Acme", 1), ("timestamps", 1)] {
            assert_eq!(tenant(&url, name).await, value(expected), "{name}");
        }
        assert_eq!(post(&url, "").await, value(2));

        // All tenants share one series.
        let (_, metrics) = get(&format!("{url}/metrics")).await;
        assert!(metrics.contains("\ncoalesce_requests_total{name=\"tenants\"} 4\n"), "{metrics}");
    }
}

#[tokio::test]
async fn unknown_tenant_is_404_and_never_reaches_the_store() {
    let state = tempdir().unwrap();
    let store = format!("timelock+{}", serve(oracle::app(state.path()).unwrap()).await);
    let (_process, url) = start(&["--store", &store, "--tenants", "a"]).await;
    for name in ["b", &"a".repeat(65), "a.b", "..%2Fa", "a%20b", "a%00", "%C3%A9"] {
        assert_eq!(tenant(&url, name).await, (404, "no such tenant\n".into()), "{name}");
    }
    assert_eq!(tenant(&url, "a").await, value(1));
    let bounds = fs::read_to_string(state.path().join("bounds.json")).unwrap();
    assert_eq!(bounds.matches("timestamps-tenant-").count(), 1, "{bounds}");

    let bad_name = ["--store", &store, "--tenants", "a b"];
    fails_with(example("axum").args(bad_name), "cannot serve the tenant \"a b\"").await;
}

/// An oracle that always grants 1, and never answers the tenant `slow`. The `Notify` fires when
/// that tenant sends a request.
async fn stuck_oracle() -> (String, Arc<Notify>) {
    let asked = Arc::new(Notify::new());
    let shared = asked.clone();
    let grant = async move |Path(name): Path<String>| {
        if name.ends_with("slow") {
            shared.notify_one();
            std::future::pending::<()>().await;
        }
        r#"{"start":1,"count":1}"#
    };
    let url = serve(Router::new().route("/tl/t2/{name}", routing::post(grant))).await;
    (format!("timelock+{url}"), asked)
}

#[tokio::test]
async fn regression_closes_only_its_own_tenant() {
    let (_process, url) = start(&["--store", &stuck_oracle().await.0, "--tenants", "a,b"]).await;
    for (name, status) in [("a", 200), ("a", 500), ("b", 200), ("a", 500)] {
        assert_eq!(tenant(&url, name).await.0, status, "{name}");
    }
    assert_eq!(post(&url, "").await, value(1));
}

#[tokio::test]
async fn tenant_that_waits_too_long_is_504_and_too_many_callers_are_503() {
    let (store, asked) = stuck_oracle().await;
    let flags = ["--store", &store, "--attempt-ms", "600000", "--tenants", "slow,other"];
    let (_process, url) =
        start(&[&flags[..], &["--max-queued", "1", "--deadline-ms", "600000"]].concat()).await;
    let shed = async {
        asked.notified().await;
        tenant(&url, "other").await
    };
    tokio::select! {
        reply = tenant(&url, "slow") => panic!("{reply:?}"),
        reply = shed => assert_eq!(reply.0, 503),
    }

    let (_process, url) = start(&[&flags[..], &["--deadline-ms", "500"]].concat()).await;
    assert_eq!(tenant(&url, "slow").await.0, 504);
}
