//! Plants passwords in mangled URLs, and looks for them in all that a store shows.

use std::time::Duration;

use fastrand::Rng;
use tower_coalesce::store::{Any, Error, Etcd, Postgres, Redis, TimeLock};

use super::{refused, refusing_postgres};
use crate::common::PATIENCE;
use crate::common::checks::{Store, one};

/// A password is some of these, with `ODDITIES` between. The number is no port that Linux assigns.
const PARTS: [&str; 4] = ["hunter", "qzx", "wkv_j", "31337"];
const ODDITIES: [&str; 16] =
    ["", "@", ":", "/", "?", "#", "&", "=", ";", ",", " ", "'", "%", "\\", "?qzx=", " qzx="];
const SEPARATORS: &str = ":/@?&=;,# '";

/// `H` and `P` are the server's host and port, `D` is a folder, and `$` is the password.
const FORMS: [&str; 27] = [
    "redis://:$@H:P/3",
    "redis://u:$@H:P/3?protocol=3",
    "redis://H:P/3?protocol=3&password=$",
    "unix://D/r.sock?pass=$&db=3",
    "unix://D/r.sock?protocol=3&user=u&pass=$",
    "redis+unix://u:$@D/r.sock",
    "redis+sentinel://u:$@H:P/main/3?wait_for_replicas=1",
    "redis+sentinel://H:P/main?sentinel_password=$&sentinel_username=u",
    "redis+cluster://:$@H:P",
    "postgres://u:$@H:P/db",
    "postgres://u:$@H:P/db?sslmode=disable",
    "postgres://H:P/db?password=$&user=u",
    "postgres://H:P/db?user=u&options=-cx&password=$",
    "postgres:///db?host=D&password=$",
    "host=D password=$ user=u",
    "host=H port=P user=u password=$ dbname=db",
    "host=H port=P dbname='db' password='$'",
    "http://u:$@H:P",
    "http://H:P/api?token=$",
    "etcd+http://u:$@H:P",
    "timelock+http://H:P/api?token=$",
    "pd+http://u:$@H:P",
    "memory://u:$@H",
    "'postgresql+asyncpg://u:$@H:P/db?schema=app'",
    "jdbc:postgresql://H:P/db?user=u&currentSchema=app&password=$&pool=5",
    "URL=postgres://u:$@H:P/db",
    "redis://H:P?timeout=5&username=u&password=$",
];

fn password(rng: &mut Rng) -> String {
    let mut password = rng.choice(PARTS).unwrap().to_owned();
    for _ in 0..rng.usize(..3) {
        password.extend([rng.choice(ODDITIES).unwrap(), rng.choice(PARTS).unwrap()]);
    }
    password
}

/// Leaves `form` alone, or drops, doubles, encodes or replaces one of its separators.
fn mangle(form: &str, rng: &mut Rng) -> String {
    let places: Vec<_> = form.match_indices(|c| SEPARATORS.contains(c)).collect();
    let (at, old) = rng.choice(places).unwrap();
    let new = match rng.u8(..8) {
        0 => old.to_owned(),
        1 => String::new(),
        2 => old.repeat(2),
        3 => format!("%{:02X}", old.as_bytes()[0]),
        _ => rng.choice(SEPARATORS.as_bytes()).map(|&byte| char::from(byte)).unwrap().into(),
    };
    format!("{}{new}{}", &form[..at], &form[at + 1..])
}

/// Whether the slip makes another URL that is good, so that nothing marks the password as one.
fn is_beyond_help(form: &str, mangled: &str, password: &str) -> bool {
    // `u:31337/db` is a host with a port, and `u:a@b/db` has the host `b`.
    let passes_for_a_host = password.starts_with(char::is_numeric) || password.contains('@');
    let has_lost_its_end = form.contains("$@") && !mangled.contains("$@");
    has_lost_its_end && passes_for_a_host
}

/// What the stores showed.
#[derive(Default)]
struct Shown {
    text: String,
    requests: usize,
}

