//! Serde support. Deserialization validates values in the same way as the constructors.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::number::Number;
use crate::{Count, Ordinal, Range, Timestamp};

/// The largest integer that every JSON parser reads exactly, according to RFC 7493.
const MAX_EXACT_IN_JSON: u64 = (1 << 53) - 1;

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() && self.get() > MAX_EXACT_IN_JSON {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.get())
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A binary format may not record types, and then cannot support `deserialize_any`.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(NumberVisitor(PhantomData))
        } else {
            deserializer.deserialize_u64(NumberVisitor(PhantomData))
        }
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u32(NumberVisitor(PhantomData))
    }
}

/// Serializes as a struct of `first` and `last`, both inclusive.
impl<T: Ordinal + Serialize> Serialize for Range<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Ends { first: self.first(), last: self.last() }.serialize(serializer)
    }
}

impl<'de, T: Ordinal + Deserialize<'de>> Deserialize<'de> for Range<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Ends { first, last } = Ends::deserialize(deserializer)?;
        Self::inclusive(first, last).map_err(de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Range", expecting = "a range with `first` and `last`")]
struct Ends<T> {
    first: T,
    last: T,
}

struct NumberVisitor<N>(PhantomData<N>);

impl<'de, N: Number> Visitor<'de> for NumberVisitor<N> {
    type Value = N;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<N, E> {
        N::parse(text).map_err(E::custom)
    }

    /// XML has no types, so quick-xml presents `<ts>7</ts>` as a map from `$text` to `"7"`.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<N, A::Error> {
        let mut number = None;
        while let Some(key) = map.next_key::<String>()? {
            if key == "$text" {
                number = Some(N::parse(&map.next_value::<String>()?).map_err(de::Error::custom)?);
            } else {
                map.next_value::<de::IgnoredAny>()?; // An attribute.
            }
        }
        number.ok_or_else(|| de::Error::invalid_type(Unexpected::Map, &self))
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<N, E> {
        N::checked(number).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<N, E> {
        self.visit_i128(number.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<N, E> {
        self.visit_i128(number.into())
    }

    /// Rejects every float, because it may have been rounded. JSON parsers also turn an integer
    /// that exceeds 64 bits into a float, so report such a number as too large.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<N, E> {
        match N::checked(number as i128) {
            Err(error) if number.fract() == 0.0 => Err(E::custom(error)),
            _ => Err(E::invalid_type(Unexpected::Float(number), &self)),
        }
    }
}
