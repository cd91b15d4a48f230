//! The results as Markdown tables.

use std::fmt::Display;
use std::time::Duration;

use crate::case::{Case, LOADS, Load, Mode};
use crate::chart;
use crate::common::contestants::Contestant;
use crate::meter::Figures;
use crate::results::Results;
use crate::targets::Target;

/// With `every_detail`, each case gets a table of its own.
pub fn print(all: &[Results], every_detail: bool, time: Duration) {
    single_rounds(all);
    all.iter().filter(|results| every_detail || results.case.is_detailed()).for_each(detail);
    headlines(all);
    curve(all);
    summary(all, "Rounds", |results| results.rounds().to_string());
    summary(all, "Layer against channel", |results| cell(results.lead(Contestant::Layer)));
    busy(all);
    targets(all);
    println!("\nMeasured in {time:.0?}.");
}

fn single_rounds(all: &[Results]) {
    let rows = all.iter().filter_map(|results| {
        let leads = results.leads(Contestant::Layer)?.map(|lead| format!("{lead:.2}"));
        Some((results.case, [Vec::from_iter(leads).join(" ")]))
    });
    table("Layer against channel", ["Round by round"], rows);
}

fn detail(results: &Results) {
    let columns = ["Against channel", "Calls/s", "p50 µs", "p99 µs", "Values a request"];
    let rows = Contestant::ALL.into_iter().filter_map(|who| {
        let figure = |figure| results.median(who, figure);
        let values = figure(|f| f.calls_per_second / f.requests_per_second)?;
        let cells = [
            results.lead(who)?.to_string(),
            format!("{:.0}", figure(|f| f.calls_per_second)?),
            format!("{:.1}", figure(|f| f.p50_micros)?),
            format!("{:.1}", figure(|f| f.p99_micros)?),
            // Not finite where no requests were counted.
            cell(values.is_finite().then(|| format!("{values:.1}"))),
        ];
        Some((who, cells))
    });
    table(results.case, columns, rows);

    let hop = results.ratio(Contestant::Layer, Contestant::Direct, |f| f.p50_micros);
    if let (Some(hop), Load::Looping(1)) = (hop, results.case.load) {
        println!("\nThe layer's p50 is {hop} times a direct call's.");
    }
    let extra_nanos =
        |a: &Figures, b: &Figures| 1e9 / a.calls_per_second - 1e9 / b.calls_per_second;
    if let Some(nanos) = results.compare(Contestant::Metrics, Contestant::Layer, extra_nanos) {
        println!(
            "\nMetrics add {:.0} ({:.0}–{:.0}) ns a call.",
            nanos.median, nanos.low, nanos.high
        );
    }
}

fn headlines(all: &[Results]) {
    let shown = chart::rates::SHOWN.into_iter().filter(|&who| who != Contestant::Channel);
    let rows = all.iter().filter(|results| results.case.is_headline());
    let rows = rows.map(|results| (results.case, shown.clone().map(|who| cell(results.lead(who)))));
    table("Against channel", shown.clone(), rows);
}

/// Shows the tail latency on a busy runtime, and whether the layer slows the other tasks.
fn busy(all: &[Results]) {
    let columns = ["Against channel", "Layer's p99 ms", "Channel's p99 ms", "Other tasks' rate"];
    let rows =
        all.iter().filter(|results| results.case.setting.mode == Mode::Busy).map(|results| {
            let p99 =
                |who| results.median(who, |f| f.p99_micros / 1e3).map(|ms| format!("{ms:.1}"));
            let cells = [
                cell(results.lead(Contestant::Layer)),
                cell(p99(Contestant::Layer)),
                cell(p99(Contestant::Channel)),
                results.against_channel(|f| f.other_polls_per_second).to_string(),
            ];
            (results.case, cells)
        });
    table("Busy runtimes", columns, rows);
}

/// Lists the cases that have a target of their own, and all that miss theirs.
fn targets(all: &[Results]) {
    let judged: Vec<_> = (all.iter())
        .filter_map(|results| Target::of(results.case).map(|it| (results, it, it.is_met(results))))
        .collect();
    let shown = judged.iter().filter(|&&(_, target, is_met)| target != Target::PARITY || !is_met);
    let rows = shown.map(|&(results, target, is_met)| {
        let cells = [
            cell(results.lead(Contestant::Layer)),
            target.lead.to_string(),
            results.against_channel(|f| f.p99_micros).to_string(),
            cell(target.p99),
            if is_met { "met" } else { "MISSED" }.to_owned(),
        ];
        (results.case, cells)
    });
    table("Targets", ["Against channel", "At least", "Ratio of p99", "At most", "Result"], rows);
    let met = judged.iter().filter(|&&(.., is_met)| is_met).count();
    println!("\n{met} of {} cases meet their target.", judged.len());
}

fn curve(all: &[Results]) {
    let shown = chart::latency::LINES.map(|(who, _)| who);
    let rows = all.iter().filter(|results| results.case.is_on_curve()).map(|results| {
        let figures = |who| {
            let mean = results.median(who, |f| f.mean_micros)? / 1e3;
            let p99 = results.median(who, |f| f.p99_micros)? / 1e3;
            let requests = results.median(who, |f| f.requests_per_second)?;
            Some(format!("{mean:.1} / {p99:.1} / {requests:.0}"))
        };
        (results.case.load, shown.map(|who| cell(figures(who))))
    });
    table("Mean ms / p99 ms / requests a second", shown, rows);
}

fn summary(all: &[Results], title: &str, show: fn(&Results) -> String) {
    let rows = all.chunk_by(|a, b| a.case.setting == b.case.setting).map(|row| {
        let setting = row[0].case.setting;
        (setting, LOADS.map(|load| cell(Results::find(row, Case { setting, load }).map(show))))
    });
    table(title, LOADS, rows);
}

fn cell(content: Option<impl Display>) -> String {
    content.map(|content| content.to_string()).unwrap_or_default()
}

/// Prints nothing if there are no rows.
fn table(
    title: impl Display,
    columns: impl IntoIterator<Item: Display>,
    rows: impl Iterator<Item = (impl Display, impl IntoIterator<Item = String>)>,
) {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        let columns: Vec<_> = columns.into_iter().map(|column| column.to_string()).collect();
        println!("\n| {title} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
    }
    for (name, cells) in rows {
        println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
    }
}
