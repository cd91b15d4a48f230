//! The table of results, in Markdown.

use std::fmt;

pub const HEAD: &str = "| Case | Target | Measured | |\n|---|---|---|---|";

pub struct Row {
    pub case: String,
    pub target: String,
    pub measured: String,
    /// `None` if the case has no target.
    pub is_met: Option<bool>,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self.is_met.map_or("", |is_met| if is_met { "met" } else { "**missed**" });
        write!(f, "| {} | {} | {} | {verdict} |", self.case, self.target, self.measured)
    }
}
