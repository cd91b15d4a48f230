//! Times the layer beside its alternatives. `docs/performance.md` has the method and the results.
//!
//! ```text
//! cargo bench --bench compare
//! cargo bench --bench compare -- "defaults|overhead" quiet --rounds 41
//! ```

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
mod sections;
mod servers;
mod spread;
mod trial;
mod web;

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use case::Case;
use report::Layout;
use results::Results;
use sections::Section;
use servers::Servers;

#[derive(Parser)]
struct Args {
    /// Run only the cases whose section and name hold all of these, such as "defaults|web" quiet.
    /// The sections are defaults, overhead, looping, losses, web, latency and metrics
    filters: Vec<String>,
    /// Give each case exactly this many rounds [default: as many as fit in its time]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn selects(&self, section: &Section) -> Vec<Case> {
        let matches = |case: &Case| {
            let name = format!("{}: {case}", section.name);
            self.filters.iter().all(|filter| filter.split('|').any(|part| name.contains(part)))
        };
        section.cases.iter().copied().filter(matches).collect()
    }
}

/// Plays rounds until the next one would exceed the case's time. The ratios play no part in that.
fn measure(section: &Section, case: Case, servers: &Servers, args: &Args) -> Results {
    let (mut results, start) = (Results::new(case, section.contestants), Instant::now());
    loop {
        let seed = results.rounds() as u64;
        // Shuffle, so that no contestant always runs after the same other contestant.
        fastrand::Rng::with_seed(seed).shuffle(&mut results.trials);
        for (who, trials) in &mut results.trials {
            trials.push(trial::run(case, *who, servers, section.window, seed));
        }
        let is_done = match args.rounds {
            Some(rounds) => results.rounds() == rounds.get(),
            None => start.elapsed() + start.elapsed() / results.rounds() as u32 > section.time,
        };
        if is_done {
            return results;
        }
    }
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    if !args.bench {
        println!("this is a benchmark: run it with `cargo bench`");
        return Ok(());
    }
    let mut plan: Vec<_> = sections::ALL.iter().map(|it| (it, args.selects(it))).collect();
    plan.retain(|(_, cases)| !cases.is_empty());
    ensure!(!plan.is_empty(), "no case matches {:?}", args.filters);

    let servers = Servers::start()?;
    for (section, cases) in plan {
        report::print_head(section);
        let mut all = Vec::new();
        for case in cases {
            let results = measure(section, case, &servers, &args);
            report::print_rows(section, &results);
            all.push(results);
        }
        if section.layout == Layout::Ratios {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
            chart::draw(&path, section.contestants, &all)?;
        }
    }
    println!("\nMeasured in {:.0?}.", start.elapsed());
    Ok(())
}
