//! Builds the store that the arguments name.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tower_coalesce::store::{Any, Error};

use crate::args::{Counter, StoreOptions};
use crate::input;

const INSTALL: &str = "to get every store, run `cargo install --all-features --path .` in a \
    checkout of tower-coalesce";

impl Counter {
    /// The store makes one attempt, since an operator would rather see the cause than wait.
    pub fn store(&self) -> Result<Any<i64>> {
        Ok(open(&self.url, &self.name, &self.options)?.retry_for(Duration::ZERO).values())
    }
}

impl StoreOptions {
    /// Whether the flag or a valid `url` asks for a hybrid counter.
    pub fn is_hybrid(&self, url: &str) -> bool {
        self.hybrid || input::unquote(url).split(['?', '&', ' ', ',']).any(|it| it == "hybrid=true")
    }
}

pub fn open(url: &str, name: &str, options: &StoreOptions) -> Result<Any> {
    let mut store = Any::new(url, name).map_err(with_install_command)?;
    // The URL is valid, so a store's own `new` fails only if the URL is for another store.
    if let Some((schema, table)) = &options.table {
        store = with_table(url, name, schema, table)?;
    }
    #[cfg(feature = "timelock")]
    if let (Some(token), Ok(timelock)) =
        (input::variable("COALESCE_TOKEN"), tower_coalesce::store::TimeLock::new([url], name))
    {
        store = timelock.token(&token).into();
    }
    Ok(if options.hybrid { store.hybrid(true)? } else { store })
}

#[cfg_attr(not(feature = "postgres"), allow(unused_variables))]
fn with_table(url: &str, name: &str, schema: &str, table: &str) -> Result<Any> {
    #[cfg(feature = "postgres")]
    if let Ok(postgres) = tower_coalesce::store::Postgres::new(url, name) {
        return Ok(postgres.table(schema, table)?.into());
    }
    bail!("--table needs a PostgreSQL URL")
}

/// Whether a valid URL names an SQLite file.
pub fn is_sqlite(url: &str) -> bool {
    input::unquote(url).to_ascii_lowercase().trim_start_matches("jdbc:").starts_with("sqlite")
}

fn with_install_command(error: Error) -> anyhow::Error {
    if error.to_string().contains("needs the feature") {
        anyhow!("{error:#}; {INSTALL}")
    } else {
        error.into()
    }
}
