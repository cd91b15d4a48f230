//! Connection strings, compared with how libpq reads them.

use std::time::Duration;

use tower_coalesce::store::{ErrorKind, Postgres};

use super::{has_servers, refused, refusing_postgres};
use crate::common::PATIENCE;
use crate::common::checks::{assert_fails, one};
use crate::common::postgres::Server;

#[test]
fn server_that_libpq_would_override_is_refused() {
    for (url, name) in [
        ("postgres://u:hunter2@a/db?host=b", "host"),
        ("postgres://a/db?host=/socket", "host"),
        ("postgres://a/db?port=5433", "port"),
        ("postgres://a:1/db?host=a&port=2", "port"),
        ("postgres:///db?host=a&host=b", "host"),
        ("postgres://a/db,postgres://b/db?host=c", "host"),
        ("host=a host=b", "host"),
        ("host=a,b port=1 port=2", "port"),
        ("hostaddr=127.0.0.1 hostaddr=127.0.0.2", "hostaddr"),
    ] {
        refused(Postgres::new(url, "k"), &format!("two values for `{name}`"));
    }
}

#[test]
fn server_that_is_repeated_identically_counts_once() {
    for url in [
        "postgres://a/db?host=a",
        "postgres://a/db?host=a&port=5432",
        "postgres://:5432/db?host=a",
        "host=a port='' host=a hostaddr=''",
    ] {
        has_servers(Postgres::new(url, "k"), &["a:5432"]);
    }
    let url = "host=a,b,/c:d hostaddr=127.0.0.1,, port=1";
    has_servers(Postgres::new(url, "k"), &["127.0.0.1:1", "b:1", "/c:d/.s.PGSQL.1"]);
}

#[test]
fn parameter_that_cannot_be_honoured_is_refused_by_name() {
    for (query, cause) in [
        ("require_auth=scram-sha-256", "`require_auth` is not supported"),
        ("service=orders", "`service` is not supported"),
        ("passfile=/pgpass", "`passfile` is not supported"),
        ("sslcrl=/crl", "`sslcrl` is not supported"),
        ("sslpassword=hunter2", "`sslpassword` is not supported"),
        ("search_path=app,public", "must name only the counter's schema"),
        ("currentSchema=$user", "must name only the counter's schema"),
        ("schema=app&search_path=other", "must name only the counter's schema"),
        ("schema=app&schema=other", "two values for `schema`"),
        ("schema=app?hybrid=true", "`schema` runs on"),
        ("application_name=app?hybrid=true", "`application_name` runs on"),
        ("ssl-mode=on", "`ssl-mode` must be"),
        ("sslaccept=accept_invalid_certs", "`sslaccept` must be strict"),
        ("gssencmode=require", "`gssencmode` must be disable or prefer"),
        ("target_session_attrs=standby", "`target_session_attrs` must be"),
        ("ssl_min_protocol_version=TLSv1.3", "`ssl_min_protocol_version` must be"),
        ("replication=database", "`replication` must be"),
        ("sslmode=", "`sslmode` must be"),
        ("hostaddr=b", "`hostaddr` must be an IP address"),
        ("user=a%00b", "`user` holds a NUL"),
        ("connect_timeout=5;dbname=other", "`connect_timeout` runs on"),
        ("pgbouncer=true?dbname=other", "`pgbouncer` runs on"),
    ] {
        refused(Postgres::new(&format!("postgres://u:hunter2@a/db?{query}"), "k"), cause);
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn store_advances_the_row_that_psql_reads() {
    let server = Server::new().await;
    let (url, port, folder) = (server.url(), server.port.number(), server.folder().display());
    let schema = include_str!("../../../examples/postgres/schema.sql");
    server.sql("CREATE DATABASE other").await;
    server.sql(&format!("CREATE SCHEMA s; SET search_path = s; {schema}")).await;
    server.sql("UPDATE s.counters SET last = 1000").await;
    let other = format!("{url}?dbname=other");
    server.sql_at(&other, &format!("{schema} UPDATE counters SET last = 2000")).await;

    let queries = [
        "dbname=other",
        "dbname=other&dbname=postgres",
        "user=nobody&user=test",
        "options=-csearch_path%3Dpublic&options=-csearch_path%3Ds",
        "options=-c%20app.token%3D1",
        &format!("host=127.0.0.1&port={port}"),
        "keepalives=1&keepalives_idle=9&keepalives_interval=9&keepalives_count=3",
        "connect_timeout=60&tcp_user_timeout=0",
        "target_session_attrs=primary",
        "target_session_attrs=prefer-standby",
        "gssencmode=disable&krbsrvname=postgres",
        "client_encoding=LATIN1",
        "sslsni=1&sslcompression=0&ssl_min_protocol_version=TLSv1.2",
        "sslrootcert=&sslcert=&sslkey=&sslcrl=&hostaddr=",
        "sslmode=disable&sslrootcert=/missing",
        "fallback_application_name=orders&replication=false",
    ];
    let sockets = [
        format!("host={folder} port={port} user=test dbname=postgres sslmode=require"),
        format!("postgres://test@:{port}/other?host={folder}&sslrootcert=/missing"),
    ];
    for url in queries.map(|query| format!("{url}?{query}")).iter().chain(&sockets) {
        let value = one(&Postgres::new(url, "orders").expect(url)).await.expect(url);
        let last = server.sql_at(url, "SELECT last FROM counters").await;
        assert_eq!(value.to_string(), last, "{url}");
    }
}

#[tokio::test]
async fn full_pooler_is_a_transient_failure() {
    for (message, kind) in [
        ("Max client connections reached", ErrorKind::Unavailable),
        ("(EMAXCONNSESSION) max clients reached in session mode", ErrorKind::Unavailable),
        ("(ECHECKOUTTIMEOUT) unable to check out connection from the pool", ErrorKind::Unavailable),
        ("Tenant or user not found", ErrorKind::Config),
    ] {
        let port = refusing_postgres("XX000", move |_| message.to_owned()).await;
        let store = Postgres::new(&format!("postgres://app@127.0.0.1:{port}"), "k").unwrap();
        assert_fails(one(&store.timeout(PATIENCE).retry_for(Duration::ZERO)).await, kind, message);
    }
}
