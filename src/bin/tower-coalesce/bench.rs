//! The subcommand `bench`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tower::ServiceExt;
use tower_coalesce::Count;
use tower_coalesce::store::{Any, Sqlite};

use crate::args::Bench;
use crate::load::{self, Plan};
use crate::{counter, output, store};

pub async fn run(args: Bench) -> Result<String> {
    // Handle Ctrl-C, so that the temporary directory is removed.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        result = open_and_compare(&args) => result,
    }
}

async fn open_and_compare(args: &Bench) -> Result<String> {
    let (name, callers) = (args.name.as_deref().unwrap_or("bench"), args.callers);
    if let Some(url) = &args.url {
        let store = store::open(url, name, &args.options)?;
        // Report a wrong URL quickly. The default retries are long enough to outlast a failover.
        let once = store.clone().retry_for(Duration::ZERO);
        if args.options.is_hybrid(url) {
            let value = counter::current(&once.clone().values()).await?;
            ensure!(
                value.is_none_or(|value| value >= counter::FIRST_HYBRID),
                "{name:?} is a plain counter, and this run would make it hybrid permanently; leave \
                 out --hybrid and hybrid=true, or make another counter with `create NAME --hybrid`",
            );
        }
        once.oneshot(Count::ONE).await?;
        output::note(format!("{callers} callers; this uses up values of the counter {name:?}"))?;
        return compare(store, args, store::is_sqlite(url)).await;
    }
    ensure!(args.options.table.is_none(), "--table needs a PostgreSQL URL");
    let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
    let path = directory.path().join("bench.db");
    let store = Sqlite::new(&path, name)?;
    let store = if args.options.hybrid { store.hybrid(true) } else { store };
    store.create().await?;
    output::note(format!("{callers} callers on the temporary SQLite file {}", path.display()))?;
    compare(store.into(), args, true).await
}

/// SQLite would commit concurrent direct calls together, so there they take turns.
async fn compare(store: Any, args: &Bench, is_sqlite: bool) -> Result<String> {
    let plan = Plan {
        callers: args.callers,
        length: args.seconds,
        in_flight: args.in_flight,
        direct_takes_turns: is_sqlite,
    };
    let direct = if is_sqlite {
        "one commit for each call"
    } else {
        "one request for each call; the store may commit several together"
    };
    Ok(format!("\"direct\" is {direct}\n{}", load::compare(store, plan).await?))
}
