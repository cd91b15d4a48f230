//! Servers, processes, a proxy and assertions that the tests and benchmarks share.
//!
//! Each binary includes this file once, under any name. Modules refer to each other through `super`,
//! and are compiled only with the features that they need.

#![allow(dead_code, unused_imports, reason = "each binary uses a different part")]

#[cfg(feature = "tls")]
pub mod certificates;
#[cfg(feature = "store")]
pub mod checks;
#[cfg(feature = "etcd")]
pub mod etcd;
mod http;
pub mod ledger;
pub mod mock;
#[path = "../../examples/timelock/oracle/mod.rs"]
pub mod oracle;
#[cfg(feature = "pd")]
pub mod pd;
#[cfg(all(unix, feature = "postgres"))]
pub mod postgres;
mod process;
mod proxy;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "store")]
pub mod suite;
mod traffic;

use std::time::Duration;

pub use http::{Reply, get, post, post_as, serve};
pub use ledger::Ledger;
pub use process::{Process, example, fails_with, prints, run, this_test};
pub use proxy::Proxy;
pub use traffic::Traffic;

/// How long a test waits for what should happen promptly.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("timed out until {what}"));
}

/// A loopback port that is reserved for as long as this lives, and refuses connections.
///
/// On Linux, a server can still listen on the port, even across restarts. The port stays reserved
/// throughout, so no other test can take it.
pub struct DeadPort(tokio::net::TcpSocket);

impl DeadPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.0.local_addr().unwrap())
    }
}
