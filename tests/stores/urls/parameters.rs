//! The one policy for parameters, and the forms in which env files leave a URL, on every store.

use tower_coalesce::store::{Any, Error};

use super::refused;

/// A URL of every form that this build has.
const URLS: &[&str] = &[
    "redis://:hunter2@a/3",
    "unix:///r.sock",
    "redis+sentinel://a/main",
    "redis+cluster://a",
    "postgres://u:hunter2@a/db",
    "etcd+http://u:hunter2@a",
    "timelock+http://a/api",
    #[cfg(feature = "pd")]
    "pd+http://a",
    #[cfg(feature = "sqlite")]
    "sqlite:/counters.db",
];

fn shown(url: &str) -> Result<String, Error> {
    Any::new(url, "k").map(|store| format!("{store:?}"))
}

#[test]
fn parameter_that_only_tunes_another_client_changes_nothing() {
    for url in URLS {
        for query in [
            "statement-cache-capacity=0",
            "connection_limit=1&pool_timeout=0&pgbouncer=true&statement_cache_size=0",
            "pool_max_conns=10&pool_max_conn_lifetime=1h30m&default_query_exec_mode=exec",
            "prepareThreshold=0&reWriteBatchedInserts=true&tcpKeepAlive=true&socketTimeout=5",
            "pool=5&encoding=unicode&prepared_statements=false&checkout_timeout=5",
            "socket_timeout=0.5&health_check_interval=30&retry_on_timeout=True&client_name=app@host",
            "family=6&maxRetriesPerRequest=3&enableReadyCheck=false&connectionName=app",
        ] {
            assert_eq!(shown(&format!("{url}?{query}")).expect(url), shown(url).unwrap());
        }
    }
}

#[test]
fn any_other_parameter_is_refused_by_name() {
    for url in URLS {
        for name in [
            "hybird",
            "Hybrid",
            "assume-safe",
            "waitForReplicas",
            "sslmod",
            "database",
            "keyPrefix",
            "readOnly",
            "options[role]",
            "token",
            "v2",
        ] {
            let cause = format!("the parameter `{name}` is unknown");
            refused(shown(&format!("{url}?{name}=hunter2")), &cause);
            refused(shown(&format!("{url}?pool=5&{name}")), &cause);
        }
    }
}

#[test]
fn ignored_parameter_cannot_hide_another() {
    for url in URLS {
        for separator in ["?", ";", ",", " ", ""] {
            refused(shown(&format!("{url}?pool=5{separator}hybrid=true")), "`pool` runs on");
        }
    }
}

#[test]
fn unknown_parameter_after_a_password_is_named_by_its_position() {
    for url in ["postgres://a/db?password=x&hunter2=y", "unix:///r.sock?pass=x&hunter2"] {
        refused(shown(url), "parameter 2 is unknown");
    }
}

#[test]
fn safety_setting_must_be_true_or_false_and_given_once() {
    for url in URLS {
        let takes_hybrid = !url.contains("+http");
        let takes_assume_safe = !url.starts_with("sqlite");
        for (name, is_taken) in [("hybrid", takes_hybrid), ("assume_safe", takes_assume_safe)] {
            let with = |value: &str| shown(&format!("{url}?{name}={value}"));
            if is_taken {
                with("true").expect(url);
                with("false").expect(url);
                refused(with("yes"), &format!("`{name}` must be true or false"));
                refused(with(&format!("true&{name}=false")), &format!("two values for `{name}`"));
            } else {
                refused(with("true"), &format!("`{name}` is unknown"));
            }
        }
    }
}

#[test]
fn quotes_around_a_url_are_ignored() {
    for url in URLS.iter().chain(&["memory:", "host=a user='u'"]) {
        for quoted in [format!("\"{url}\"\r\n"), format!(" '{url}'")] {
            assert_eq!(shown(&quoted).expect(&quoted), shown(url).unwrap());
        }
    }
}

#[test]
fn schemes_of_other_clients_name_the_same_store() {
    for (other, own) in [
        ("postgresql+asyncpg://a/db", "postgres://a/db"),
        ("postgresql+psycopg2://a/db", "postgres://a/db"),
        ("postgis://a/db", "postgres://a/db"),
        ("jdbc:postgresql://a:1,b:2/db?user=u&password=hunter2", "postgres://a:1,b:2/db"),
        #[cfg(feature = "sqlite")]
        ("sqlite3:db/a.sqlite3", "sqlite:db/a.sqlite3"),
        #[cfg(feature = "sqlite")]
        ("jdbc:sqlite:/a.db", "sqlite:/a.db"),
    ] {
        assert_eq!(shown(other).expect(other), shown(own).unwrap());
    }
}

#[test]
fn text_that_is_not_a_url_gets_its_cause_and_the_right_form() {
    for url in URLS {
        for line in [format!("DATABASE_URL={url}"), format!("export URL2='{url}'")] {
            refused(shown(&line), "starts with the name of a variable");
        }
    }
    for (text, cause) in [
        ("''", "it is empty"),
        ("${DATABASE_URL}", "was not expanded"),
        ("/var/lib/app/counters.db", "no scheme; write an SQLite file as sqlite:PATH"),
        ("file:./dev.db", "write sqlite:PATH"),
        ("sqlite+aiosqlite:///app.db", "write sqlite:PATH"),
        ("redis-sentinel://:hunter2@a:26379/0#main", "it must be redis+sentinel://"),
        ("redis-cluster://a", "it must be redis+cluster://"),
        ("http://a:2379", "does not name the store"),
    ] {
        refused(shown(text), cause);
    }
}
