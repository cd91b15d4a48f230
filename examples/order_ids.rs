//! Values of a type of your own. `values` works in the same way on every store.
//!
//! ```text
//! cargo run --example order_ids
//! ```

use futures::future::try_join_all;
use tower::{BoxError, Layer};
use tower_coalesce::{CoalesceLayer, Ordinal, store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct OrderId(i64);

/// Converts the number that a store keeps. Implement `TryFrom` if some numbers are invalid.
impl From<i64> for OrderId {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

/// Lets the layer divide a range among callers.
impl Ordinal for OrderId {
    fn to_ordinal(self) -> u64 {
        self.0.to_ordinal()
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        i64::from_ordinal(ordinal).map(Self)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let orders = CoalesceLayer::new().layer(store::Memory::new().values::<OrderId>());

    let ids = try_join_all((0..100).map(|_| orders.fresh())).await?;
    println!("{:?} to {:?}; requests: {}", ids[0], ids[99], orders.stats().requests);
    Ok(())
}
