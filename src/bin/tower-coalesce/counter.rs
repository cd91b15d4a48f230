//! The subcommands for operators. Each returns the text of its result.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tower_coalesce::Timestamp;
use tower_coalesce::store::{Any, Error, ErrorKind};

use crate::args::Counter;

/// A counter at this value or above is hybrid.
pub const FIRST_HYBRID: i64 = 1 << 58;
/// A value whose time is before September 2001 does not come from a clock.
const EARLIEST_HYBRID: Duration = Duration::from_secs(1_000_000_000);

pub async fn get(counter: &Counter, as_time: bool) -> Result<String> {
    let value = counter.store()?.current().await?;
    if !as_time {
        return Ok(value.to_string());
    }
    let time = u64::try_from(value).ok().map(|value| Timestamp::new(value).hybrid_time());
    let time = time.filter(|&time| time >= UNIX_EPOCH + EARLIEST_HYBRID).with_context(|| {
        format!("{:?} is at {value}, which is not a hybrid value and has no time", counter.name)
    })?;
    Ok(humantime::format_rfc3339_millis(time).to_string())
}

pub async fn check(counter: &Counter, above: Option<i64>) -> Result<String> {
    let (store, name) = (counter.store()?, &counter.name);
    let full = || anyhow!("{name:?} is at its maximum of {}, so requests fail", i64::MAX);
    if let Err(error) = store.check().await {
        // PostgreSQL's check reports a full counter only as an overflow.
        let is_full = error.kind() == ErrorKind::BadCounter
            && store.current().await.is_ok_and(|value| value == i64::MAX);
        return Err(if is_full { full() } else { error.into() });
    }
    // Only on Redis does a counter that is missing or unreadable pass the check.
    let state = match store.current().await {
        Ok(i64::MAX) => return Err(full()),
        Ok(value) => describe(value, counter),
        Err(error) if error.kind() == ErrorKind::NoCounter => {
            "its key does not exist, and will start as a hybrid counter; if it should exist, check \
             the name and the URL"
                .to_owned()
        }
        Err(error) if error.kind() == ErrorKind::Denied => "this user may not read it".to_owned(),
        Err(error) => return Err(error.into()),
    };
    if let Some(value) = above {
        let failed = || format!("{name:?} failed the check ({state})");
        store.check_above(value).await.with_context(failed)?;
    }
    Ok(format!("{name:?} passed the check; {state}"))
}

pub async fn create(counter: &Counter) -> Result<String> {
    let (store, name) = (counter.store()?, &counter.name);
    if let Some(value) = current(&store).await? {
        return Ok(format!("{name:?} already exists; {}", describe(value, counter)));
    }
    // The stored value decides a counter's kind, so a counter at zero would be plain.
    if counter.options.is_hybrid(&counter.url) {
        store.create_above(FIRST_HYBRID).await?;
    } else {
        store.create().await?;
    }
    let value = store.current().await.context("it was created, but cannot be read")?;
    Ok(format!("{name:?} was created; {}", describe(value, counter)))
}

pub async fn raise(counter: &Counter, value: i64, may_create: bool) -> Result<String> {
    let (store, name) = (counter.store()?, &counter.name);
    ensure!(value < i64::MAX, "{value} is a counter's maximum, so no value would be left");
    let before = match store.current().await {
        Ok(before) => {
            store.raise_to(value).await?;
            format!("was at {before}")
        }
        Err(error) if error.kind() != ErrorKind::NoCounter => return Err(error.into()),
        Err(_) if may_create => {
            store.create_above(value).await?;
            "did not exist".to_owned()
        }
        Err(_) => bail!(
            "nothing was raised, because {name:?} does not exist; check the name and the URL, or \
             add --new if the counter is new or was lost"
        ),
    };
    let after = store.current().await.context("it was raised, but cannot be read")?;
    Ok(format!("{name:?} {before}, and is now at {after}"))
}

fn describe(value: i64, counter: &Counter) -> String {
    if value >= FIRST_HYBRID {
        format!("it is a hybrid counter at {value}")
    } else if counter.options.is_hybrid(&counter.url) {
        format!(
            "it is a plain counter at {value}, until a client with `?hybrid=true` takes a value"
        )
    } else {
        format!("it is a plain counter at {value}")
    }
}

/// Returns `None` if the counter does not exist.
pub async fn current(store: &Any<i64>) -> Result<Option<i64>, Error> {
    match store.current().await {
        Err(error) if error.kind() == ErrorKind::NoCounter => Ok(None),
        value => value.map(Some),
    }
}
