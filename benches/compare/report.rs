//! The results as Markdown tables, which are printed a row at a time.

use std::fmt::Display;

use crate::case::Mode;
use crate::common::contestants::Contestant::{self, Channel, Layer};
use crate::results::Results;
use crate::sections::Section;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// The layer against the channel worker, with a row for each case.
    Duel,
    /// Each contestant's ratio, with a row for each case. It is also drawn as a chart.
    Ratios,
    /// Each contestant's latency and requests, with a row for each case.
    Latencies,
    /// One case, with a row for each contestant.
    Contestants,
}

pub fn print_head(section: &Section) {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    let mut columns: Vec<String> = match section.layout {
        Layout::Duel => {
            names(&["Ratio", "Layer's calls/s", "Layer's p99 (ms)", "Worker's p99 (ms)"])
        }
        Layout::Ratios => (rivals(section).map(|who| who.to_string()))
            .chain(["Layer's p99 (ms)".into(), "Worker's p99 (ms)".into()])
            .collect(),
        Layout::Latencies => section.contestants.iter().map(ToString::to_string).collect(),
        Layout::Contestants => names(&["Relative", "Calls/s", "p99 (ms)", "Values a request"]),
    };
    columns.push("Rounds".into());
    if section.cases.iter().any(|case| case.target.is_some()) {
        columns.push("Target".into());
    }
    let rule = "--:|".repeat(columns.len());
    println!();
    print_row(section.title, columns);
    println!("|---|{rule}");
}

pub fn print_rows(section: &Section, results: &Results) {
    let lead = |who| results.lead(who).to_string();
    let rate = |who| format!("{:.0}", results.median(who, |f| f.calls_per_second));
    let p99 = |who| format!("{:.2}", results.median(who, |f| f.p99_micros / 1e3));
    let rounds = results.rounds().to_string();

    let mut cells = match section.layout {
        Layout::Duel => vec![lead(Layer), rate(Layer), p99(Layer), p99(Channel)],
        Layout::Ratios => rivals(section).map(lead).chain([p99(Layer), p99(Channel)]).collect(),
        Layout::Latencies => section.contestants.iter().map(|&who| latency(results, who)).collect(),
        Layout::Contestants => {
            for &who in section.contestants {
                let batch = results.median(who, |f| f.calls_per_second / f.requests_per_second);
                let batch = format!("{batch:.0}");
                print_row(who, vec![lead(who), rate(who), p99(who), batch, rounds.clone()]);
            }
            return;
        }
    };
    if results.case.mode == Mode::Busy {
        let others = results.against_channel(|f| f.other_polls_per_second);
        cells[0] += &format!("; other tasks {:.2}", others.median);
    }
    cells.push(rounds);
    cells.extend(results.case.target.map(|target| {
        let verdict = if results.lead(Layer).median >= target { "met" } else { "**missed**" };
        format!("{target:.1}, {verdict}")
    }));
    print_row(results.case, cells);
}

/// The contestants that are compared with the channel worker.
fn rivals(section: &Section) -> impl Iterator<Item = Contestant> {
    section.contestants.iter().copied().filter(|&who| who != Channel)
}

fn latency(results: &Results, who: Contestant) -> String {
    let mean = results.median(who, |f| f.mean_micros / 1e3);
    let p99 = results.median(who, |f| f.p99_micros / 1e3);
    let requests = results.median(who, |f| f.requests_per_second);
    format!("{mean:.1} / {p99:.1} / {requests:.0}")
}

fn print_row(name: impl Display, cells: Vec<String>) {
    println!("| {name} | {} |", cells.join(" | "));
}
