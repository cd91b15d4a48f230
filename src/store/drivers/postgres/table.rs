//! Decides which table `counters` means, in a store that names no table.
//!
//! Behind a pooler, another client can leave its own search path or role in a session, which may then
//! lead to another counter of the same name. So the session's path is compared with the path that the
//! login has by itself, and every statement names the schema.

use super::sql::{Rows, Table};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};

const IN_DOUBT: &str = "a pooler or another of its clients has changed this session's search path or \
    role, so it is unclear which schema holds the table `counters`; name the schema with \
    `?schema=NAME` or `table`";

/// The reply to [`sql::SCHEMAS_ON_PATH`](super::sql::SCHEMAS_ON_PATH).
pub(super) struct Schemas<'a> {
    /// The schemas that have a table `counters`, on any path.
    holders: Vec<&'a str>,
    session_path: Vec<&'a str>,
    login_path: Vec<&'a str>,
    is_standby: bool,
}

impl<'a> Schemas<'a> {
    /// Ignores the rows of other queries.
    pub(super) fn read(rows: &'a Rows) -> Self {
        let list = |label: &str| -> Vec<_> {
            let rows = rows.iter().filter(|it| it.len() == 2 && it[0] == label);
            rows.map(|it| it[1].as_str()).collect()
        };
        Self {
            holders: list("holder"),
            session_path: list("session"),
            login_path: list("login"),
            is_standby: list("standby") == ["t"],
        }
    }

    /// Returns the table, if it exists and is not in doubt.
    pub(super) fn existing_table(&self) -> Option<Table> {
        let first = |path: &[&'a str]| path.iter().copied().find(|it| self.holders.contains(it));
        let schema = match (first(&self.session_path), first(&self.login_path)) {
            (session, Some(login)) => session.is_none_or(|it| it == login).then_some(login),
            // A pooler may set the path itself, as PgBouncer's `connect_query` does.
            (session, None) => session.filter(|_| self.holders.len() == 1),
        };
        Table::new(schema?, "counters").ok()
    }

    /// Returns the table, or else the one that `create` would make.
    pub(super) fn table(&self) -> Result<Table, Failure> {
        match self.existing_table() {
            Some(table) => Ok(table),
            None if self.session_path == self.login_path => {
                self.login_path.first().map_or(Ok(Table::OnPath), |it| Table::new(it, "counters"))
            }
            // The primary has other sessions.
            None if self.is_standby => {
                Err(Failure::new(Fault::Refused(ErrorKind::Unsafe), IN_DOUBT))
            }
            None => Err(Failure::counter(ErrorKind::Unsafe, IN_DOUBT)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_path_gives_the_logins_table_or_the_only_table_or_an_error() {
        // Each letter is a schema.
        for (holders, session_path, login_path, expected) in [
            ("bc", "abc", "abc", Some("b")),
            ("bc", "a", "b", Some("b")),
            ("bc", "ab", "bc", Some("b")),
            ("c", "c", "a", Some("c")),
            ("c", "ab", "ab", Some("a")),
            ("bc", "c", "b", None),
            ("bc", "c", "a", None),
            ("c", "b", "a", None),
            ("", "b", "a", None),
        ] {
            let split = |it: &'static str| it.split_inclusive(char::is_alphabetic).collect();
            let [holders, session_path, login_path] =
                [holders, session_path, login_path].map(split);
            let schemas = Schemas { holders, session_path, login_path, is_standby: false };
            let expected = expected.map(|it| Table::new(it, "counters").unwrap());
            assert_eq!(schemas.table().ok(), expected);
        }
    }
}
