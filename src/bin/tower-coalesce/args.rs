//! The command line. The doc comments on its types are the text of `--help`.

use std::num::NonZeroUsize;
use std::time::Duration;
use std::{env, process};

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Parser};

use crate::{input, output};

const EXAMPLES: &str = "\
Examples:
  tower-coalesce bench
  tower-coalesce create commits --url sqlite:counters.db

  export COALESCE_URL=postgres://app:PASSWORD@db.example/shop
  tower-coalesce get commits
  tower-coalesce raise commits 5000000
  tower-coalesce check commits --above 5000000

A URL starts with sqlite:, redis://, postgres://, etcd+http://, timelock+http:// or pd+http://.
TimeLock's token is read from COALESCE_TOKEN.
The exit status is 0 on success, 1 on failure, and 2 for bad arguments.";

const URL_HELP: &str = "The store, such as sqlite:PATH, redis://HOST or postgres://USER@HOST/DB";

/// Measures tower-coalesce, and reads, checks, creates or raises a store's counter
#[derive(Parser)]
#[command(name = "tower-coalesce", version, after_help = EXAMPLES)]
pub enum Command {
    /// Compare direct calls with coalesced calls, and verify every value
    #[command(after_help = "Examples:\n  tower-coalesce bench\n  \
        tower-coalesce bench scratch --url redis://127.0.0.1 --callers 64")]
    Bench(Bench),
    /// Print the counter's value; every later value is greater
    #[command(after_help = "Example:\n  tower-coalesce get commits --url sqlite:counters.db")]
    Get {
        #[command(flatten)]
        counter: Counter,
        /// Print the time of a hybrid counter's value instead, in UTC
        #[arg(long)]
        time: bool,
    },
    /// Fail unless the counter can be used, and the store is configured to keep it
    #[command(after_help = "Example:\n  \
        tower-coalesce check commits --above 5000000 --url sqlite:counters.db")]
    Check {
        #[command(flatten)]
        counter: Counter,
        /// Also fail unless the next value would be greater than N
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        #[arg(value_parser = input::number::<i64>)]
        above: Option<i64>,
    },
    /// Create the counter, unless it exists
    ///
    /// It is a plain counter at zero. With --hybrid, and on a Redis that can lose writes, it is a
    /// hybrid counter.
    #[command(after_help = "Example:\n  tower-coalesce create commits --url sqlite:counters.db")]
    Create {
        #[command(flatten)]
        counter: Counter,
    },
    /// Make every later value greater than N; this never lowers the counter
    #[command(after_help = "Example:\n  \
        tower-coalesce raise commits 5000000 --url sqlite:counters.db")]
    Raise {
        #[command(flatten)]
        counter: Counter,
        /// At least the highest value that was ever given out; it cannot be undone
        #[arg(value_name = "N", allow_negative_numbers = true)]
        #[arg(value_parser = input::number::<i64>)]
        value: i64,
        /// Create the counter at N if it is missing
        #[arg(long)]
        new: bool,
    },
}

#[derive(Args)]
pub struct Counter {
    /// The counter's key, row or namespace
    #[arg(value_parser = parse_name)]
    pub name: String,
    #[arg(long, env = url_variable(), hide_env_values = true, help = URL_HELP)]
    pub url: String,
    #[command(flatten)]
    pub options: StoreOptions,
}

#[derive(Args)]
pub struct StoreOptions {
    /// Treat the counter as hybrid [default: the counter keeps its own kind]
    #[arg(long)]
    pub hybrid: bool,
    /// PostgreSQL's table [default: counters, by the search path]
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = parse_table)]
    pub table: Option<(String, String)>,
}

#[derive(Args)]
pub struct Bench {
    /// The counter whose values are used up; required with a URL
    #[arg(value_parser = parse_name)]
    pub name: Option<String>,
    #[arg(long, env = url_variable(), hide_env_values = true, requires = "name")]
    #[arg(help = format!("{URL_HELP} [default: a temporary SQLite file]"))]
    pub url: Option<String>,
    #[command(flatten)]
    pub options: StoreOptions,
    /// Concurrent callers
    #[arg(long, default_value_t = 1024, value_parser = input::callers)]
    pub callers: u32,
    /// Length of each of the two runs
    #[arg(long, default_value = "3", value_parser = input::seconds)]
    pub seconds: Duration,
    /// Coalesced requests that may be in flight at once
    #[arg(long, value_name = "REQUESTS", default_value = "1")]
    #[arg(value_parser = input::number::<NonZeroUsize>)]
    pub in_flight: NonZeroUsize,
}

/// Parses the arguments, or exits with the help or an error.
pub fn parse() -> Command {
    let error = match Command::try_parse() {
        Ok(command) => return command,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => error,
    };
    // The error quotes the word at fault, which may be a misplaced URL with a password.
    let word = error.get(match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    });
    let mut text = error.to_string();
    if let Some(word) = word.map(ToString::to_string).filter(|word| may_hold_password(word)) {
        text = text.replace(&word, "<hidden>");
    }
    _ = output::note(text.trim_end());
    process::exit(2)
}

/// Hides the variable from clap if it is empty, because clap would take it for a URL.
fn url_variable() -> Option<&'static str> {
    let name = "COALESCE_URL";
    (env::var_os(name).is_none() || input::variable(name).is_some()).then_some(name)
}

fn may_hold_password(word: &str) -> bool {
    word.len() > 1 && word.contains([':', '@', '='])
}

/// Names appear in the output, so this refuses a URL or a part of one.
fn parse_name(text: &str) -> Result<String, &'static str> {
    let lower = text.to_ascii_lowercase();
    let has_login = text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    if text.is_empty() {
        Err("it is empty")
    } else if has_login
        || ["://", "sqlite:", "sqlite3:", "password="].iter().any(|it| lower.contains(it))
    {
        Err("it looks like a URL; put the URL after --url, in quotes")
    } else {
        Ok(text.to_owned())
    }
}

fn parse_table(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('.') {
        Some((schema, table)) if !table.contains('.') && !text.contains(['"', ':', '=']) => {
            Ok((schema.into(), table.into()))
        }
        _ => Err("it must be SCHEMA.TABLE without quotes, such as public.counters"),
    }
}
