//! Writes to standard output and standard error, either of which may be a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};

/// The reader has closed the pipe, as `head` does. This ends the command without a message.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the pipe is closed")
    }
}

impl std::error::Error for Closed {}

/// Writes a line to standard output.
pub fn result(text: impl Display) -> Result<()> {
    line(io::stdout(), text)
}

/// Writes a line to standard error.
pub fn note(text: impl Display) -> Result<()> {
    line(io::stderr(), text)
}

fn line(mut stream: impl Write, text: impl Display) -> Result<()> {
    match stream.write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the output"),
    }
}
