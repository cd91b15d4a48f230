//! Draws latency against offered load, beside the requests that it takes.

use std::path::Path;

use anyhow::Result;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, BLUE, FONT, GREY, LIGHT_BLUE, WIDTH, page};
use crate::case::{CURVE, Load, RATES};
use crate::common::contestants::Contestant;
use crate::results::{Figure, Results};

/// The channel worker's line is broad and comes first, since the layer's lies on top of it.
pub const LINES: [(Contestant, ShapeStyle); 5] = [
    (Contestant::Channel, line(GREY, 7)),
    (Contestant::Layer, line(BLUE, 2)),
    (Contestant::InFlight(2), line(LIGHT_BLUE, 2)),
    (Contestant::InFlight(4), line(RGBColor(0, 158, 115), 2)),
    (Contestant::Direct, line(RGBColor(213, 94, 0), 2)),
];

const fn line(RGBColor(r, g, b): RGBColor, stroke_width: u32) -> ShapeStyle {
    ShapeStyle { color: RGBAColor(r, g, b, 1.0), filled: true, stroke_width }
}

pub fn draw(path: &Path, cases: &[&Results]) -> Result<()> {
    let title = format!("Latency and requests against offered load ({CURVE})");
    let page = page(path, 400, &title)?;
    let (top, panels) = page.split_vertically(40);
    legend(&top)?;

    // Three round trips. Fitted to an overloaded contestant, the scale would flatten the others.
    let millis = 0.0..15.0;
    let requests = (50.0..f64::from(RATES[RATES.len() - 1]) * 1.5).log_scale();
    let panels = panels.split_evenly((1, 3));
    panel(&panels[0], "Mean latency, ms", cases, |f| f.mean_micros / 1e3, millis.clone())?;
    panel(&panels[1], "p99 latency, ms", cases, |f| f.p99_micros / 1e3, millis)?;
    panel(&panels[2], "Requests a second", cases, |f| f.requests_per_second, requests)?;
    Ok(page.present()?)
}

fn legend(area: &Area<'_>) -> Result<()> {
    let font = TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Left, VPos::Center));
    for (x, (who, style)) in (40..).step_by((WIDTH as usize - 40) / LINES.len()).zip(LINES) {
        area.draw(&PathElement::new([(x, 20), (x + 24, 20)], style))?;
        let who = if who == Contestant::Layer { Contestant::InFlight(1) } else { who };
        area.draw_text(&who.to_string(), &font, (x + 30, 20))?;
    }
    Ok(())
}

fn panel<Y>(area: &Area<'_>, title: &str, cases: &[&Results], figure: Figure, y: Y) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let x = f64::from(RATES[0]) / 1.3..f64::from(RATES[RATES.len() - 1]) * 1.3;
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 18))
        .margin_right(16)
        .x_label_area_size(50)
        .y_label_area_size(44)
        .build_cartesian_2d(x.log_scale(), y)?;
    let short = |&n: &f64| if n < 1e3 { format!("{n:.0}") } else { format!("{:.0}k", n / 1e3) };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GREY.mix(0.4))
        .label_style((FONT, 15))
        .x_label_formatter(&short)
        .y_label_formatter(&short)
        .x_desc("Calls offered a second")
        .draw()?;

    let ceiling = chart.y_range().end;
    for (row, (who, style)) in LINES.into_iter().enumerate() {
        let point = |results: &&Results| match results.case.load {
            Load::Arrivals(rate) => Some((f64::from(rate), results.median(who, figure)?)),
            Load::Looping(_) => None,
        };
        let points: Vec<_> = cases.iter().filter_map(point).collect();
        chart.draw_series([PathElement::new(points.clone(), style)])?;
        chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, style)))?;
        // A point beyond the scale is drawn at its edge, with its value.
        let font = (FONT, 13).into_font().color(&style.color).pos(Pos::new(HPos::Right, VPos::Top));
        let beyond = points.iter().filter(|(_, y)| *y > ceiling);
        let offset = (-6, 2 + 13 * (LINES.len() - 1 - row) as i32);
        let label = |&point: &(f64, f64)| {
            EmptyElement::at(point) + Text::new(format!("↑{:.0}", point.1), offset, font.clone())
        };
        chart.draw_series(beyond.map(label))?;
    }
    Ok(())
}
