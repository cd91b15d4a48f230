//! The results as Markdown tables.

use crate::case::LOADS;
use crate::common::contestants::Contestant;
use crate::results::Results;

pub fn print_case(results: &Results) {
    println!(
        "\n| {} | Against channel | Calls/s | p50 µs | p99 µs | Values a request |",
        results.case
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for who in Contestant::ALL {
        if let Some(row) = row(results, who) {
            println!("| {} | {row} |", who.name());
        }
    }
    if let Some(ratio) = results.ratio(Contestant::Layer, Contestant::Direct, |f| f.p50_micros) {
        println!("\np50 of the layer over p50 of direct calls: {ratio}");
    }
}

fn row(results: &Results, who: Contestant) -> Option<String> {
    Some(format!(
        "{} | {:.0} | {:.1} | {:.1} | {:.1}",
        results.lead(who)?,
        results.median(who, |f| f.calls_per_second)?,
        results.median(who, |f| f.p50_micros)?,
        results.median(who, |f| f.p99_micros)?,
        results.median(who, |f| f.values_per_request)?,
    ))
}

pub fn print_summary(all: &[Results]) {
    println!("\n| Layer against channel | {} |", LOADS.map(|load| load.to_string()).join(" | "));
    println!("|---|{}", "--:|".repeat(LOADS.len()));
    for row in all.chunk_by(|a, b| a.case.setting() == b.case.setting()) {
        let cells = LOADS.map(|load| {
            let results = row.iter().find(|results| results.case.load == load);
            results
                .and_then(|r| r.lead(Contestant::Layer))
                .map(|l| l.to_string())
                .unwrap_or_default()
        });
        println!("| {} | {} |", row[0].case.setting(), cells.join(" | "));
    }
}
