//! Checks, creates or raises the counter of any store. The `tower-coalesce` command, described in
//! `docs/command.md`, does the same and more.
//!
//! ```text
//! cargo run --example counter -- check redis://127.0.0.1:6379 commits
//! cargo run --example counter -- create postgres://USER@127.0.0.1/DATABASE commits
//! cargo run --example counter -- raise redis://127.0.0.1:6379 commits 1000000
//! ```
//!
//! Each subcommand is safe to repeat. The exit status is 0 on success, 1 on failure, and 2 for bad
//! arguments.

#[path = "../common/command.rs"]
mod command;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use tower_coalesce::store::{Any, Postgres};

/// Checks, creates or raises a counter
#[derive(Parser)]
#[command(name = "counter", arg_required_else_help = false)]
enum Command {
    /// Fail unless the counter can be reached, and the store is configured to keep it
    Check {
        #[command(flatten)]
        counter: Counter,
        /// Check it as a hybrid counter; pass this if its clients use it as one
        #[arg(long)]
        hybrid: bool,
    },
    /// Create the counter at zero, if it is missing and the store needs it to exist
    Create(Counter),
    /// Make every later value greater than VALUE; this never lowers the counter
    Raise {
        #[command(flatten)]
        counter: Counter,
        /// At least the highest value that was ever given out; it cannot be undone
        #[arg(allow_negative_numbers = true)]
        value: i64,
    },
}

#[derive(Args)]
struct Counter {
    /// redis://…, postgres://…, etcd+http://… or timelock+http://…, with commas between servers;
    /// TLS needs --features tls, and pd+http://… needs --features pd
    url: String,
    /// The store's key, row or namespace
    name: String,
    /// PostgreSQL's table [default: counters, by the search path]
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = parse_table)]
    table: Option<(String, String)>,
}

fn parse_table(text: &str) -> Result<(String, String), &'static str> {
    match text.split('.').collect::<Vec<_>>()[..] {
        [schema, table] if !text.contains('"') => Ok((schema.into(), table.into())),
        _ => Err("it must be SCHEMA.TABLE without quotes, such as public.counters"),
    }
}

impl Counter {
    fn store(&self) -> Result<Any<i64>> {
        let Self { url, name, table } = self;
        let store = match table {
            None => Any::new(url, name)?,
            Some((schema, table)) => {
                let postgres = Postgres::new(url, name).context("--table needs PostgreSQL")?;
                postgres.table(schema, table)?.into()
            }
        };
        // An operator would rather see the cause than wait for retries.
        Ok(store.retry_for(Duration::ZERO).values())
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { counter, hybrid } => {
            counter.store()?.hybrid(hybrid)?.check().await?;
            println!("{:?} passed the check", counter.name);
        }
        Command::Create(counter) => {
            counter.store()?.create().await?;
            println!("{:?} exists, or its store makes it on first use", counter.name);
        }
        Command::Raise { counter, value } => {
            counter.store()?.raise_to(value).await?;
            println!("every later value of {:?} is above {value}", counter.name);
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    command::report(run(command::parse()).await)
}
