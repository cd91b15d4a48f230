//! Measures the stores and `Sequences` against their targets. It starts its own servers.
//!
//! ```text
//! cargo bench --features sqlite --bench stores
//! cargo bench --bench stores -- hybrid verification-redis --rounds 41
//! ```
//!
//! A ratio is the median over rounds in which the two sides take turns, with its 95% confidence
//! interval. Redis keeps no log, so that the disk hides no cost. PostgreSQL flushes every commit.

mod bad_rows;
mod contention;
mod duel;
mod fence;
mod hybrid;
mod latency;
mod lookup;
mod looping;
mod report;
#[path = "../compare/spread.rs"]
mod spread;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tenants;
mod verification;

#[path = "../../tests/common/mod.rs"]
mod common;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use common::{postgres, redis};
use report::Row;

#[derive(Parser)]
struct Args {
    /// Run only the cases whose name holds one of these, such as `redis` or `hybrid-postgres`
    filters: Vec<String>,
    /// Rounds for each ratio
    #[arg(long, default_value = "13")]
    rounds: NonZeroUsize,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    TenantsPostgres,
    TenantsRedis,
    Contention,
    BadRows,
    Lookup,
    HybridPostgres,
    HybridRedis,
    VerificationPostgres,
    VerificationRedis,
    FenceRedis,
    Sqlite,
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().expect("no case is skipped").get_name().to_owned()
    }
}

/// Each case has a server to itself.
async fn run(case: Case, rounds: usize) -> Result<Vec<Row>> {
    Ok(match case {
        Case::TenantsPostgres => {
            let server = postgres::Server::new().await;
            let case = tenants::Case {
                store: "PostgreSQL",
                url: |port| postgres::url(&[port]),
                port: server.port.number(),
                most_connections: 8,
                p99_under: Some(Duration::from_millis(100)),
            };
            vec![case.run().await?]
        }
        Case::TenantsRedis => {
            let site = redis::Site::new();
            let _server = site.start(redis::VOLATILE).await;
            let case = tenants::Case {
                store: "Redis",
                url: redis::url,
                port: site.port.number(),
                most_connections: 1,
                p99_under: None,
            };
            vec![case.run().await?]
        }
        Case::Contention => vec![contention::run().await?],
        Case::BadRows => bad_rows::run(rounds).await?,
        Case::Lookup => vec![lookup::run(64, rounds).await?, lookup::run(1_024, rounds).await?],
        Case::HybridPostgres => {
            let server = postgres::Server::new().await;
            vec![hybrid::run("PostgreSQL", &server.url(), 1_024, rounds).await?]
        }
        Case::HybridRedis => {
            let site = redis::Site::new();
            let _server = site.start(redis::VOLATILE).await;
            let mut rows = Vec::new();
            for callers in [1, 64, 1_024] {
                rows.push(hybrid::run("Redis", &site.url(), callers, rounds).await?);
            }
            rows
        }
        Case::VerificationPostgres => {
            let mut server = postgres::Server::new().await;
            let connections = 5 * verification::STORES;
            server.sql(&format!("ALTER SYSTEM SET max_connections = {connections}")).await;
            server.crash().await;
            server.start().await;
            vec![
                verification::steady_load("PostgreSQL", &server.url(), rounds).await?,
                verification::rare_calls("PostgreSQL", &server.url()).await?,
            ]
        }
        Case::VerificationRedis => {
            let site = redis::Site::new();
            let _server = site.start(redis::VOLATILE).await;
            vec![
                verification::steady_load("Redis", &site.url(), rounds).await?,
                verification::rare_calls("Redis", &site.url()).await?,
            ]
        }
        Case::FenceRedis => fence::run(rounds).await?,
        #[cfg(feature = "sqlite")]
        Case::Sqlite => vec![sqlite::run(rounds).await?],
        #[cfg(not(feature = "sqlite"))]
        Case::Sqlite => {
            eprintln!("the case `sqlite` was not run; it needs `--features sqlite`");
            Vec::new()
        }
    })
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    if !args.bench {
        println!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let all = Case::value_variants();
    let names: Vec<_> = all.iter().map(|case| case.name()).collect();
    for filter in &args.filters {
        let is_known = names.iter().any(|name| name.contains(filter));
        ensure!(is_known, "no case matches {filter:?}; the cases are {}", names.join(", "));
    }
    println!("{}", report::HEAD);
    for (&case, name) in all.iter().zip(&names) {
        if args.filters.is_empty() || args.filters.iter().any(|filter| name.contains(filter)) {
            run(case, args.rounds.get()).await?.iter().for_each(|row| println!("{row}"));
        }
    }
    println!("\n{} rounds for each ratio; {:.0?} in all", args.rounds, start.elapsed());
    Ok(())
}
