//! Transient refusals, rotating credentials, and the error messages during an outage.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_coalesce::store::{ErrorKind, Etcd, Postgres, Redis};

use crate::common::checks::{PASSWORD, Store, assert_fails, one};
use crate::common::etcd::Cluster;
use crate::common::mock::Scripted;
use crate::common::postgres::{Server, url};
use crate::common::redis::{Site, VOLATILE};
use crate::common::{PATIENCE, post_as, until};

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_that_is_busy_when_a_database_is_selected_is_tried_again() {
    let site = Site::new();
    let _server = site.start(&["--busy-reply-threshold", "10"]).await;
    let redis = Redis::new(&format!("{}/3", site.url()), "clock").unwrap().retry_for(PATIENCE);
    let client = redis::Client::open(site.url()).unwrap();
    let mut script = client.get_multiplexed_async_connection().await.unwrap();
    tokio::spawn(async move {
        redis::cmd("EVAL").arg("while true do end").arg(0).exec_async(&mut script).await
    });
    let once =
        || Redis::new(&format!("{}/3", site.url()), "other").unwrap().retry_for(Duration::ZERO);
    until("the script runs", async || one(&once()).await.is_err()).await;
    assert_fails(one(&once()).await, ErrorKind::Unavailable, "cannot select database 3");

    let (value, ()) = tokio::join!(one(&redis), site.run(&["SCRIPT", "KILL"]));
    assert!(value.unwrap() > 1 << 58);
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_database_that_cannot_be_selected_is_no_outage() {
    let site = Site::new();
    let _server = site.start(VOLATILE).await;
    let select = async |db| one(&Redis::new(&format!("{}/{db}", site.url()), "k").unwrap()).await;
    assert_fails(select(99).await, ErrorKind::Config, "out of range");
    site.run::<()>(&["ACL", "SETUSER", "default", "-select"]).await;
    assert_fails(select(3).await, ErrorKind::Denied, "cannot select database 3");
    assert_eq!(site.run::<u64>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_transaction_timeout_is_tried_again() {
    let server = Server::new().await;
    // Only version 17 has that timeout, so a trigger raises its code once.
    let trigger = "CREATE SEQUENCE tries; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ \
        BEGIN IF nextval('tries') = 1 THEN RAISE SQLSTATE '25P04'; END IF; RETURN NEW; END $$; \
        CREATE TRIGGER t BEFORE UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION f()";
    server.sql(trigger).await;
    assert_eq!(one(&server.store()).await.unwrap(), 1);
    assert_eq!(server.sql("SELECT last_value FROM tries").await, "2");
}

#[tokio::test]
async fn etcd_learner_and_cancelled_call_lead_to_the_next_member() {
    let members = Scripted::new(&[
        (400, r#"{"code":9,"message":"etcdserver: rpc not supported for learner"}"#),
        (499, r#"{"code":1,"message":"etcdserver: request cancelled"}"#),
        (200, r#"{"header":{"cluster_id":"1","revision":"7"}}"#),
    ])
    .await;
    let etcd = Etcd::new(&members.urls, "k").unwrap().assume_safe(true);
    assert_eq!(one(&etcd).await.unwrap(), 70_000);
    assert_eq!(members.asked(), [0, 1, 2]);
}

#[tokio::test]
#[ignore = "needs Debian's etcd-server"]
async fn etcd_login_works_while_authentication_is_off_on_and_off_again() {
    let cluster = Cluster::start(1, &["--bcrypt-cost=4"]).await;
    let etcd = Etcd::new(&cluster.urls, "clock").unwrap().login("root", PASSWORD);
    let etcd = etcd.assume_safe(true).timeout(PATIENCE).retry_for(Duration::ZERO);
    one(&etcd).await.unwrap();
    cluster.require_login().await;
    one(&etcd).await.unwrap();

    let login = format!(r#"{{"name":"root","password":"{PASSWORD}"}}"#);
    let token = cluster.call(0, "auth/authenticate", &login).await["token"].take();
    let disable = format!("{}/v3/auth/disable", cluster.urls[0]);
    assert_eq!(post_as(token.as_str(), &disable, "{}").await.0, 200);
    one(&etcd).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn outage_tells_each_nodes_failure() {
    let mut primary = Server::new().await;
    let standby = primary.synchronous_standby().await;
    primary.crash().await;
    let [a, b] = [&primary, &standby].map(|server| server.port.number());
    let postgres = Postgres::new(&url(&[a, b]), "orders").unwrap().retry_for(Duration::ZERO);
    let stopped = format!("at 127.0.0.1:{a}: cannot connect: Connection refused");
    assert_fails(one(&postgres).await, ErrorKind::Unavailable, &stopped);
    assert_fails(one(&postgres).await, ErrorKind::Unavailable, "the server is read-only");
}

/// A password that a test changes. Asking for it fails while it is unset.
#[derive(Clone, Default)]
struct Vault(Arc<Mutex<Option<String>>>);

impl Vault {
    fn reader(&self) -> impl Fn() -> std::future::Ready<io::Result<String>> + use<> {
        let vault = self.clone();
        move || {
            std::future::ready(vault.0.lock().unwrap().clone().ok_or(io::Error::other("sealed")))
        }
    }

    /// `rotate` gives the server a password, and closes the store's connections.
    async fn assert_is_followed_by(&self, store: impl Store, rotate: impl AsyncFn(&str)) {
        assert_fails(one(&store).await, ErrorKind::Unavailable, "cannot get the password: sealed");
        for (password, expected) in [("first", 1), ("second", 2)] {
            rotate(password).await;
            *self.0.lock().unwrap() = Some(format!("{password}\n"));
            assert_eq!(one(&store).await.unwrap(), expected);
        }
        rotate("third").await;
        assert_fails(one(&store).await, ErrorKind::Denied, "cannot log in");
    }
}

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn redis_password_rotates() {
    let (site, vault) = (Site::new(), Vault::default());
    let _server = site.start(VOLATILE).await;
    site.run::<()>(&["SET", "clock", "0"]).await;
    let redis = Redis::new(&site.port.url("redis").replace("//", "//app:@"), "clock").unwrap();
    assert_fails(one(&redis).await, ErrorKind::Config, "`password_with`");

    let redis = redis.assume_safe(true).password_with(vault.reader()).retry_for(Duration::ZERO);
    let rotate = async |password: &str| {
        let password = format!(">{password}");
        site.run::<()>(&[
            "ACL", "SETUSER", "app", "reset", "on", &password, "~*", "+eval", "+get", "+incrby",
            "+time",
        ])
        .await;
        site.run::<()>(&["CLIENT", "KILL", "USER", "app"]).await;
    };
    vault.assert_is_followed_by(redis, rotate).await;
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn postgres_password_rotates() {
    let (server, vault) = (Server::new().await, Vault::default());
    let postgres = Postgres::new(&server.url().replace("test@", "app@"), "orders").unwrap();
    let postgres = postgres.password_with(vault.reader()).timeout(PATIENCE);
    let rotate = async |password: &str| {
        server.sql(&format!("ALTER ROLE app PASSWORD '{password}'")).await;
        let sessions = "FROM pg_stat_activity WHERE usename = 'app'";
        server.sql(&format!("SELECT pg_terminate_backend(pid, 60000) {sessions}")).await;
    };
    vault.assert_is_followed_by(postgres.retry_for(Duration::ZERO), rotate).await;
}
