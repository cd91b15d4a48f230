//! The command `tower-coalesce`, which measures the layer and operates the counters of any store.

#![forbid(unsafe_code)]

mod args;
mod bench;
mod counter;
mod input;
mod load;
mod output;
mod store;

use std::process::ExitCode;

use anyhow::Result;

use args::Command;

/// The stores advise methods, where an operator needs a subcommand, a flag or a parameter.
const ADVICE: &[(&str, &str)] = &[
    ("call `", "run `"),
    ("`create_above`", "`raise --new`"),
    ("`raise_to`", "`raise`"),
    ("`check_above`", "`check --above`"),
    ("`hybrid(true)`", "--hybrid"),
    ("`hybrid(false)`", "`?hybrid=false`"),
    ("`assume_safe(true)` or ", ""),
    ("`assume_safe(true)`", "`?assume_safe=true`"),
    // An SQLite URL has no such parameter.
    ("; `assume_safe` skips these tests", ""),
    ("with `table`", "with --table"),
    ("use `token`", "set COALESCE_TOKEN"),
    (", or use `Tls::root_pem`", ""),
    (", or use `password_with`", ""),
    ("with `Tls::identity_pem`, or on", "on"),
];

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(args::parse()).await else { return ExitCode::SUCCESS };
    if error.is::<output::Closed>() {
        return ExitCode::SUCCESS;
    }
    // The Redis client's errors repeat their causes.
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup();
    // PostgreSQL puts its details on lines of their own.
    let text = causes.join(": ").replace('\n', " ");
    let text = ADVICE.iter().fold(text, |text, (method, form)| text.replace(method, form));
    _ = output::note(format_args!("error: {text}"));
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
    output::result(result.trim_end())
}
