//! One server of the URL, as the store sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_postgres::error::SqlState;

use super::errors::code;
use super::pool::Pool;
use super::row::Row;
use super::url::Config;
use super::{check, verify};
use crate::Count;
use crate::store::failover::Attempt;
use crate::store::failure::Failure;
use crate::store::remote::net::Address;
use crate::store::server::{Change, Listed, Reply, Server};
use crate::store::verdict::{Grant, Verdict};

pub(super) struct Database {
    pool: Pool,
    /// The name of the database at each host of the URL.
    names: Arc<[Option<String>]>,
    /// See [`Row::advance`].
    has_hybrid: AtomicBool,
}

impl Database {
    pub(super) fn new(address: Address, config: &Config, names: &Arc<[Option<String>]>) -> Self {
        Self {
            pool: Pool::new(address, config.clone()),
            names: names.clone(),
            has_hybrid: false.into(),
        }
    }

    /// Returns the database's name in the URL. A pooler can map it to another name.
    pub(super) fn name(config: &Config) -> Option<String> {
        let database = config.client.get_dbname().filter(|it| !it.is_empty());
        database.or(config.client.get_user()).map(str::to_owned)
    }
}

impl Server for Database {
    fn advance<'a>(&'a self, at: &'a Attempt, count: Count) -> Reply<'a, Grant> {
        Box::pin(async move {
            let (Self { pool, has_hybrid, .. }, permit) = (self, at.permit().await?);
            if let Some(row) = Row::verified(pool, at, &permit) {
                match row.advance(&permit, count, has_hybrid).await {
                    // The table may have moved to another schema since the server tests.
                    Err(it) if code(&it) == Some(&SqlState::UNDEFINED_TABLE) => {}
                    result => return result,
                }
            }
            Row::find(pool, at).await?.advance(&permit, count, has_hybrid).await
        })
    }

    fn current<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async { Ok(Row::find(&self.pool, at).await?.read().await?.0.into()) })
    }

    fn check<'a>(&'a self, at: &'a Attempt) -> Reply<'a, i128> {
        Box::pin(async {
            let permit = at.permit().await?;
            let row = match Row::verified(&self.pool, at, &permit) {
                Some(row) => row,
                None => Row::find(&self.pool, at).await?,
            };
            Ok(check::counter(&row, &permit).await?.into())
        })
    }

    fn change<'a>(&'a self, at: &'a Attempt, change: Change) -> Reply<'a, ()> {
        Box::pin(async move {
            let row = Row::find(&self.pool, at).await?;
            match change {
                Change::RaiseTo(value) => row.raise_to(value).await,
                Change::Create | Change::CreateAbove(_) => row.create(change.value()).await,
            }
        })
    }

    fn verify<'a>(&'a self, at: &'a Attempt) -> Reply<'a, Verdict> {
        Box::pin(verify::server(&self.pool, at))
    }

    fn compare(&self, listed: &[Listed]) -> Result<(), Failure> {
        verify::compare(listed, &self.names)
    }

    fn select(&self, name: &str) -> Result<Option<Arc<dyn Server>>, Failure> {
        if name.contains('\0') {
            let what = format!("bad counter name {name:?}: it must not contain a NUL character");
            return Err(Failure::config(what));
        }
        Ok(None)
    }
}
