//! Begins and ends a scenario's faults on time, however they overlap.

use std::any::Any;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use crate::scenario::{Action, Fault, Scenario};
use crate::setups::SetUp;

/// An operator's command gives up after this time, because other faults can block it.
const COMMAND_LIMIT: Duration = Duration::from_secs(2);

/// Returns when every fault is over, with the number of faults that took effect. The others found
/// their server already down, for example.
pub async fn inject(set_up: &mut impl SetUp, scenario: &Scenario, start: Instant) -> usize {
    let faults = &scenario.faults;
    let mut events = Vec::new();
    for (index, fault) in faults.iter().enumerate() {
        events.extend([(fault.begins, index), (fault.begins + fault.lasts, index)]);
    }
    events.sort();

    let mut injector =
        Injector { set_up, faults, states: faults.iter().map(|_| State::Planned).collect() };
    let mut struck = 0;
    for (time, index) in events {
        sleep_until(start + time).await;
        match std::mem::replace(&mut injector.states[index], State::Over) {
            State::Planned => {
                if let Some(guard) = injector.begin(faults[index]).await {
                    injector.states[index] = State::Active(guard);
                    struck += 1;
                }
            }
            State::Active(guard) => {
                drop(guard);
                injector.end(faults[index]).await;
            }
            State::Over => {}
        }
    }
    struck
}

enum State {
    Planned,
    /// Holds the lock of an `Action::Lock`.
    Active(Box<dyn Any>),
    Over,
}

struct Injector<'a, S> {
    set_up: &'a mut S,
    faults: &'a [Fault],
    states: Vec<State>,
}

impl<S: SetUp> Injector<'_, S> {
    async fn begin(&mut self, Fault { action, server, .. }: Fault) -> Option<Box<dyn Any>> {
        let is_frozen = self.is_active(Action::Freeze, server);
        match action {
            Action::Kill | Action::Restart => {
                self.set_up.process(server)?;
                self.set_up.kill(server).await;
                if action == Action::Restart {
                    self.set_up.restart(server).await;
                }
            }
            Action::Freeze if is_frozen => return None,
            Action::Freeze => self.set_up.process(server)?.freeze().await,
            Action::Cut => self.set_up.proxy(server).cut(),
            Action::Silence => self.set_up.proxy(server).silence(),
            Action::Partition => self.set_up.proxy(server).pause(),
            Action::Lock => return timeout(COMMAND_LIMIT, self.set_up.lock()).await.ok()?,
            Action::LoseWrites => {
                timeout(COMMAND_LIMIT, self.set_up.lose_writes(server)).await.ok()??
            }
            // A failover that is abandoned halfway could leave no primary at all.
            Action::FailOver
                if self.faults.iter().any(|it| self.is_active(Action::Freeze, it.server)) =>
            {
                return None;
            }
            Action::FailOver => self.set_up.fail_over(server).await?,
        }
        Some(Box::new(()))
    }

    async fn end(&mut self, Fault { action, server, .. }: Fault) {
        match action {
            Action::Kill => self.set_up.restart(server).await,
            Action::Freeze => self.set_up.process(server).into_iter().for_each(|it| it.wake()),
            Action::Partition if !self.is_active(action, server) => {
                self.set_up.proxy(server).resume()
            }
            _ => {}
        }
    }

    fn is_active(&self, action: Action, server: usize) -> bool {
        self.faults.iter().zip(&self.states).any(|(fault, state)| {
            (fault.action, fault.server) == (action, server) && matches!(state, State::Active(_))
        })
    }
}
