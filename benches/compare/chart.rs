//! Draws every contestant's rate against the channel worker's, for a few telling cases.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::common::contestants::Contestant;
use crate::results::Results;

const WIDTH: u32 = 880;
const FONT: &str = "sans-serif";
const BLUE: RGBColor = RGBColor(0, 114, 178);
const LIGHT_BLUE: RGBColor = RGBColor(86, 180, 233);
const GREY: RGBColor = RGBColor(178, 184, 190);

pub fn draw(path: &Path, contestants: &[Contestant], cases: &[Results]) -> anyhow::Result<()> {
    eprintln!("drawing {}", path.display());
    let leads = cases.iter().flat_map(|results| contestants.iter().map(|&who| results.lead(who)));
    let widest = leads.map(|lead| lead.high).fold(1.0, f64::max) * 1.2;

    let rows = cases.len().div_ceil(2);
    let title = "Calls a second, relative to a bounded channel worker (median and 95% interval)";
    let height = 50 + (50 + 24 * contestants.len() as u32) * rows as u32;
    let page = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
    page.fill(&WHITE)?;
    let page = page.margin(10, 0, 0, 0).titled(title, (FONT, 22))?;
    let font = |side| TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));

    for (results, panel) in cases.iter().zip(page.split_evenly((rows, 2))) {
        let panel = panel.margin(14, 4, 0, 0).titled(&results.case.to_string(), (FONT, 18))?;
        let (names, bars) = panel.split_horizontally(160);
        let slots = contestants.len() as f64 - 0.5..-0.5;
        let mut chart = ChartBuilder::on(&bars).build_cartesian_2d(0.0..widest, slots)?;
        for (y, &who) in (0..).map(f64::from).zip(contestants) {
            let lead = results.lead(who);
            let colour = match who {
                Contestant::Layer => BLUE,
                Contestant::NoRegroup => LIGHT_BLUE,
                _ => GREY,
            };
            chart.draw_series([Rectangle::new(
                [(0.0, y - 0.38), (lead.median, y + 0.38)],
                colour.filled(),
            )])?;
            chart.draw_series([PathElement::new([(lead.low, y), (lead.high, y)], BLACK)])?;
            let label = format!("{:.2}x", lead.median);
            chart.draw_series([Text::new(
                label,
                (lead.high + widest / 60.0, y),
                font(HPos::Left),
            )])?;
            let y = chart.backend_coord(&(0.0, y)).1 - names.get_base_pixel().1;
            names.draw_text(&who.to_string(), &font(HPos::Right), (154, y))?;
        }
    }
    Ok(page.present()?)
}
