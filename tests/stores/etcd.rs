use std::time::Duration;

use axum::Router;
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::{Any, Etcd};

use crate::common::checks::{
    ODD_NAMES, PASSWORD, fails_at_once, one, serves_impatient_callers, traffic,
};
use crate::common::etcd::Cluster;
use crate::common::mock::{BlackHole, HANG, Scripted};
use crate::common::{PATIENCE, post_as, serve, until};

const REVISION_7: (u16, &str) = (200, r#"{"header":{"cluster_id":"1","revision":"7"}}"#);

/// Debian's etcd is too old to pass the server tests, and the stand-ins do not answer them.
fn etcd(members: impl IntoIterator<Item: AsRef<str>>) -> Etcd {
    Etcd::new(members, "clock").unwrap().assume_safe(true)
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn member_of_another_cluster_is_refused() {
    let (mut ours, theirs) = tokio::join!(Cluster::start(1, &[]), Cluster::start(1, &[]));
    let etcd = etcd([&ours.urls[0], &theirs.urls[0]]).timeout(PATIENCE);
    one(&etcd).await.unwrap();
    ours.members.remove(0).kill().await;
    let error = one(&etcd).await.unwrap_err();
    assert!(error.to_string().contains("attempt 2: belongs to another cluster"), "{error}");
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn expired_token_is_renewed_and_a_wrong_password_fails_at_once() {
    // Signed tokens expire at a set time, however much they are used.
    let folder = tempfile::tempdir().unwrap();
    let key = folder.path().join("key");
    std::fs::write(&key, "a key for signing").unwrap();
    let signed = format!("--auth-token=jwt,priv-key={},sign-method=HS256,ttl=2s", key.display());
    let cluster = Cluster::start(1, &[&signed, "--bcrypt-cost=4"]).await;
    let plain = etcd(&cluster.urls).timeout(PATIENCE);
    let root = || plain.clone().login("root", PASSWORD);

    cluster.require_login().await;
    fails_at_once(&plain, "user name is empty").await;
    let wrong = plain.clone().login("root", &format!("{PASSWORD}\""));
    fails_at_once(&wrong, "invalid user ID or password").await;

    let url = cluster.urls[0].replace("http://", "etcd+http://root:hunter%32@");
    one(&Any::new(&url, "clock").unwrap().assume_safe(true).timeout(PATIENCE)).await.unwrap();

    let traffic = traffic([(); 2].map(|()| root().retry_for(Duration::ZERO)));
    traffic.flows().await;
    // This token is newer than the clients' tokens, so theirs have expired once it has.
    let login = format!(r#"{{"name":"root","password":"{PASSWORD}"}}"#);
    let token = cluster.call(0, "auth/authenticate", &login).await["token"].take();
    let url = format!("{}/v3/kv/put", cluster.urls[0]);
    let put = async || post_as(Some(token.as_str().unwrap()), &url, r#"{"key":"eA=="}"#).await.0;
    assert_eq!(put().await, 200);
    until("the token has expired", async || put().await == 401).await;
    traffic.flows().await;
    assert_eq!(traffic.errors(), 0);
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn keys_stay_text_and_values_go_on_from_the_revision() {
    let cluster = Cluster::start(1, &[]).await;
    for key in ODD_NAMES {
        let value = one(&Etcd::new(&cluster.urls, key).unwrap().assume_safe(true)).await.unwrap();
        let query = format!(r#"{{"key":"{}"}}"#, BASE64_STANDARD.encode(key));
        let found = cluster.call(0, "kv/range", &query).await;
        assert_eq!(
            format!("{}0000", found["kvs"][0]["mod_revision"].as_str().unwrap()),
            value.to_string()
        );
    }
}

#[tokio::test]
async fn range_stays_within_the_block_of_its_revision() {
    let member = serve(Router::new().fallback(async |headers: HeaderMap, body: String| {
        assert_eq!(headers["grpc-metadata-hasleader"], "true");
        assert_eq!(body, r#"{"key":"Y2xvY2s="}"#);
        REVISION_7.1
    }));
    let range = etcd([member.await]).oneshot(Count::new(25_000).unwrap()).await.unwrap();
    assert_eq!((range.first().get(), range.last().get()), (70_000, 79_999));
}

#[tokio::test]
async fn hung_member_is_left_behind_after_a_timeout_or_a_drop() {
    let members = Scripted::new(&[HANG, REVISION_7, REVISION_7]).await;
    let timed_out = etcd(&members.urls);
    for _ in 0..2 {
        one(&timed_out).await.unwrap();
    }
    assert_eq!(members.asked(), [0, 1, 1]);

    let (hole, members) = (BlackHole::new().await, Scripted::new(&[REVISION_7; 9]).await);
    let urls = [&format!("http://127.0.0.1:{}", hole.port), &members.urls[0]];
    serves_impatient_callers(etcd(urls).timeout(PATIENCE)).await;
}

#[tokio::test]
async fn member_that_cannot_serve_now_is_left() {
    let no_leader = (503, r#"{"message":"etcdserver: no leader","code":14}"#);
    let crowded = (429, r#"{"message":"etcdserver: too many requests","code":8}"#);
    let members = Scripted::new(&[crowded, (502, "<html>"), no_leader]).await;
    let error = one(&etcd(&members.urls).retry_for(Duration::ZERO)).await.unwrap_err();
    assert!(error.to_string().ends_with(r#"no leader" (code 14)"#), "{error}");
    assert_eq!(members.asked(), [0, 1, 2]);
}

#[tokio::test]
async fn token_from_before_a_change_of_roles_is_renewed() {
    let token = (200, r#"{"token":"t"}"#);
    for outdated in [
        (400, r#"{"message":"etcdserver: revision of auth store is old","code":3}"#),
        (500, r#"{"message":"auth: revision in header is old","code":2}"#),
    ] {
        let members = Scripted::new(&[token, REVISION_7, outdated, token, REVISION_7]).await;
        let etcd = etcd(&members.urls).login("root", PASSWORD);
        for _ in 0..2 {
            one(&etcd).await.unwrap();
        }
        assert_eq!(members.asked(), [0; 5]);
    }
}

#[tokio::test]
async fn bad_reply_is_a_clear_error() {
    let huge = REVISION_7.1.to_owned() + &" ".repeat(100_000);
    let full = r#"{"message":"etcdserver: mvcc: database space exceeded","code":8}"#;
    for (reply, cause) in [
        ((404, "<html>\n"), r#"404 Not Found: "<html>""#),
        ((429, full), "database space exceeded"),
        ((200, "<html>"), "malformed reply"),
        ((200, "{}"), "no usable revision"),
        ((200, r#"{"header":{"revision":"9223372036854775807"}}"#), "out of range"),
        ((200, &*huge), "length limit exceeded"),
    ] {
        fails_at_once(&etcd(&Scripted::new(&[reply]).await.urls), cause).await;
    }
}
