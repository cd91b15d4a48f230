//! Begins and ends a scenario's faults on time, however they overlap.

use std::any::Any;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use crate::scenario::{Action, Fault, Scenario};
use crate::setups::SetUp;

/// An operator's command gives up after this time, because other faults can block it.
const COMMAND_LIMIT: Duration = Duration::from_secs(2);

/// A fault that took effect.
#[derive(Clone, Copy)]
pub struct Strike {
    pub action: Action,
    /// The fault had no effect outside this time.
    pub at_most: (Instant, Instant),
    /// The commands that begin and end a fault take a while. This is the time between them.
    pub at_least: (Instant, Instant),
}

/// Returns when every fault is over, with the faults that took effect. The others found their server
/// already down, for example.
pub async fn inject(set_up: &mut impl SetUp, scenario: &Scenario, start: Instant) -> Vec<Strike> {
    let faults = &scenario.faults;
    let mut events = Vec::new();
    for (index, fault) in faults.iter().enumerate() {
        events.extend([(fault.begins, index), (fault.begins + fault.lasts, index)]);
    }
    events.sort();

    let mut injector = Injector { set_up, active: Vec::new(), strikes: Vec::new() };
    for (time, index) in events {
        sleep_until(start + time).await;
        if time == faults[index].begins {
            injector.try_begin(index, faults[index]).await;
        } else if let Some(active) = injector.active.iter_mut().find(|it| it.index == index) {
            active.is_due = true;
        }
        injector.end_due_faults().await;
    }
    assert!(injector.active.is_empty(), "a fault has not ended");
    injector.strikes
}

struct Active {
    index: usize,
    fault: Fault,
    /// The times before and after the command that began the fault.
    began: (Instant, Instant),
    is_due: bool,
    /// The lock of an `Action::Lock`.
    guard: Box<dyn Any>,
}

struct Injector<'a, S> {
    set_up: &'a mut S,
    active: Vec<Active>,
    strikes: Vec<Strike>,
}

impl<S: SetUp> Injector<'_, S> {
    async fn try_begin(&mut self, index: usize, fault: Fault) {
        let before = Instant::now();
        if !self.may_begin(fault) {
            return;
        }
        if let Some(guard) = self.begin(fault).await {
            let began = (before, Instant::now());
            self.active.push(Active { index, fault, began, is_due: false, guard });
        }
    }

    fn may_begin(&self, Fault { action, server, .. }: Fault) -> bool {
        let mut active = self.active.iter().map(|it| it.fault.action);
        match action {
            Action::Freeze => !self.is_active(action, server),
            // A failover that is abandoned halfway could leave no primary at all.
            Action::FailOver => !active.any(|it| it == Action::Freeze),
            // A backup, for example, must not preserve a mistake that is corrected meanwhile.
            _ if action.needs_repair() => {
                self.takes_commands() && !active.any(Action::needs_repair)
            }
            // The fence covers a replica only a second or two after it has joined its primary.
            _ if action.needs_steady_cluster() => {
                !active.chain(self.strikes.iter().map(|it| it.action)).any(Action::can_change_roles)
            }
            _ => true,
        }
    }

    async fn begin(&mut self, Fault { action, server, .. }: Fault) -> Option<Box<dyn Any>> {
        match action {
            Action::Kill | Action::Restart => {
                self.set_up.process(server)?;
                self.set_up.kill(server).await;
                if action == Action::Restart {
                    self.set_up.restart(server).await;
                }
            }
            Action::Freeze => self.set_up.process(server)?.freeze().await,
            Action::Cut => self.set_up.proxy(server).cut(),
            Action::Silence => self.set_up.proxy(server).silence(),
            Action::Partition => self.set_up.proxy(server).pause(),
            Action::Lock => return timeout(COMMAND_LIMIT, self.set_up.lock()).await.ok()?,
            Action::LoseWrites => {
                timeout(COMMAND_LIMIT, self.set_up.lose_writes(server)).await.ok()??
            }
            Action::FailOver => self.set_up.fail_over(server).await?,
            Action::ForceFailOver => self.set_up.force_failover(server, "FORCE").await?,
            Action::TakeOver => self.set_up.force_failover(server, "TAKEOVER").await?,
            Action::Migrate => self.set_up.migrate().await?,
            Action::StopSyncing => self.set_up.set_syncing(false).await?,
            Action::RemoveCounters => self.set_up.remove_counters().await?,
            Action::Restore => self.set_up.back_up(server).await?,
        }
        Some(Box::new(()))
    }

    /// A repair waits until the faults that would block its commands are over.
    async fn end_due_faults(&mut self) {
        loop {
            let may_repair = self.takes_commands();
            let may_end =
                |it: &Active| it.is_due && (may_repair || !it.fault.action.needs_repair());
            let Some(position) = self.active.iter().position(may_end) else { return };
            let Active { fault, began, guard, .. } = self.active.remove(position);
            let before = Instant::now();
            drop(guard);
            self.end(fault).await;
            let (at_most, at_least) = ((began.0, Instant::now()), (began.1, before));
            self.strikes.push(Strike { action: fault.action, at_most, at_least });
        }
    }

    async fn end(&mut self, Fault { action, server, .. }: Fault) {
        match action {
            Action::Kill => self.set_up.restart(server).await,
            Action::Freeze => self.set_up.process(server).into_iter().for_each(|it| it.wake()),
            Action::Partition if !self.is_active(action, server) => {
                self.set_up.proxy(server).resume()
            }
            Action::ForceFailOver | Action::TakeOver => self.set_up.reconnect_bus(),
            Action::StopSyncing => self.set_up.set_syncing(true).await.unwrap(),
            Action::RemoveCounters => self.set_up.replace_counters().await,
            Action::Restore => self.set_up.restore(server).await,
            _ => {}
        }
    }

    fn takes_commands(&self) -> bool {
        let blocks = |action| matches!(action, Action::Kill | Action::Freeze | Action::Lock);
        !self.active.iter().any(|it| blocks(it.fault.action))
    }

    fn is_active(&self, action: Action, server: usize) -> bool {
        self.active.iter().any(|it| (it.fault.action, it.fault.server) == (action, server))
    }
}
