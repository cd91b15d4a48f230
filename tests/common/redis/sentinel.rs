use std::collections::HashMap;

use futures::future::join_all;
use tower_coalesce::store::Redis;

use super::super::checks::PASSWORD;
use super::super::until;
use super::Site;
use super::server::Server;

/// The name under which the Sentinels know the primary.
pub const SERVICE: &str = "main";

/// A primary, its replicas, and three Sentinels. They fail over two seconds after the primary stops.
pub struct Sentinels {
    /// The first one starts as the primary.
    pub servers: Vec<Server>,
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts a healthy set-up with two replicas.
    pub async fn start() -> Self {
        Self::with_replicas(2).await
    }

    pub async fn with_replicas(replicas: usize) -> Self {
        let mut servers = vec![Server::data(|_| String::new()).await];
        let port = servers[0].proxy.port;
        let replica = |_| Server::data(move |_| format!("replicaof 127.0.0.1 {port}\n"));
        servers.extend(join_all((0..replicas).map(replica)).await);
        // A Sentinel looks for replicas when it starts, and then only every ten seconds.
        until("the replicas are online", async || servers[0].leads(replicas).await).await;

        let file = |_| {
            format!(
                "sentinel monitor {SERVICE} 127.0.0.1 {port} 2\n\
                 sentinel auth-pass {SERVICE} {PASSWORD}\n\
                 sentinel down-after-milliseconds {SERVICE} 2000\n\
                 sentinel failover-timeout {SERVICE} 6000\n"
            )
        };
        let sentinels =
            join_all((0..3).map(|_| Server::start(Site::new(), file, &["--sentinel"]))).await;
        // By default, a Sentinel that stalls for two seconds does nothing for the next thirty.
        for sentinel in &sentinels {
            sentinel.site.run::<()>(&["SENTINEL", "DEBUG", "TILT-TRIGGER", "600000"]).await;
        }
        let setup = Self { servers, sentinels };
        setup.until_healthy().await;
        setup
    }

    /// Starts one more replica, which the Sentinels prefer in a failover. Returns once it is in sync.
    /// The Sentinels can take ten more seconds to find it.
    pub async fn add_replica(&mut self) {
        let primary = &self.servers[self.primary().await];
        let file = format!("replicaof 127.0.0.1 {}\nreplica-priority 1\n", primary.proxy.port);
        let replica = Server::data(|_| file).await;
        until("the replica is in sync", async || replica.follows(primary).await).await;
        self.servers.push(replica);
    }

    /// Waits until every Sentinel has marked exactly this many replicas as down.
    pub async fn until_replicas_are_down(&self, count: usize) {
        for sentinel in &self.sentinels {
            until("the Sentinel has noticed", async || {
                let replicas: Vec<HashMap<String, String>> =
                    sentinel.site.run(&["SENTINEL", "REPLICAS", SERVICE]).await;
                replicas.iter().filter(|it| it["flags"].contains("s_down")).count() == count
            })
            .await;
        }
    }

    /// Returns a URL that lists all the Sentinels. It already has a query.
    pub fn url(&self) -> String {
        Self::url_of(&self.sentinels)
    }

    pub fn url_of<'a>(sentinels: impl IntoIterator<Item = &'a Server>) -> String {
        super::sentinel_url(&sentinels.into_iter().map(|it| it.proxy.port).collect::<Vec<_>>())
    }

    /// Returns a hybrid counter with the default fence.
    pub fn store(&self) -> Redis {
        Redis::new(&self.url(), "clock").unwrap().hybrid(true)
    }

    /// Returns the index in `servers` of the primary that most Sentinels name.
    pub async fn primary(&self) -> usize {
        let mut primary = None;
        until("two Sentinels agree", async || {
            let mut named = join_all(self.sentinels.iter().map(|it| self.named_by(it))).await;
            named.sort();
            primary = named[1].filter(|_| named[0] == named[1] || named[1] == named[2]);
            primary.is_some()
        })
        .await;
        primary.unwrap()
    }

    /// Returns the index in `servers` of the primary that `sentinel` names, if it answers.
    pub async fn named_by(&self, sentinel: &Server) -> Option<usize> {
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        let (_, port): (String, u16) = sentinel.site.poll(&question).await?;
        self.servers.iter().position(|it| it.proxy.port == port)
    }

    /// Runs `SENTINEL FAILOVER` on the last Sentinel, and returns as soon as that Sentinel names a
    /// new primary. The old primary accepts writes for about ten more seconds.
    pub async fn fail_over(&self) {
        let sentinel = &self.sentinels[2];
        let old = self.primary().await;
        until("a replica is promoted", async || {
            if self.named_by(sentinel).await.is_some_and(|named| named != old) {
                return true;
            }
            // This is refused while a failover is under way, and until a replica is known to be fit.
            sentinel.site.poll::<()>(&["SENTINEL", "FAILOVER", SERVICE]).await;
            until("the replica is promoted or the failover ends", async || {
                let flags = status(sentinel).await.remove("flags").unwrap_or_default();
                !flags.contains("failover_in_progress")
                    || self.named_by(sentinel).await != Some(old)
            })
            .await;
            false
        })
        .await;
    }

    /// Waits until all servers follow one primary, and all Sentinels know them and each other.
    pub async fn until_healthy(&self) {
        until("the Sentinel set-up is healthy", async || self.is_healthy().await).await;
    }

    async fn is_healthy(&self) -> bool {
        let Some(index) = self.named_by(&self.sentinels[0]).await else { return false };
        let (primary, replicas) = (&self.servers[index], self.servers.len() - 1);
        let mut is_healthy = primary.leads(replicas).await;
        for (_, replica) in self.servers.iter().enumerate().filter(|(other, _)| *other != index) {
            is_healthy = is_healthy && replica.follows(primary).await;
        }
        let expected = [
            ("port", primary.proxy.port.to_string()),
            ("flags", "master".to_owned()),
            ("num-slaves", replicas.to_string()),
            ("num-other-sentinels", "2".to_owned()),
        ];
        for sentinel in &self.sentinels {
            let status = status(sentinel).await;
            is_healthy &= expected.iter().all(|(name, value)| status.get(*name) == Some(value));
        }
        is_healthy
    }
}

/// Returns no fields if the Sentinel does not answer.
async fn status(sentinel: &Server) -> HashMap<String, String> {
    sentinel.site.poll(&["SENTINEL", "MASTER", SERVICE]).await.unwrap_or_default()
}
