//! Everything that a user can set on a store. A driver ignores what does not apply to it.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use tower::BoxError;

use super::failure::{Failure, Fault};
use super::remote::net::tls::Tls;

/// The settings that may differ between stores that share their connections.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The name of the counter's key, row or namespace.
    pub(crate) name: Arc<str>,
    /// PostgreSQL's table, quoted for a statement.
    pub(crate) table: Option<Arc<str>>,
    /// `None` lets the stored value decide.
    pub(crate) hybrid: Option<bool>,
    /// The name of the value type, if it cannot hold hybrid values.
    pub(crate) narrow_type: Option<&'static str>,
    pub(crate) assume_safe: bool,
    pub(crate) timeout: Duration,
    pub(crate) retry_for: Duration,
    /// The highest value that `check_above` was given for this counter.
    pub(super) in_use: Arc<AtomicI64>,
    pub(crate) connections: ConnectionSettings,
}

/// The settings that all users of a connection have in common. A store that changes one of them
/// gets connections of its own.
#[derive(Clone, Default)]
pub(crate) struct ConnectionSettings {
    pub(crate) tls: Tls,
    /// Whether the user has set `tls`.
    pub(crate) requires_tls: bool,
    password: Option<Arc<dyn Fn() -> Password + Send + Sync>>,
    /// The JSON body of etcd's login.
    pub(crate) login: Option<Arc<str>>,
    pub(crate) token: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    pub(crate) wait_for_replicas: Option<u32>,
    pub(crate) max_connections: Option<NonZeroUsize>,
}

type Password = Pin<Box<dyn Future<Output = Result<String, BoxError>> + Send>>;

impl Settings {
    /// Forgets what was known about the counter, because the settings now name another.
    pub(crate) fn change_counter(&mut self) -> &mut Self {
        self.in_use = nothing_in_use();
        self
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: Arc::default(),
            table: None,
            hybrid: None,
            narrow_type: None,
            assume_safe: false,
            timeout: Duration::from_secs(2),
            retry_for: Duration::from_secs(10),
            in_use: nothing_in_use(),
            connections: ConnectionSettings::default(),
        }
    }
}

fn nothing_in_use() -> Arc<AtomicI64> {
    Arc::new(i64::MIN.into())
}

impl ConnectionSettings {
    pub(crate) fn set_password<F, E>(&mut self, password: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.password = Some(Arc::new(move || {
            let password = password();
            Box::pin(async move { password.await.map_err(Into::into) })
        }));
    }

    /// Returns the password for a new connection, or `None` if the URL's password applies.
    pub(crate) async fn password(&self) -> Result<Option<String>, Failure> {
        let Some(password) = &self.password else { return Ok(None) };
        let failed = |e| Failure::new(Fault::Unavailable, "cannot get the password").because(e);
        // A password that was read from a file ends in a line break.
        Ok(Some(password().await.map_err(failed)?.trim_end_matches(['\r', '\n']).to_owned()))
    }
}
