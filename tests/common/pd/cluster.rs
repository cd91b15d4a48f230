use std::fs::{self, File};
use std::time::Duration;

use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower_coalesce::store::Pd;

use super::super::certificates::Certificates;
use super::super::{DeadPort, Process, get, until};
use super::take;

pub struct Cluster {
    pub urls: Vec<String>,
    /// `None` while a member is down.
    pub members: Vec<Option<Process>>,
    peers: Vec<String>,
    ports: Vec<[DeadPort; 2]>,
    folder: TempDir,
}

impl Cluster {
    pub async fn start(size: usize) -> Self {
        let cluster = Self::launch(size, "http://127.0.0.1", "");
        cluster.until_all_serve(|pd| pd).await;
        cluster
    }

    /// Starts a cluster that requires client certificates, including between its members.
    pub async fn start_with_tls(size: usize, certificates: &Certificates) -> Self {
        let [ca, cert, key] =
            ["ca.pem", "server.pem", "server.key"].map(|it| certificates.path(it));
        let security =
            format!("[security]\ncacert-path = {ca:?}\ncert-path = {cert:?}\nkey-path = {key:?}");
        let cluster = Self::launch(size, "https://localhost", &security);
        cluster.until_all_serve(|pd| pd.tls(certificates.presenting("client"))).await;
        cluster
    }

    fn launch(size: usize, origin: &str, config: &str) -> Self {
        let folder = tempdir().unwrap();
        // Some versions send telemetry by default.
        let config = format!("[dashboard]\nenable-telemetry = false\n{config}");
        fs::write(folder.path().join("pd.toml"), config).unwrap();
        let ports: Vec<_> = (0..size).map(|_| [DeadPort::new(), DeadPort::new()]).collect();
        let [urls, peers] =
            [0, 1].map(|i| ports.iter().map(|it| format!("{origin}:{}", it[i].number())).collect());
        let members = (0..size).map(|_| None).collect();
        let mut cluster = Self { urls, members, peers, ports, folder };
        (0..size).for_each(|index| cluster.start_member(index));
        cluster
    }

    pub fn start_member(&mut self, index: usize) {
        let all = self.peers.iter().enumerate().map(|(i, url)| format!("m{i}={url}"));
        let (scheme, _) = self.urls[index].split_once(':').unwrap();
        let [client, peer] = self.ports[index].each_ref().map(|port| port.url(scheme));
        let name = format!("m{index}");
        let mut command = Command::new("pd-server");
        command.args(["--config", "pd.toml", "--name", &name, "--data-dir", &name]);
        command.args(["--client-urls", &client, "--advertise-client-urls", &self.urls[index]]);
        command.args(["--peer-urls", &peer, "--advertise-peer-urls", &self.peers[index]]);
        command.args(["--initial-cluster", &Vec::from_iter(all).join(",")]);
        let log = File::create(self.folder.path().join(format!("{name}.log"))).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log).current_dir(&self.folder);
        self.members[index] = Some(Process::restartable(command));
    }

    pub async fn until_all_serve(&self, configure: impl Fn(Pd) -> Pd) {
        for url in &self.urls {
            let probe = || configure(Pd::new([url]).unwrap().retry_for(Duration::ZERO));
            until("a member knows the leader", async || take(&probe(), 1).await.is_ok()).await;
        }
    }

    /// Returns the leader's index. All members must be up.
    pub async fn leader(&self) -> usize {
        let mut leader = None;
        until("a member leads", async || {
            let (_, body) = get(&format!("{}/pd/api/v1/leader", self.urls[0])).await;
            let body = serde_json::from_str::<Value>(&body).unwrap_or_default();
            leader = self.urls.iter().position(|url| body["client_urls"][0] == **url);
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }
}
