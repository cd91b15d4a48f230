//! Times the layer beside its alternatives. `docs/performance.md` has the method and the results.

mod case;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod report;
mod results;
mod servers;
mod trial;

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use case::{Case, Store};
use common::contestants::Contestant;
use results::Results;
use servers::Servers;
use trial::Figures;

#[derive(Parser)]
struct Args {
    /// Run only the cases whose name holds all of these, such as "1 ms" "2 workers" busy
    filters: Vec<String>,
    /// Rounds for each case. Those in the chart get three times as many
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.bench {
        println!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let servers = Servers::start()?;
    let mut cases = Case::all();
    cases.retain(|case| args.filters.iter().all(|filter| case.to_string().contains(filter)));
    if !servers.has_redis() {
        println!("`redis-server` is not installed, so the Redis cases are left out");
        cases.retain(|case| case.store != Store::Redis);
    }
    ensure!(!cases.is_empty(), "no case matches {:?}", args.filters);

    let mut all = Vec::new();
    for case in cases {
        let rounds = args.rounds.get() * if chart::shows(case) { 3 } else { 1 };
        let results = measure(case, rounds, &servers);
        report::print_case(&results);
        all.push(results);
    }
    report::print_summary(&all);

    if args.filters.is_empty() {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
        chart::draw(&path, &all)?;
        println!("\nchart: {}", path.display());
    }
    Ok(())
}

fn measure(case: Case, rounds: usize, servers: &Servers) -> Results {
    let entrants = Contestant::ALL.into_iter().filter(|&who| case.admits(who));
    let mut figures: Vec<_> = entrants.map(|who| (who, Vec::new())).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        // Nobody always runs in the wake of the same other.
        random.shuffle(&mut figures);
        for (who, figures) in &mut figures {
            figures.push(run(case, *who, servers));
        }
    }
    Results { case, rounds: figures }
}

fn run(case: Case, who: Contestant, servers: &Servers) -> Figures {
    let sleep = || tokio::time::sleep(Duration::from_millis(1));
    match case.store {
        Store::Yield => trial::run(case, who, || common::counter(tokio::task::yield_now)),
        Store::Sleep => trial::run(case, who, || common::counter(sleep)),
        Store::Http => trial::run(case, who, || servers.http()),
        Store::Redis => trial::run(case, who, || servers.redis()),
    }
}
