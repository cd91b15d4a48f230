//! The mode and the role that a server reports.

use std::collections::HashMap;

use redis::{FromRedisValue, InfoDict, Value};

use super::url::{CLUSTER_FORM, SENTINEL_FORM, SINGLE_FORM, Topology};
use crate::store::failure::{Failure, Fault};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Standalone,
    Sentinel,
    Cluster,
}

impl Topology {
    /// Returns the mode of the servers that hold data.
    pub(super) fn data_mode(&self) -> Mode {
        if matches!(self, Self::Cluster) { Mode::Cluster } else { Mode::Standalone }
    }
}

impl Mode {
    /// Returns the message for a URL of another kind that leads to a server in this mode.
    pub(super) fn advice(self) -> String {
        let (mode, form) = match self {
            Self::Standalone => ("standalone", SINGLE_FORM),
            Self::Sentinel => ("sentinel", SENTINEL_FORM),
            Self::Cluster => ("cluster", CLUSTER_FORM),
        };
        format!("the server runs in {mode} mode, so its URL must be {form}")
    }
}

/// The default means that the server reports neither.
#[derive(Default)]
pub(super) struct Role {
    pub(super) mode: Option<Mode>,
    pub(super) is_replica: bool,
}

impl Role {
    pub(super) fn from_hello(reply: Value) -> Self {
        let mut fields = HashMap::<String, Value>::from_redis_value(reply).unwrap_or_default();
        let mut field = |name| String::from_redis_value(fields.remove(name)?).ok();
        Self::new(field("mode"), field("role"))
    }

    pub(super) fn from_info(info: &InfoDict) -> Self {
        // Valkey uses the second name.
        Self::new(info.get("redis_mode").or_else(|| info.get("server_mode")), info.get("role"))
    }

    fn new(mode: Option<String>, role: Option<String>) -> Self {
        let mode = match mode.as_deref() {
            Some("standalone") => Some(Mode::Standalone),
            Some("sentinel") => Some(Mode::Sentinel),
            Some("cluster") => Some(Mode::Cluster),
            _ => None,
        };
        Self { mode, is_replica: role.is_some_and(|role| role != "master") }
    }
}

/// Returns the failure of a server that was named as the primary, but is a replica.
pub(super) fn demoted() -> Failure {
    Failure::new(Fault::Unavailable, "the server that was named as the primary is a replica")
}
