//! The table of results, in Markdown.

use std::fmt;

pub const HEAD: &str = "| Case | Target | Measured | |\n|---|---|---|---|";

pub struct Row {
    pub case: String,
    pub target: String,
    pub measured: String,
    pub is_met: bool,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_met { "met" } else { "**missed**" };
        write!(f, "| {} | {} | {} | {verdict} |", self.case, self.target, self.measured)
    }
}
