//! The two charts, as SVG.

pub mod latency;
pub mod rates;

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::results::Results;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 880;
const FONT: &str = "sans-serif";
const BLUE: RGBColor = RGBColor(0, 114, 178);
const LIGHT_BLUE: RGBColor = RGBColor(86, 180, 233);
const GREY: RGBColor = RGBColor(178, 184, 190);

/// Draws each chart for which some case was run.
pub fn draw(folder: &Path, all: &[Results]) -> Result<()> {
    let headlines: Vec<_> = all.iter().filter(|results| results.case.is_headline()).collect();
    if !headlines.is_empty() {
        rates::draw(&folder.join("performance.svg"), &headlines)?;
    }
    let curve: Vec<_> = all.iter().filter(|results| results.case.is_on_curve()).collect();
    if !curve.is_empty() {
        latency::draw(&folder.join("latency.svg"), &curve)?;
    }
    Ok(())
}

fn page<'a>(path: &'a Path, height: u32, title: &str) -> Result<Area<'a>> {
    eprintln!("drawing {}", path.display());
    let page = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
    page.fill(&WHITE)?;
    Ok(page.margin(10, 0, 0, 0).titled(title, (FONT, 22))?)
}
