//! A sequence for each tenant.
//!
//! Names come from clients, and a name can leave a permanent counter in the store, so only known
//! tenants reach it. A real service would look them up among its customers.

use std::collections::HashMap;
use std::future::ready;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use tower::Layer;
use tower_coalesce::store::Any;
use tower_coalesce::{CoalesceLayer, Sequences};

use crate::store::logged;

#[derive(Debug, thiserror::Error)]
#[error("no such tenant")]
pub struct UnknownTenant;

/// `main` is the name of the main counter. All the counters share the connections of `store`.
pub fn sequences(store: &Any, main: &str, names: &[String]) -> Result<Sequences> {
    let counter = |name: &String| {
        // Longer than the main counter's name, so no tenant can have that one.
        let counter = store.sequence(&format!("{main}-tenant-{name}"));
        Ok((name.clone(), counter.with_context(|| format!("cannot serve the tenant {name:?}"))?))
    };
    let counters: HashMap<_, _> = names.iter().map(counter).collect::<Result<_>>()?;

    // This service stores no data. One that does would read the tenant's highest value here, and
    // pass it to `check_above`, as `store::open` does for the main counter.
    let open = move |name: String| {
        let counter = counters.get(&name).cloned().ok_or(UnknownTenant);
        ready(counter.map(|it| CoalesceLayer::new().metrics("tenants").layer(logged(it))))
    };
    // No coalescer is ever evicted, so each remembers its highest value and detects a regression.
    Ok(Sequences::new(open).max_open(NonZeroUsize::MAX))
}
