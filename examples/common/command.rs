//! Prints each failure as one line. The exit status is 2 for bad arguments, and otherwise 1.

use std::process::{self, ExitCode};

use clap::Parser;

pub fn parse<Args: Parser>() -> Args {
    let mut text = match Args::try_parse() {
        Ok(args) => return args,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => error.to_string(),
    };
    // clap quotes a misplaced argument, which may be a URL with a password.
    for word in std::env::args_os().filter_map(|word| word.into_string().ok()) {
        if word.contains("://") {
            text = text.replace(&word, "<URL>");
        }
    }
    let cause: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    eprintln!("{}", cause.join(" "));
    process::exit(2)
}

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // PostgreSQL puts its details on lines of their own.
    eprintln!("error: {}", format!("{error:#}").replace('\n', " "));
    ExitCode::FAILURE
}
