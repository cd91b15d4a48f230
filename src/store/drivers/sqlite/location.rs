//! Turns what the user wrote into the path of a file.

use std::path::{self, Path, PathBuf};

use crate::store::failure::Failure;
use crate::store::remote::url::{self, Options, Parameters, Rule};

const IN_MEMORY: &str =
    "an in-memory database keeps no values; name a file, or use the URL `memory:` for tests";

/// Reads what follows `sqlite:` as sqlx does: an optional `//`, a percent-encoded path, and
/// parameters.
pub(super) fn from_url(rest: &str) -> Result<(String, Options), Failure> {
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    if url::is_mangled_path(path) {
        let why = "it must be sqlite:PATH, with no login; write an @ in the path as %40, and \
            an = as %3D";
        return Err(Failure::bad_url(why));
    }
    let parameters = Parameters::from_query(query, rule)?;
    if parameters.all("mode").any(|mode| mode == "memory") {
        return Err(Failure::config(IN_MEMORY));
    }
    Ok((url::decode(path)?, parameters.options()?))
}

fn rule(name: &str) -> Option<Rule> {
    match name {
        "hybrid" => Some(Rule::FLAG),
        // Only `create` makes a missing file, whichever mode this is.
        "mode" => Some(Rule::OneOf(&["rw", "rwc", "memory"])),
        "immutable" => Some(Rule::OneOf(&["false", "0"])),
        _ => None,
    }
}

/// Returns an absolute path, which a later change of the current directory does not affect.
pub(super) fn resolve(path: &Path) -> Result<PathBuf, Failure> {
    let text = path.to_string_lossy();
    let what = match text.strip_prefix("file:").unwrap_or(&text) {
        "" => "the path is empty; name a file, or use the URL `memory:` for tests",
        name if name.starts_with(":memory:") => IN_MEMORY,
        // The path is not quoted, because a URL may hold a password.
        _ if ["file:", "sqlite:", "sqlite3:"].iter().any(|it| text.starts_with(it))
            || text.contains("://") =>
        {
            "the path is a URL; `Sqlite::new` takes a plain path, and `Any::new` takes sqlite:PATH"
        }
        _ if text.contains('\0') => "the path has a NUL character",
        _ => {
            let failed = |error| Failure::config("cannot resolve the path").because(error);
            return path::absolute(path).map_err(failed);
        }
    };
    Err(Failure::config(what))
}