impl Shown {
    /// Makes a request only if the store has one server, which starts with one of `own`.
    async fn add(&mut self, store: Result<impl Store, Error>, own: &[String]) {
        let error = match store {
            Err(error) => error,
            Ok(store) => {
                let debug = format!("{store:?}");
                self.text += &debug;
                let (_, servers) = debug.split_once("servers: [\"").unwrap_or_default();
                if servers.contains("\", \"") || !own.iter().any(|own| servers.starts_with(own)) {
                    return;
                }
                self.requests += 1;
                one(&store).await.unwrap_err()
            }
        };
        self.text += &format!("{error:#} {error:?}");
    }
}

#[tokio::test]
async fn no_part_of_a_password_is_shown() {
    // The server repeats all that it was sent.
    let echo = |startup: &[u8]| String::from_utf8_lossy(startup).replace('\0', " ");
    let (port, folder) = (refusing_postgres("28000", echo).await, tempfile::tempdir().unwrap());
    let folder = folder.path().display().to_string();
    let own = [format!("127.0.0.1:{port}\""), format!("{folder}/")];
    macro_rules! once {
        ($store:expr) => {
            $store.map(|store| store.timeout(PATIENCE).retry_for(Duration::ZERO))
        };
    }
    let (mut rng, mut requests, mut leaks) = (Rng::with_seed(1), 0, Vec::new());
    let random =
        FORMS.iter().cycle().take(5000).map(|it| (it, mangle(it, &mut rng), password(&mut rng)));
    // Without its first colon, a password with a colon starts in the user's name. Chance rarely
    // makes that case.
    let lost_colons = FORMS.iter().map(|it| (it, it.replace(":$", "$"), "hunter:qzx".to_owned()));
    for (form, mangled, password) in random.chain(lost_colons) {
        if is_beyond_help(form, &mangled, &password) {
            continue;
        }
        // `D` is also a digit of `%3D`.
        let url = mangled.replace("%3D", "%3d").replace('H', "127.0.0.1");
        let url = url.replace('P', &port.to_string()).replace('D', &folder).replace('$', &password);

        let mut shown = Shown::default();
        shown.add(once!(Redis::new(&url, "k")), &own).await;
        shown.add(once!(Postgres::new(&url, "k")), &own).await;
        shown.add(once!(Etcd::new([&url], "k")), &own).await;
        shown.add(once!(TimeLock::new([&url], "k")), &own).await;
        shown.add(once!(Any::new(&url, "k")), &own).await;
        requests += shown.requests;
        // The folder's name is random, and could hold a part.
        let text = shown.text.replace(folder.rsplit('/').next().unwrap(), "");
        if PARTS.iter().any(|part| text.contains(part)) {
            leaks.push(format!("{url}\n    {text}"));
        }
    }
    assert!(leaks.is_empty(), "{} leaks:\n{}", leaks.len(), leaks.join("\n"));
    assert!(requests > 500, "only {requests} stores made a request");
}

#[test]
fn password_in_the_wrong_place_is_refused_with_the_right_form() {
    for (url, cause) in [
        ("host=/socket;user=u;password=hunter2", "`host` runs on"),
        ("host=a user= password=hunter2", "'' for an empty value"),
        ("postgres://a/db&password=hunter2", "DATABASE?NAME=VALUE&NAME=VALUE"),
        ("host=a dbname=postgres://u:hunter2@a/db", "`dbname` runs on"),
        ("postgres://u:1?hunter=2@a/db", "percent-encode a password"),
        ("postgres://a:1/db?password@hunter2/x", "start its parameters with ?NAME="),
        ("host=u:hunter2", "host is not valid"),
        ("host=a password=x hunter=2", "password='…'"),
    ] {
        refused(Postgres::new(url, "k"), cause);
    }
    for (url, cause) in [
        ("unix:///r.sock&pass=hunter2", "unix:///PATH[?db="),
        ("redis://u:1?abc=hunter2@a", "percent-encode a password"),
        ("redis://a:1/0&password=x@hunter2", "start its parameters with ?NAME="),
        ("redis://a:1timeout=5&password=x@hunter2", "start its parameters with ?NAME="),
        ("redis://a:1/0?token@x?hunter2", "start its parameters with ?NAME="),
        ("redis://u%3Ahunter2%40a", "a host or a port is not valid"),
        ("redis://a?protocol=3;pass=hunter2", "`protocol` must be 2 or 3"),
    ] {
        refused(Redis::new(url, "k"), cause);
    }
}
