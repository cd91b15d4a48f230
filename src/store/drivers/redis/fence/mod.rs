//! The fence of one primary, which uses a write only if enough replicas have received it.
//!
//! A replica follows one primary at a time. The wait after a write proves that this server still had
//! its replicas then. The wait before it rejects a write that a new primary made before it had any,
//! while the old primary could still pass its own fence.

mod quorum;

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::time::Instant;

use self::quorum::{Census, Plan, Quorum, View};
use super::batch::{Acknowledged, Wait};
use super::cluster;
use super::connection::Connection;
use super::link::Link;
use super::sentinel::{self, Sentinels};
use super::url::Topology;
use crate::store::failover::Attempt;
use crate::store::failure::{Failure, Fault};
use crate::store::single_flight::SingleFlight;
use crate::util::sync::Mutex;

/// At this age, the list of replicas is read again in the background.
const REFRESH_AFTER: Duration = Duration::from_secs(1);
/// At this age, requests wait for the new list.
const VALID_FOR: Duration = Duration::from_secs(3);

const WAYS_OUT: &str = "restore the replicas, let `retry_for` outlast the time in which they are \
    declared down, or accept that a failover can repeat values with `?wait_for_replicas=0`";

pub(super) struct Fence {
    link: Arc<Link>,
    sentinels: Arc<Sentinels>,
    quorum: Mutex<Quorum>,
    counting: SingleFlight<()>,
}

impl Fence {
    pub(super) fn new(link: Arc<Link>, sentinels: Arc<Sentinels>) -> Self {
        Self { link, sentinels, quorum: Mutex::default(), counting: SingleFlight::default() }
    }

    /// Sends a write between two waits. An error from the server is returned as a `Value`.
    ///
    /// With too few replicas, a discovered primary fails as `Busy`, which keeps its connection.
    pub(super) async fn write(
        self: &Arc<Self>,
        at: &Attempt,
        connection: &Arc<Connection>,
        (command, is_asking): (&Cmd, bool),
        minimum: u32,
    ) -> Result<Value, Failure> {
        let is_discovered = self.link.config.topology.is_discovered();
        let plan = match is_discovered {
            true => self.plan(at, connection).await?,
            false => Plan { replicas: 0, longest_wait: None, probe: None },
        };
        // A request may have to wait for both waits of the previous batch, and then for its own two.
        // It should still have time to report the number of replicas.
        let limit = (at.timeout / 5).min(plan.longest_wait.unwrap_or(Duration::MAX));
        let wait = Wait { replicas: plan.replicas.max(minimum), limit, probe: plan.probe };

        let sent = Instant::now();
        let (reply, waits) = connection.send_waiting(command, is_asking, wait).await?;
        // `WAIT` can succeed after a command that failed or was redirected.
        if matches!(reply, Value::ServerError(_)) {
            return Ok(reply);
        }
        let Acknowledged { reached, keeping_up } = waits?;
        if reached >= plan.replicas {
            self.quorum.lock().passed(plan, keeping_up);
        } else {
            self.quorum.lock().failed(plan, sent, Instant::now());
        }
        if reached >= wait.replicas {
            return Ok(reply);
        }
        let needed = match minimum >= plan.replicas {
            true => format!("`wait_for_replicas` is {minimum}"),
            false => format!("the fence needs {}; {WAYS_OUT}", plan.replicas),
        };
        let what = format!(
            "too few replicas: {reached} answered in {} ms, and {needed}",
            limit.as_millis()
        );
        Err(Failure::new(if is_discovered { Fault::Busy } else { Fault::Unavailable }, what))
    }

    /// Counts the replicas first, if the count is old or a write has failed since.
    async fn plan(
        self: &Arc<Self>,
        at: &Attempt,
        connection: &Arc<Connection>,
    ) -> Result<Plan, Failure> {
        let is_within = |age| self.quorum.lock().counted_at().is_some_and(|it| it.elapsed() < age);
        let count = |at| self.clone().count(at, connection.clone());
        if !is_within(REFRESH_AFTER) {
            self.counting.get_or_create(at, |()| is_within(VALID_FOR), count).await?;
            self.counting.refresh(at, |()| is_within(REFRESH_AFTER), count);
        }
        Ok(self.quorum.lock().plan())
    }

    async fn count(
        self: Arc<Self>,
        at: Arc<Attempt>,
        connection: Arc<Connection>,
    ) -> Result<(), Failure> {
        let asked = Instant::now();
        let census = match self.link.config.topology {
            Topology::Cluster => Some(self.ask_cluster(&at, &connection).await?),
            _ => self.ask_sentinels(&at, asked).await?,
        };
        self.quorum.lock().count(census, asked);
        Ok(())
    }

    /// Asks the primary itself. If it is cut off, it still lists the replica that has replaced it.
    async fn ask_cluster(&self, at: &Attempt, connection: &Connection) -> Result<Census, Failure> {
        let (address, slot) = (self.link.address.to_string(), cluster::slot(&at.name));
        let shards = cluster::shards(connection, &self.link.address).await?;
        // A node may announce itself under another address than its peers know.
        let own = shards.iter().find(|it| it.primary.to_string() == address);
        let shard =
            own.or_else(|| shards.iter().find(|it| it.slots.iter().any(|it| it.contains(&slot))));
        let shard = shard.ok_or_else(|| Failure::new(Fault::Unavailable, "it serves no slots"))?;
        Ok(Census::of_cluster(shard.replicas.len().try_into().unwrap_or(u32::MAX)))
    }

    /// Returns `None` if no Sentinel answers. After the first count, the fence works without them.
    async fn ask_sentinels(
        &self,
        at: &Arc<Attempt>,
        asked: Instant,
    ) -> Result<Option<Census>, Failure> {
        let (Link { address, config, .. }, is_first) = (&*self.link, self.counting.get().is_none());
        let limit = if is_first { at.timeout } else { (at.timeout / 4).min(REFRESH_AFTER) };
        let reports = match self.sentinels.ask_all(at, config, limit).await {
            Err(failure) if !is_first && failure.is_transient() => return Ok(None),
            reports => reports?,
        };
        let is_named = |named: &String| *named == address.to_string();
        let own: Vec<_> = reports.iter().filter(|it| is_named(&it.primary)).collect();
        if own.is_empty() {
            return Err(Failure::new(Fault::Unavailable, "the Sentinels name another primary"));
        }
        let may_settle = self.quorum.lock().may_settle(asked);
        let is_promoted = may_settle && sentinel::is_any_promoted(at, config, &own).await;
        let views = reports.iter().map(|it| View {
            names_this_primary: is_named(&it.primary),
            is_failing_over: it.is_failing_over || is_promoted,
            live: it.live,
            doubted: it.doubted,
        });
        Ok(Some(Census::of_sentinels(&views.collect::<Vec<_>>())))
    }
}
