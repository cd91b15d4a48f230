//! A sequence for each tenant. Names come from outside, and each leaves a counter in the store for
//! good, so they are bounded here. A real service would look them up among its customers.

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
    #[error("no more tenants: the limit is {0}")]
    TooMany(NonZeroUsize),
    #[error("this store has only one sequence, so it cannot serve tenants")]
    OneSequence,
}

struct Tenants {
    store: Store,
    /// The name of the main counter.
    main: String,
    /// Since the start. A name stays even if its open failed, as its counter may have been made.
    names: Mutex<HashSet<String>>,
    limit: NonZeroUsize,
}

pub fn sequences(store: Store, main: String, limit: NonZeroUsize) -> Sequences {
    let tenants = Arc::new(Tenants { store, main, names: Mutex::default(), limit });
    // None is ever dropped, so each keeps its highest value, and notices a rewound store.
    Sequences::new(move |name| tenants.clone().open(name)).max_open(limit)
}

impl Tenants {
    async fn open(self: Arc<Self>, name: String) -> Result<Coalesce, BoxError> {
        let store = self.admit(name)?;
        store.create().await.inspect_err(|error| eprintln!("store: {error:#}"))?;
        // A service with data would now `observe` the highest value in this tenant's.
        let layer = CoalesceLayer::new().close_on_regression(true).metrics("tenants");
        Ok(layer.layer(store.upstream()))
    }

    fn admit(&self, name: String) -> Result<Store, BoxError> {
        // What every store takes as part of a name.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(Refusal::BadName.into());
        }
        // Longer than the main counter's name, so no tenant can have that one.
        let store = self.store.sequence(&format!("{}-tenant-{name}", self.main));
        if store.as_ref().err().map(store::Error::kind) == Some(ErrorKind::Unsupported) {
            return Err(Refusal::OneSequence.into());
        }
        let mut names = self.names.lock().expect("nothing panics under it");
        if names.len() >= self.limit.get() && !names.contains(&name) {
            return Err(Refusal::TooMany(self.limit).into());
        }
        names.insert(name);
        Ok(store?)
    }
}
