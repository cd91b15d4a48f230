//! Measures the stores and `Sequences` against their targets. It starts its own servers.
//!
//! ```text
//! cargo bench --features sqlite --bench stores
//! cargo bench --bench stores -- lookup
//! ```
//!
//! A ratio is the median over rounds in which the two sides take turns, with its 95% confidence
//! interval. Redis keeps no log, so that the disk hides no cost. PostgreSQL flushes every commit.

mod bad_rows;
mod contention;
mod duel;
mod fence;
mod hybrid;
mod lookup;
mod looping;
mod report;
#[path = "../compare/spread.rs"]
mod spread;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tables;
mod tenants;

#[path = "../../tests/common/mod.rs"]
mod common;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use common::{postgres, redis};
use report::Row;

#[derive(Parser)]
struct Args {
    /// The cases to run [default: all]
    cases: Vec<Case>,
    /// Rounds for each ratio
    #[arg(long, default_value = "21")]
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
    Tables,
    Lookup,
    HybridPostgres,
    HybridRedis,
    FenceRedis,
    Sqlite,
}

/// Each case has a server to itself.
async fn run(case: Case, args: &Args) -> Result<Vec<Row>> {
    let rounds = args.rounds.get();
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
        Case::Tables => vec![tables::run().await?],
        Case::Lookup => vec![lookup::run(64, rounds).await?, lookup::run(1_024, rounds).await?],
        Case::HybridPostgres => {
            let server = postgres::Server::new().await;
            vec![hybrid::run("PostgreSQL", &server.url(), rounds).await?]
        }
        Case::HybridRedis => {
            let site = redis::Site::new();
            let _server = site.start(redis::VOLATILE).await;
            vec![hybrid::run("Redis", &site.url(), rounds).await?]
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
    println!("{}", report::HEAD);
    for &case in if args.cases.is_empty() { Case::value_variants() } else { &args.cases } {
        run(case, &args).await?.iter().for_each(|row| println!("{row}"));
    }
    println!("\n{} rounds for each ratio; {:.0?} in all", args.rounds, start.elapsed());
    Ok(())
}
