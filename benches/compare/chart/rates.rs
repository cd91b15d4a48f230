//! Draws every contestant's rate against the channel worker's, for a few telling cases.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{BLUE, FONT, GREY, LIGHT_BLUE, page};
use crate::common::contestants::Contestant;
use crate::results::Results;

pub const SHOWN: [Contestant; 5] = [
    Contestant::Layer,
    Contestant::NoRegroup,
    Contestant::Channel,
    Contestant::UnboundedChannel,
    Contestant::BatchAintOne,
];

pub fn draw(path: &Path, cases: &[&Results]) -> anyhow::Result<()> {
    let leads = cases.iter().flat_map(|results| SHOWN.map(|who| results.lead(who))).flatten();
    let widest = leads.map(|lead| lead.high).fold(1.0, f64::max) * 1.2;

    let rows = cases.len().div_ceil(2);
    let title = "Calls a second, relative to a bounded channel worker (median and 95% interval)";
    let page = page(path, 50 + (50 + 24 * SHOWN.len() as u32) * rows as u32, title)?;
    let font = |side| TextStyle::from((FONT, 16)).pos(Pos::new(side, VPos::Center));

    for (results, panel) in cases.iter().zip(page.split_evenly((rows, 2))) {
        let panel = panel.margin(14, 4, 0, 0).titled(&results.case.to_string(), (FONT, 18))?;
        let (names, bars) = panel.split_horizontally(160);
        let slots = SHOWN.len() as f64 - 0.5..-0.5;
        let mut chart = ChartBuilder::on(&bars).build_cartesian_2d(0.0..widest, slots)?;
        for (y, who) in (0..).map(f64::from).zip(SHOWN) {
            let Some(lead) = results.lead(who) else { continue };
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
