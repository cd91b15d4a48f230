//! Reads numbers and variables as other programs and env files leave them.

use std::env;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

/// Removes the spaces and one pair of quotes around `text`.
pub fn unquote(text: &str) -> &str {
    let text = text.trim();
    let inner = ['"', '\''].iter().find_map(|&it| text.strip_prefix(it)?.strip_suffix(it));
    inner.unwrap_or(text).trim()
}

/// Returns the value of an environment variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let value = unquote(&env::var_os(name)?.to_string_lossy()).to_owned();
    (!value.is_empty()).then_some(value)
}

/// Parses a whole number. Underscores may separate any digits. Commas or spaces must separate
/// groups of three, because a comma is also a decimal mark.
pub fn number<N: FromStr<Err: Display>>(text: &str) -> Result<N> {
    let text = unquote(text);
    let groups: Vec<_> = text.trim_start_matches(['-', '+']).split([',', ' ']).collect();
    let is_grouped = |first: &str, rest: &[&str]| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3)
    };
    ensure!(
        !text.contains('.') && (groups.len() == 1 || is_grouped(groups[0], &groups[1..])),
        "it is ambiguous; write a whole number, such as 5000000, 5_000_000 or 5,000,000",
    );
    text.replace(['_', ',', ' '], "").parse().map_err(|error| anyhow!("{error}"))
}

pub fn callers(text: &str) -> Result<u32> {
    match number(text)? {
        callers @ 1..=100_000 => Ok(callers),
        _ => bail!("must be from 1 to 100000"),
    }
}

pub fn seconds(text: &str) -> Result<Duration> {
    match unquote(text).parse()? {
        seconds @ 0.001..=86_400.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => bail!("must be from 0.001 to 86400"),
    }
}
