//! Times the layer beside its alternatives. `docs/performance.md` has the method and the results.

mod case;
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod load;
mod meter;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/common/proxy.rs"]
mod proxy;
mod report;
mod results;
mod schedule;
mod servers;
mod spread;
mod targets;
mod trial;
mod web;

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use case::{Case, Store};
use common::contestants::Contestant;
use results::Results;
use servers::Servers;

#[derive(Parser)]
struct Args {
    /// Run only the cases whose name holds all of these, such as "1 ms|Redis" "2 workers" busy
    filters: Vec<String>,
    /// Give each case exactly this many rounds [default: as many as its spread needs]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Stop adding rounds for the cases with a wide spread after this long
    #[arg(long, default_value = "500", conflicts_with = "rounds")]
    seconds: u64,
    /// Run only the layer and the channel worker
    #[arg(long)]
    duel: bool,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn selects(&self, case: Case) -> bool {
        let name = case.to_string();
        self.filters.iter().all(|filter| filter.split('|').any(|part| name.contains(part)))
    }

    fn enters(&self, who: Contestant) -> bool {
        !self.duel || matches!(who, Contestant::Layer | Contestant::Channel)
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.bench {
        println!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let servers = Servers::start()?;
    let mut cases = Case::all();
    cases.retain(|&case| args.selects(case));
    if !servers.has_redis() {
        println!("`redis-server` is not installed, so the Redis cases are left out");
        cases.retain(|case| !matches!(case.setting.store, Store::Redis | Store::FarRedis));
    }
    ensure!(!cases.is_empty(), "no case matches {:?}", args.filters);

    let mut all: Vec<_> =
        cases.into_iter().map(|case| Results::new(case, |who| args.enters(who))).collect();
    let start = Instant::now();
    match args.rounds {
        Some(rounds) => schedule::evenly(&mut all, &servers, |_| rounds.get()),
        None => schedule::by_spread(&mut all, &servers, Duration::from_secs(args.seconds)),
    }
    report::print(&all, !args.filters.is_empty(), start.elapsed());
    chart::draw(Path::new(env!("CARGO_TARGET_TMPDIR")), &all)
}
