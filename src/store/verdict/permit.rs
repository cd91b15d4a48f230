//! Which kinds of counter a verdict allows, and the proof that a request has asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::{History, Replication, Verdict};
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::{Kind, MILLISECOND};
use crate::store::values::Block;

const VALID_FOR: Duration = Duration::from_secs(10);
/// A verdict that has refused a request is valid for less, so that a fix is noticed quickly.
const REFUSAL_VALID_FOR: Duration = Duration::from_secs(1);

const USE_HYBRID: &str = "or make the counter hybrid with `?hybrid=true` in its clients' URL or \
    `hybrid(true)`, which gives it 18 digits and cannot be undone";
const ASSUME_SAFE: &str = "or, if you know that this cannot repeat values, skip these tests with \
    `assume_safe(true)` or `?assume_safe=true`";

/// A verdict, with its consequences and its age.
pub(super) struct Ruling {
    verdict: Verdict,
    /// Stops every counter.
    refusal: Option<Failure>,
    against_plain: Vec<String>,
    against_hybrid: Vec<String>,
    history: Arc<History>,
    made: Instant,
    has_refused: AtomicBool,
    has_granted_plain: AtomicBool,
}

impl Ruling {
    pub(super) fn new(verdict: Result<Verdict, Failure>, history: &Arc<History>) -> Self {
        let refusal = verdict.as_ref().err().cloned();
        let verdict = verdict.unwrap_or_default();
        let mut against_plain = [&verdict.unsafe_for_all[..], &verdict.loses_writes].concat();
        against_plain.extend(history.judge(&verdict).map(str::to_owned));
        let mut against_hybrid = verdict.unsafe_for_all.clone();
        if matches!(verdict.replication, Replication::Asynchronous(_)) && verdict.has_wrong_clock()
        {
            against_hybrid.push(format!(
                "the server has an asynchronous replica, and its clock is {} ms from this \
                 machine's, so a failover could repeat hybrid values; synchronize the clocks",
                verdict.skew.saturating_abs() / MILLISECOND,
            ));
        }
        Self {
            verdict,
            refusal,
            against_plain,
            against_hybrid,
            history: history.clone(),
            made: Instant::now(),
            has_refused: false.into(),
            has_granted_plain: false.into(),
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.made.elapsed() < self.lifetime()
    }

    /// Returns false once it is time to renew the verdict in the background.
    pub(super) fn is_fresh(&self) -> bool {
        self.made.elapsed() < self.lifetime() / 5 * 4
    }

    fn lifetime(&self) -> Duration {
        if self.has_refused.load(Relaxed) { REFUSAL_VALID_FOR } else { VALID_FOR }
    }

    /// An old verdict may predate a fix, so the attempt is repeated with a new verdict.
    fn refuse(&self, mut failure: Failure) -> Failure {
        if !self.has_refused.swap(true, Relaxed) && !self.is_valid() {
            failure.fault = Fault::OldVerdict;
        }
        failure
    }
}

/// Proves that a server has passed its tests, for at least one kind of counter or with the reasons
/// why not.
#[derive(Clone)]
pub(crate) struct Permit {
    ruling: Option<Arc<Ruling>>,
    table: Option<Arc<str>>,
}

/// Values that may be given out.
pub(crate) struct Grant(Block);

impl Permit {
    pub(super) fn new(ruling: Arc<Ruling>) -> Result<Self, Failure> {
        match &ruling.refusal {
            Some(refusal) => Err(ruling.refuse(refusal.clone().followed_by(ASSUME_SAFE))),
            None => Ok(Self { ruling: Some(ruling), table: None }),
        }
    }

    /// Allows everything. It is for `assume_safe`, and for a store that has no server tests.
    pub(crate) fn untested() -> Self {
        Self { ruling: None, table: None }
    }

    /// Returns a permit that also applies what the tests found about one table.
    pub(crate) fn for_table(&self, table: Option<Arc<str>>) -> Self {
        Self { ruling: self.ruling.clone(), table }
    }

    /// Returns what the tests found, unless they were skipped.
    pub(crate) fn verdict(&self) -> Option<&Verdict> {
        self.ruling.as_ref().map(|ruling| &ruling.verdict)
    }

    pub(crate) fn allows(&self, kind: Kind) -> bool {
        self.against(kind).next().is_none()
    }

    /// Fails with everything that is wrong, and every way out, unless `kind` is allowed.
    pub(crate) fn require(&self, kind: Kind) -> Result<(), Failure> {
        let may_convert = kind == Kind::Plain && self.allows(Kind::Hybrid);
        self.require_with(kind, "", may_convert.then_some(USE_HYBRID))
    }

    /// Like `require`, for a hybrid counter that is `lead` values ahead of the clock. If the clock
    /// does not protect the counter, it counts as plain.
    pub(crate) fn require_hybrid(&self, lead: i64) -> Result<(), Failure> {
        if crate::store::hybrid::protects(lead) {
            return self.require(Kind::Hybrid);
        }
        if self.allows(Kind::Plain) {
            return self.require(Kind::Plain);
        }
        let seconds = lead / MILLISECOND / 1000;
        let context = format!(
            "the counter is {seconds} s ahead of the server's clock, so it is only as safe as a \
             plain one: "
        );
        self.require_with(Kind::Plain, &context, Some("or wait until the clock has caught up"))
    }

    /// Releases values that were taken from a counter of this `kind`. A hybrid counter that the
    /// clock does not protect is plain.
    pub(crate) fn grant(&self, kind: Kind, block: Block) -> Result<Grant, Failure> {
        self.require(kind)?;
        let is_first = |it: &&Arc<Ruling>| !it.has_granted_plain.swap(true, Relaxed);
        if let Some(ruling) = self.ruling.as_ref().filter(|_| kind == Kind::Plain).filter(is_first)
        {
            ruling.history.note_plain_values(&ruling.verdict);
        }
        Ok(Grant(block))
    }

    fn against(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.ruling.iter().flat_map(move |it| match kind {
            Kind::Plain => {
                let of_table =
                    self.table.as_deref().and_then(|name| it.verdict.loses_table.get(name));
                it.against_plain.iter().chain(of_table)
            }
            Kind::Hybrid => it.against_hybrid.iter().chain(None),
        })
    }

    fn require_with(&self, kind: Kind, context: &str, way: Option<&str>) -> Result<(), Failure> {
        let Some(ruling) = self.ruling.as_ref().filter(|_| !self.allows(kind)) else {
            return Ok(());
        };
        let problems = self.against(kind).map(String::as_str);
        let parts: Vec<_> = problems.chain(way).chain([ASSUME_SAFE]).collect();
        let what = format!("values could repeat: {context}{}", parts.join("; "));
        Err(ruling.refuse(Failure::counter(ErrorKind::Unsafe, what)))
    }
}

impl Grant {
    pub(crate) fn block(&self) -> Block {
        self.0
    }
}
