//! A type of your own that the layer can allocate.

use tower_coalesce::Ordinal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OrderId(pub i64);

impl From<i64> for OrderId {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

impl Ordinal for OrderId {
    fn to_ordinal(self) -> u64 {
        self.0.to_ordinal()
    }

    fn from_ordinal(ordinal: u64) -> Option<Self> {
        i64::from_ordinal(ordinal).map(Self)
    }
}
