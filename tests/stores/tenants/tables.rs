//! The same requests, sent alone and together, get the same results on many kinds of table.

use std::time::Duration;

use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::Postgres;

use super::{store_without_retries, together, transactions};
use crate::common::checks::one;
use crate::common::postgres::{Server, url};
use crate::common::{PATIENCE, Proxy};

/// The rows 1 to this number exist. Row `n` starts at `1000 * n`.
const ROWS: u32 = 24;
/// A table may treat the rows up to this number specially. The other rows must be served.
const SPECIAL_ROWS: u32 = 4;
/// Every hybrid value is greater.
const HYBRID: u64 = 1 << 58;

/// A kind of table. The setup creates `counters` in an empty schema.
struct Table {
    setup: String,
    /// Returns the stored name of a row, and another spelling that may or may not name that row.
    names: fn(u32) -> [String; 2],
    /// Whether one statement can update several rows.
    can_share: bool,
}

fn text(n: u32) -> [String; 2] {
    [format!("t{n}"), format!("T{n}")]
}

fn padded(n: u32) -> [String; 2] {
    [format!("t{n}"), format!("t{n} ")]
}

fn number(n: u32) -> [String; 2] {
    [n.to_string(), format!("0{n}")]
}

fn uuid(n: u32) -> [String; 2] {
    [format!("abcdef00-0000-0000-0000-{n:012}"), format!("ABCDEF00{n:024}")]
}

