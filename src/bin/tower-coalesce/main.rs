//! The command `tower-coalesce`, which measures the layer and operates the counters of any store.

#![forbid(unsafe_code)]

mod args;
mod bench;
mod counter;
mod load;
mod store;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

use args::Command;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(args::parse()).await else { return ExitCode::SUCCESS };
    // PostgreSQL puts its details on lines of their own.
    let text = format!("{error:#}").replace('\n', " ");
    // The stores advise methods, where an operator needs a subcommand or a flag.
    let text = text.replace("`raise_to`", "`raise`").replace("`hybrid(true)`", "--hybrid");
    eprintln!("error: {text}");
    ExitCode::FAILURE
}

async fn run(command: Command) -> Result<()> {
    let result = match command {
        Command::Bench(args) => bench::run(args).await,
        Command::Get { counter, time } => counter::get(&counter, time).await,
        Command::Check { counter, above } => counter::check(&counter, above).await,
        Command::Create { counter } => counter::create(&counter).await,
        Command::Raise { counter, value, new } => counter::raise(&counter, value, new).await,
    }?;
    writeln!(io::stdout(), "{}", result.trim_end()).context("cannot write the result")
}
