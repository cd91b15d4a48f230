use super::super::checks::PASSWORD;
use super::super::{Process, Proxy};
use super::Site;

/// One server of a Sentinel or Cluster set-up.
///
/// Clients reach the server through `proxy`. A data server announces the proxy's port, so its
/// replicas and the Sentinels use the proxy too. Commands through `site` bypass the proxy.
pub struct Server {
    pub site: Site,
    pub process: Process,
    pub proxy: Proxy,
}

impl Server {
    /// `file` returns the configuration for the port to announce. The server keeps no data on disk,
    /// and has its own clock.
    pub(super) async fn data(file: impl FnOnce(u16) -> String) -> Self {
        let common = format!(
            "masterauth {PASSWORD}\nrepl-diskless-sync-delay 0\nrepl-diskless-load swapdb\n\
             repl-ping-replica-period 1\n"
        );
        let file = |port| format!("{common}replica-announce-port {port}\n{}", file(port));
        Self::start(Site::with_own_clock(), file, &[]).await
    }

    pub(super) async fn start(
        site: Site,
        file: impl FnOnce(u16) -> String,
        settings: &[&str],
    ) -> Self {
        let proxy = Proxy::to(site.port.number());
        let process = site.start_with_file(&file(proxy.port), settings).await;
        Self { site, process, proxy }
    }

    /// Returns `HOST:PORT` of the proxy.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.proxy.port)
    }

    /// Returns whether the server answers, and is a primary.
    pub async fn is_primary(&self) -> bool {
        self.site.field("role").await.is_some_and(|role| role == "master")
    }

    /// Returns whether the server answers, and is a primary with this many replicas online.
    pub async fn leads(&self, replicas: usize) -> bool {
        let info = self.site.poll::<String>(&["INFO", "replication"]).await.unwrap_or_default();
        info.contains("role:master") && info.matches("state=online").count() == replicas
    }

    /// Returns whether the server answers, and is a replica that is in sync with `primary`.
    pub async fn follows(&self, primary: &Self) -> bool {
        let info = self.site.poll::<String>(&["INFO", "replication"]).await.unwrap_or_default();
        info.contains(&format!("master_port:{}\r", primary.proxy.port))
            && info.contains("master_link_status:up")
    }
}

/// Returns the servers' addresses as a URL lists them.
pub(super) fn list<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    servers.into_iter().map(Server::address).collect::<Vec<_>>().join(",")
}
