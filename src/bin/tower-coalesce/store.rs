//! Builds the store that the arguments name.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tower_coalesce::store::{Any, Error};

use crate::args::{Counter, StoreOptions};

const INSTALL: &str = "to get every store, run `cargo install --all-features --path .` in a \
    checkout of tower-coalesce";

impl Counter {
    /// The store makes one attempt, since an operator would rather see the cause than wait.
    pub fn store(&self) -> Result<Any<i64>> {
        Ok(open(&self.url, &self.name, &self.options)?.retry_for(Duration::ZERO).values())
    }
}

pub fn open(url: &str, name: &str, options: &StoreOptions) -> Result<Any> {
    #[allow(unused_mut, reason = "only some stores have settings of their own")]
    let mut store = Any::new(url, name).map_err(with_install_command)?;
    let is_postgres = has_scheme(url, "postgres") || is_pairs(url);
    ensure!(options.table.is_none() || is_postgres, "--table needs a PostgreSQL URL");

    #[cfg(feature = "postgres")]
    if let Some((schema, table)) = &options.table {
        store = tower_coalesce::store::Postgres::new(url, name)?.table(schema, table)?.into();
    }
    #[cfg(feature = "timelock")]
    if let Some(token) = std::env::var_os("COALESCE_TOKEN").filter(|_| has_scheme(url, "timelock+"))
    {
        let servers = url.split(',').map(str::trim).filter(|server| !server.is_empty());
        let servers = servers.map(|server| without_prefix(server, "timelock+").unwrap_or(server));
        let timelock = tower_coalesce::store::TimeLock::new(servers, name)?;
        store = timelock.token(token.to_string_lossy().trim()).into();
    }
    Ok(store.hybrid(options.hybrid)?)
}

/// Whether the URL's scheme starts with `prefix`.
pub fn has_scheme(url: &str, prefix: &str) -> bool {
    without_prefix(url.trim(), prefix).is_some()
}

fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Whether a valid URL has PostgreSQL's form `host=… user=…`.
fn is_pairs(url: &str) -> bool {
    url.split_once('=').is_some_and(|(name, _)| !name.contains(':'))
}

fn with_install_command(error: Error) -> anyhow::Error {
    if error.to_string().contains("needs the feature") {
        anyhow!("{error:#}; {INSTALL}")
    } else {
        error.into()
    }
}
