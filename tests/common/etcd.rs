use std::fs::File;

use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tokio::process::Command;
use tower_coalesce::store::Etcd;

use super::checks::PASSWORD;
use super::{DeadPort, Process, post_as, until};

pub struct Cluster {
    pub members: Vec<Process>,
    pub urls: Vec<String>,
    _ports: Vec<[DeadPort; 2]>,
    _folder: TempDir,
}

impl Cluster {
    /// Starts a cluster. `flags` override the defaults, and `{}` in a flag becomes the server's URL.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        let folder = tempdir().unwrap();
        let ports: Vec<_> = (0..size).map(|_| [DeadPort::new(), DeadPort::new()]).collect();
        let urls: Vec<_> = ports.iter().map(|[client, _]| client.url("http")).collect();
        let peers: Vec<_> = ports.iter().map(|[_, peer]| peer.url("http")).collect();
        let all = (0..size).map(|i| format!("m{i}={}", peers[i])).collect::<Vec<_>>().join(",");
        let start = |i: usize| {
            let mut command = Command::new("etcd");
            command.args(["--name", &format!("m{i}"), "--initial-cluster", &all]);
            command.args(["--listen-client-urls", &urls[i], "--advertise-client-urls", &urls[i]]);
            command.args(["--listen-peer-urls", &peers[i]]);
            command.args(["--initial-advertise-peer-urls", &peers[i]]);
            command.args(flags.iter().map(|flag| flag.replace("{}", &urls[i])));
            command.stderr(File::create(folder.path().join(format!("m{i}.log"))).unwrap());
            command.current_dir(&folder);
            Process::restartable(command)
        };
        let mut members: Vec<_> = (0..size).map(start).collect();
        for (member, url) in members.iter_mut().zip(&urls) {
            // Unlike a request, `current` works on a version that the store refuses.
            let probe = Etcd::new([url], "probe").unwrap().retry_for(Default::default());
            member.until_up(async || probe.current().await.is_ok()).await;
        }
        Self { members, urls, _ports: ports, _folder: folder }
    }

    pub async fn call(&self, member: usize, path: &str, body: &str) -> Value {
        let (status, body) = post_as(None, &format!("{}/v3/{path}", self.urls[member]), body).await;
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub async fn leader(&self) -> usize {
        let mut turns = (0..self.urls.len()).cycle();
        let mut index = 0;
        until("a member leads", async || {
            index = turns.next().unwrap();
            let status = self.call(index, "maintenance/status", "{}").await;
            status.get("leader") == Some(&status["header"]["member_id"])
        })
        .await;
        index
    }

    /// Turns on authentication, with the user `root`.
    pub async fn require_login(&self) {
        let root = format!(r#"{{"name":"root","password":"{PASSWORD}"}}"#);
        self.call(0, "auth/user/add", &root).await;
        self.call(0, "auth/role/add", r#"{"name":"root"}"#).await;
        self.call(0, "auth/user/grant", r#"{"user":"root","role":"root"}"#).await;
        self.call(0, "auth/enable", "{}").await;
    }
}
