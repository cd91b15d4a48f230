//! Runs the Lua scripts, which decide a counter's kind in the same atomic step as the write.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, FromRedisValue, Script, Value};

use super::reply::{Integer, is_error_with};
use super::session::Session;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::hybrid::Kind;
use crate::store::verdict::Permit;

static ADVANCE: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("advance.lua")));
static ADVANCE_HASH: LazyLock<String> = LazyLock::new(|| Script::new(&ADVANCE).get_hash().into());
static CHANGE: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("change.lua")));

const PLAIN_WITH_FAILOVER: &str = "a plain counter repeats values when Sentinel or Cluster fails \
    over; make it hybrid with `hybrid(true)` or `?hybrid=true`, which gives it 18 digits and cannot \
    be undone";

/// What `advance.lua` did.
pub(super) struct Advanced {
    /// `Plain` also for a hybrid counter that the clock does not protect.
    pub(super) kind: Kind,
    /// The counter's new value.
    pub(super) last: i64,
    pub(super) count: u32,
}

fn without_comments(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n")
}

pub(super) fn plain_with_failover() -> Failure {
    Failure::counter(ErrorKind::Unsafe, PLAIN_WITH_FAILOVER)
}

impl Session<'_> {
    /// Takes up to `count` values, if `permit` allows the counter's kind. With zero, it only tries.
    pub(super) async fn run_advance(
        &self,
        permit: &Permit,
        count: u32,
    ) -> Result<Advanced, Failure> {
        let kind = self.at.hybrid.map_or("stored", |it| if it { "hybrid" } else { "plain" });
        let hybrid_is_safe = match (permit.allows(Kind::Hybrid), permit.allows(Kind::Plain)) {
            (false, _) => "never",
            (true, false) => "near",
            (true, true) => "always",
        };
        let allows_plain = self.allows_plain(permit);
        let [plain_is_safe, starts] = [allows_plain, self.starts_hybrid(allows_plain)]
            .map(|it| if it { "yes" } else { "no" });
        let command = |verb: &str, script: &str| {
            let mut command = Cmd::with_capacity(9, 64 + script.len() + self.at.name.len());
            command.arg(verb).arg(script).arg(1).arg(&*self.at.name).arg(count);
            command.arg(kind).arg(plain_is_safe).arg(hybrid_is_safe).arg(starts);
            command
        };

        let connection = &self.connection;
        let mut reply = None;
        if connection.has_script.load(Relaxed) && !connection.withholds_evalsha.load(Relaxed) {
            let by_hash = self.write(&command("EVALSHA", &ADVANCE_HASH)).await?;
            let is_withheld =
                is_error_with(&by_hash, "evalsha") || is_error_with(&by_hash, "EVALSHA");
            if is_withheld {
                connection.withholds_evalsha.store(true, Relaxed);
            }
            reply = (!is_withheld && error_code(&by_hash) != Some("NOSCRIPT")).then_some(by_hash);
        }
        let reply = match reply {
            Some(reply) => reply,
            None => {
                let reply = Box::pin(self.write(&command("EVAL", &ADVANCE))).await?;
                connection.has_script.store(true, Relaxed);
                reply
            }
        };
        if let (Some("REFUSED"), Value::ServerError(error)) = (error_code(&reply), &reply) {
            return Err(self.refusal(permit, error.details().unwrap_or_default()));
        }

        let numbers: Vec<Integer> = self.decode_script(reply, "advance").await?;
        let (kind, last, step, granted) = match numbers[..] {
            [Integer(last), Integer(count)] => (Kind::Plain, last, count, count),
            [Integer(last), Integer(step), Integer(count)] => (Kind::Hybrid, last, step, count),
            _ => return Err(Failure::bad_reply("sent a malformed reply")),
        };
        match (last.checked_add(step), u32::try_from(granted)) {
            (Some(last), Ok(granted)) if granted <= count && step >= granted.into() => {
                Ok(Advanced { kind, last, count: granted })
            }
            _ => Err(Failure::bad_reply("sent a malformed reply")),
        }
    }

    /// Raises the counter to `value`. A missing key first starts at `start`, or as a hybrid counter.
    pub(super) async fn run_change(&self, value: i64, start: Option<i64>) -> Result<(), Failure> {
        let start = start.map_or_else(|| "hybrid".to_owned(), |start| start.to_string());
        let mut command = Cmd::new();
        command.arg("EVAL").arg(&*CHANGE).arg(1).arg(&*self.at.name).arg(value).arg(start);
        self.decode_script(self.write(&command).await?, "create or raise").await
    }

    /// Not even `assume_safe` allows a plain counter under Sentinel or Cluster.
    pub(super) fn allows_plain(&self, permit: &Permit) -> bool {
        !self.config().topology.is_discovered() && permit.allows(Kind::Plain)
    }

    /// Returns whether a missing key becomes a hybrid counter.
    pub(super) fn starts_hybrid(&self, allows_plain: bool) -> bool {
        self.at.narrow_type.is_none() && self.at.hybrid.unwrap_or(!allows_plain)
    }

    /// Explains the word or the lead with which `advance.lua` refused.
    fn refusal(&self, permit: &Permit, reason: &str) -> Failure {
        let refusal = match reason.parse() {
            Ok(lead) => permit.require(Kind::Hybrid).and_then(|()| permit.require_hybrid(lead)),
            Err(_) if self.config().topology.is_discovered() => Err(plain_with_failover()),
            Err(_) => permit.require(Kind::Plain),
        };
        refusal.err().unwrap_or_else(|| {
            let what = format!(
                "the key {:?} does not exist; if the counter ever existed, call `create_above` with \
                 a value above every value in use, or values will repeat; `create` makes a new \
                 counter at zero",
                self.at.name,
            );
            Failure::counter(ErrorKind::NoCounter, what)
        })
    }

    async fn decode_script<R: FromRedisValue>(
        &self,
        reply: Value,
        verb: &str,
    ) -> Result<R, Failure> {
        let result = self.decode(reply, || format!("cannot {verb} {:?}", self.at.name)).await;
        result.map_err(|failure| match failure.fault {
            Fault::Counter(ErrorKind::Denied) => failure
                .followed_by("a script needs the permissions EVAL, GET, SET, INCRBY and TIME"),
            _ => failure,
        })
    }
}

fn error_code(reply: &Value) -> Option<&str> {
    match reply {
        Value::ServerError(error) => Some(error.code()),
        _ => None,
    }
}