fn tables() -> Vec<Table> {
    let custom = |setup: &str| Table { setup: setup.into(), names: text, can_share: true };
    let keyed = |before: &str, key: &str, names| {
        let table = format!("CREATE TABLE counters (name {key} PRIMARY KEY, last bigint)");
        Table { names, ..custom(&format!("{before}; {table}")) }
    };
    let altered = |change: &str| {
        custom(&format!("CREATE TABLE counters (name text PRIMARY KEY, last bigint); {change}"))
    };
    let policies = |policies: &str| {
        altered(&format!("ALTER TABLE counters ENABLE ROW LEVEL SECURITY; {policies}"))
    };
    let trigger = |kind: &str, when: &str, body: &str| {
        altered(&format!(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$;
             CREATE {kind} UPDATE ON counters {when} EXECUTE FUNCTION f()"
        ))
    };
    let special = "FOR EACH ROW WHEN (OLD.name IN ('t1', 't3'))";
    let labels: Vec<_> = (1..=ROWS + 1).map(|n| format!("'t{n}'")).collect();
    vec![
        // Key types.
        keyed("", "text", text),
        keyed("", "varchar(3)", padded),
        keyed("", "char(5)", padded),
        keyed("", "name", text),
        keyed("", "bytea", text),
        keyed("", "citext", text),
        keyed("", "uuid", uuid),
        keyed("", "smallint", number),
        keyed("", "numeric", number),
        keyed("", r#"text COLLATE "POSIX""#, text),
        keyed(&format!("CREATE TYPE key AS ENUM ({})", labels.join(",")), "key", text),
        keyed("CREATE DOMAIN key AS text NOT NULL CHECK (VALUE LIKE 't%')", "key", text),
        keyed("CREATE DOMAIN key AS citext", "key", text),
        keyed(
            "CREATE COLLATION c (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
            "text COLLATE c",
            text,
        ),
        // Other columns.
        altered("ALTER TABLE counters ALTER last TYPE integer"),
        altered("ALTER TABLE counters ALTER last TYPE numeric"),
        altered("ALTER TABLE counters ADD i int, ADD count int, ADD hybrid bool, ADD t text"),
        // Partitions, inheritance and views.
        custom(
            "CREATE TABLE counters (name text PRIMARY KEY, last bigint) PARTITION BY HASH (name);
             CREATE TABLE a PARTITION OF counters FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE b PARTITION OF counters FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        ),
        custom(
            "CREATE TABLE counters (name text, last bigint) PARTITION BY RANGE (last);
             CREATE TABLE a PARTITION OF counters FOR VALUES FROM (0) TO (1001);
             CREATE TABLE b PARTITION OF counters FOR VALUES FROM (2000) TO (3001);
             CREATE TABLE c PARTITION OF counters FOR VALUES FROM (3001) TO (MAXVALUE)",
        ),
        altered("CREATE TABLE child () INHERITS (counters); INSERT INTO child VALUES ('t1', 5)"),
        custom(
            "CREATE TABLE base (id text PRIMARY KEY, value bigint);
             CREATE VIEW counters AS SELECT id AS name, value AS last FROM base
                WHERE value <> 1001 WITH CHECK OPTION",
        ),
        Table {
            can_share: false,
            ..custom(
                "CREATE TABLE base (name text PRIMARY KEY, last bigint);
                 CREATE VIEW counters AS SELECT DISTINCT * FROM base;
                 CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
                    IF TG_OP = 'INSERT' THEN INSERT INTO base VALUES (NEW.*); RETURN NEW; END IF;
                    UPDATE base SET last = last + NEW.last - OLD.last WHERE name = OLD.name
                        RETURNING last INTO NEW.last;
                    RETURN NEW;
                 END$$ SET search_path = s;
                 CREATE TRIGGER t INSTEAD OF INSERT OR UPDATE ON counters
                    FOR EACH ROW EXECUTE FUNCTION f()",
            )
        },
        // Policies.
        policies("CREATE POLICY p ON counters USING (name NOT IN ('t1', 't3'))"),
        policies("CREATE POLICY p ON counters USING (true) WITH CHECK (name <> 't1')"),
        policies(
            "CREATE POLICY p ON counters FOR SELECT USING (true);
             CREATE POLICY q ON counters FOR UPDATE USING (name NOT IN ('t1', 't3'))",
        ),
        // Triggers and rules.
        trigger("TRIGGER t BEFORE", special, "RETURN NULL"),
        trigger("TRIGGER t BEFORE", special, "NEW.last = NEW.last + 100; RETURN NEW"),
        trigger("TRIGGER t BEFORE", special, "NEW.last = NULL; RETURN NEW"),
        trigger("TRIGGER t AFTER", special, "RAISE 'suspended'"),
        trigger("TRIGGER t AFTER", special, "PERFORM FROM missing"),
        trigger("TRIGGER t AFTER", special, "RAISE serialization_failure"),
        trigger("CONSTRAINT TRIGGER t AFTER", &format!("INITIALLY DEFERRED {special}"), "RAISE 'no'"),
        Table {
            can_share: false,
            ..trigger(
                "TRIGGER t AFTER",
                "REFERENCING NEW TABLE AS new_rows",
                "IF count(*) > 1 FROM new_rows THEN RAISE 'one at a time'; END IF; RETURN NULL",
            )
        },
        Table {
            can_share: false,
            ..altered(
                "CREATE TABLE audit (name text);
                 CREATE RULE r AS ON UPDATE TO counters DO ALSO INSERT INTO audit VALUES (OLD.name)",
            )
        },
        // Constraints.
        altered("ALTER TABLE counters ADD CHECK (name <> 't1' OR last <= 1000)"),
        altered("ALTER TABLE counters ADD UNIQUE (last); INSERT INTO counters VALUES ('x', 1001)"),
        altered("CREATE TABLE orders (tenant text REFERENCES counters)"),
    ]
}

#[derive(Clone)]
struct Request {
    row: u32,
    name: String,
    count: u32,
    is_hybrid: bool,
}

impl Request {
    /// Returns the row with its values or its error. Hybrid values differ from run to run.
    async fn send(&self, store: &Postgres) -> (u32, Result<String, String>) {
        let store = store.sequence(&self.name).unwrap().hybrid(self.is_hybrid);
        let outcome = match store.oneshot(Count::new(self.count).unwrap()).await {
            Ok(range) if range.first().get() > HYBRID => Ok(format!("{} hybrid", range.count())),
            Ok(range) => Ok(format!("{}..={}", range.first(), range.last())),
            Err(error) => Err(format!("{:?}: {error:#}", error.kind())),
        };
        (self.row, outcome)
    }
}

impl Table {
    async fn create(&self, server: &Server) {
        let row = |n| format!("('{}', {n}000)", (self.names)(n)[0]);
        let rows: Vec<_> = (1..=ROWS).map(row).collect();
        let sql = format!(
            "DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; SET search_path = s, public; {};
             INSERT INTO counters VALUES {};
             GRANT USAGE ON SCHEMA s TO limited; GRANT ALL ON ALL TABLES IN SCHEMA s TO limited",
            self.setup,
            rows.join(","),
        );
        server.sql(&sql).await;
    }

    /// One request for each row, and for a missing row. The last rows are called several times and
    /// by both spellings, with equal counts so that the order of the requests does not matter.
    fn requests(&self) -> Vec<Request> {
        let request = |row: u32, spelling: usize| {
            let name = (self.names)(row)[spelling].clone();
            Request { row, name, count: 1 + (row - 1) % 5, is_hybrid: row == 4 }
        };
        let repeated = (ROWS - 3..=ROWS).flat_map(|row| [1, 0, 1].map(|it| request(row, it)));
        let malformed =
            Request { row: 0, name: "it's too long, and no number".into(), ..request(1, 0) };
        (1..=ROWS + 1).map(|row| request(row, 0)).chain(repeated).chain([malformed]).collect()
    }
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn requests_get_the_same_results_alone_and_together() {
    let server = Server::new().await;
    server.sql("CREATE EXTENSION citext; CREATE ROLE limited").await;
    let port = server.port.number();
    // A new store has learnt nothing about the table. Policies do not apply to a superuser.
    let open = |port| {
        let url = url(&[port]) + "?options=-crole%3Dlimited";
        let store = Postgres::new(&url, "unused").unwrap().table("s", "counters").unwrap();
        store.timeout(PATIENCE).retry_for(Duration::ZERO)
    };
    let mut differences = Vec::new();
    for table in tables() {
        let (requests, setup) = (table.requests(), &table.setup);
        table.create(&server).await;
        let (store, mut alone) = (open(port), Vec::new());
        for request in &requests {
            alone.push(request.send(&store).await);
        }

        table.create(&server).await;
        let store = open(port);
        let mut shared = together(requests.iter().map(|it| it.send(&store))).await;
        alone.sort();
        shared.sort();
        if let Some((alone, shared)) = alone.iter().zip(&shared).find(|(a, b)| a != b) {
            differences.push(format!("{setup}\n  alone: {alone:?}\n  shared: {shared:?}"));
        }

        // The comparison would prove nothing if all requests failed, or if none shared a statement.
        let ordinary = &requests[SPECIAL_ROWS as usize..ROWS as usize];
        // The earlier stores may still be opening connections, so they must not use this proxy.
        let proxy = Proxy::to(port);
        let store = open(proxy.port);
        ordinary[0].send(&store).await.1.expect(setup);
        let before = proxy.round_trips();
        for (_, outcome) in together(ordinary.iter().map(|it| it.send(&store))).await {
            outcome.expect(setup);
        }
        let round_trips = proxy.round_trips() - before;
        assert_eq!(round_trips == 1, table.can_share, "{round_trips} round trips on {setup}");
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn names_of_other_types_are_found_through_the_index_without_a_failed_statement() {
    let server = Server::new().await;
    server.sql("CREATE EXTENSION citext").await;
    let explain = "session_preload_libraries=auto_explain -cauto_explain.log_min_duration=0";
    let url = format!("{}?options=-c{}", server.url(), explain.replace('=', "%3D"));
    let as_uuid = "('abcdef00' || lpad(n::text, 24, '0'))::uuid";
    for (key, name, names) in [("citext", "'t' || n", text as fn(_) -> _), ("uuid", as_uuid, uuid)]
    {
        let setup = format!(
            "DROP TABLE counters; CREATE TABLE counters (name {key} PRIMARY KEY, last bigint);
             INSERT INTO counters SELECT {name}, n * 1000 FROM generate_series(1, 30000) n;
             ANALYZE counters"
        );
        server.sql(&setup).await;
        let store = Postgres::new(&url, "unused").unwrap().timeout(PATIENCE);
        let call = async |n| one(&store.sequence(&names(n)[1]).unwrap()).await.unwrap();

        // For a large part of the table, the planner is right to prefer a sequential scan.
        let start = server.log().len();
        assert!(together((1..=10).map(call)).await.into_iter().eq((1..=10).map(|n| n * 1000 + 1)));
        let plan = server.log().split_off(start);
        assert!(plan.contains("counters_pkey") && !plan.contains("Seq Scan on counters"), "{plan}");

        let values = together((11..=1010).map(call)).await;
        assert!(values.into_iter().eq((11..=1010).map(|n| n * 1000 + 1)));
        assert_eq!(transactions(&server, "last % 1000 = 1").await, 2);
    }
    assert!(!server.log().contains("ERROR:"));
}

#[tokio::test]
#[ignore = "needs Debian's postgresql"]
async fn each_tenant_can_have_its_own_table() {
    let server = Server::new().await;
    let table = |n| format!("CREATE TABLE t{n} AS SELECT 'orders'::name AS name, {n}000 AS last;");
    server.sql(&(1..=600).map(table).collect::<String>()).await;
    let store = store_without_retries(server.port.number());
    let call = async |n| one(&store.clone().table("public", &format!("t{n}"))?).await;
    let values = together((1..=600).map(call)).await;
    assert!(values.into_iter().map(Result::unwrap).eq((1..=600).map(|n| n * 1000 + 1)));
}
