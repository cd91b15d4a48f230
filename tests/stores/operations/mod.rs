//! The stores as people choose, check and mend them, and as their servers fail.

mod addresses;
mod any;
mod check;
mod outages;
mod raise;
mod suite;
mod table;

use std::fmt::Debug;

use tower_coalesce::store::{Error, ErrorKind};

use crate::common::checks::PASSWORD;

/// Asserts an error of this kind, which names `cause` and shows no password.
#[track_caller]
fn fails(result: Result<impl Debug, Error>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    let shown = format!("{error:#} {error:?}");
    assert!(error.kind() == kind && format!("{error:#}").contains(cause), "{shown}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}
