//! A sequence for each tenant. Names come from clients, and each name can leave a permanent counter
//! in the store, so their number is limited. A real service would look them up among its customers.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use tower::{BoxError, Layer};
use tower_coalesce::store::{self, ErrorKind};
use tower_coalesce::{Coalesce, CoalesceLayer, Sequences};

use crate::store::Store;

const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("a tenant's name must be 1 to {MAX_NAME_BYTES} of a-z, A-Z, 0-9, _ and -")]
    BadName,
    #[error("no such tenant: its counter does not exist")]
    Unknown,
    #[error("no more tenants: the limit is {0}")]
    TooMany(NonZeroUsize),
    #[error("this store has only one sequence, so it cannot serve tenants")]
    OneSequence,
}

struct Tenants {
    store: Store,
    /// The name of the main counter.
    main: String,
    /// The names seen since the start. A name stays even if opening failed, because its counter may
    /// have been created.
    names: Mutex<HashSet<String>>,
    limit: NonZeroUsize,
    creates_counters: bool,
}

pub fn sequences(
    store: Store,
    main: String,
    limit: NonZeroUsize,
    creates_counters: bool,
) -> Sequences {
    let tenants =
        Arc::new(Tenants { store, main, names: Mutex::default(), limit, creates_counters });
    // No coalescer is ever evicted, so each remembers its highest value and detects a regression.
    Sequences::new(move |name| tenants.clone().open(name)).max_open(limit)
}

impl Tenants {
    async fn open(self: Arc<Self>, name: String) -> Result<Coalesce, BoxError> {
        let log = |error: &store::Error| eprintln!("store: {error:#}");
        let store = self.counter_of(&name)?;
        if !self.creates_counters && !store.exists().await.inspect_err(log)? {
            return Err(Refusal::Unknown.into());
        }
        self.admit(name)?;
        if self.creates_counters {
            store.create().await.inspect_err(log)?;
        }
        // This service stores no data. One that does would now read the tenant's highest value, and
        // pass it to `check_above` and `observe`, as `main` does for the main counter.
        let layer = CoalesceLayer::new().close_on_regression(true).metrics("tenants");
        Ok(layer.layer(store.upstream()))
    }

    fn counter_of(&self, name: &str) -> Result<Store, BoxError> {
        // Every store accepts these characters in a name.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(Refusal::BadName.into());
        }
        // Longer than the main counter's name, so no tenant can have that one.
        let store = self.store.sequence(&format!("{}-tenant-{name}", self.main));
        if store.as_ref().err().map(store::Error::kind) == Some(ErrorKind::Unsupported) {
            return Err(Refusal::OneSequence.into());
        }
        Ok(store?)
    }

    fn admit(&self, name: String) -> Result<(), Refusal> {
        let mut names = self.names.lock().expect("nothing panics under it");
        if names.len() >= self.limit.get() && !names.contains(&name) {
            return Err(Refusal::TooMany(self.limit));
        }
        names.insert(name);
        Ok(())
    }
}
