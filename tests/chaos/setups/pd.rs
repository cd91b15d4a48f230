//! Three members of PD.

use tower_coalesce::store::{Any, Pd};

use super::{SetUp, until_served};
use crate::clients::Password;
use crate::common::pd::cluster::Cluster;
use crate::common::{Process, post};
use crate::resources::Endpoints;
use crate::scenario::Scenario;

pub struct Members(Cluster);

impl SetUp for Members {
    async fn start(_: &Scenario) -> Self {
        Self(Cluster::start(3).await)
    }

    fn url(&self) -> String {
        Vec::from_iter(self.0.urls.iter().map(|url| format!("pd+{url}"))).join(",")
    }

    fn store(&self, _: Password) -> Any {
        Pd::new(&self.0.urls).unwrap().into()
    }

    /// One for the leader's stream, and one to ask each member who leads.
    fn connections_per_store(&self) -> usize {
        4
    }

    fn endpoints(&self) -> Endpoints {
        let port = |url: &String| url.rsplit(':').next().unwrap().parse().unwrap();
        Endpoints::Ports(self.0.urls.iter().map(port).collect())
    }

    fn process(&self, server: usize) -> Option<&Process> {
        self.0.members[server].as_ref()
    }

    async fn kill(&mut self, server: usize) {
        self.0.members[server].take().unwrap().kill().await;
    }

    async fn restart(&mut self, server: usize) {
        self.0.start_member(server);
    }

    async fn fail_over(&mut self, server: usize) -> Option<()> {
        self.0.members.iter().all(Option::is_some).then_some(())?;
        self.settle().await;
        let (status, _) =
            post(&format!("{}/pd/api/v1/leader/resign", self.0.urls[server]), "").await;
        (status == 200).then_some(())
    }

    async fn settle(&mut self) {
        for url in &self.0.urls {
            until_served(|| Pd::new([url]).unwrap().into()).await;
        }
    }
}
