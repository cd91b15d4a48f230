//! One SQLite file, which each store opens for itself.

use std::any::Any;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::{TempDir, tempdir};
use tokio::task::spawn_blocking;
use tower_coalesce::store::{self, Sqlite};

use super::counters::Counters;
use super::{SetUp, until_served};
use crate::clients::{Password, name};
use crate::common::{Process, until};
use crate::resources::Endpoints;
use crate::scenario::Scenario;

pub struct File {
    path: PathBuf,
    is_hybrid: bool,
    counters: Counters,
    _folder: TempDir,
}

impl File {
    /// Returns the connection too, which may hold a transaction.
    async fn sql(&self, sql: String) -> Option<Connection> {
        let connection = Connection::open(&self.path).unwrap();
        spawn_blocking(move || connection.execute_batch(&sql).ok().map(|()| connection))
            .await
            .unwrap()
    }

    /// Tries until the busy stores leave the file alone for a moment.
    async fn commit(&self, sql: &str) {
        until("the statement runs", async || self.sql(sql.to_owned()).await.is_some()).await;
    }
}

impl SetUp for File {
    async fn start(scenario: &Scenario) -> Self {
        let folder = tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("counters.db");
        let counters = Counters::new(scenario);
        let file = Self { path, is_hybrid: scenario.is_hybrid, counters, _folder: folder };
        file.store(Password::default()).create().await.unwrap();
        file.commit(&format!("DELETE FROM counters; {}", file.counters.insert())).await;
        file
    }

    fn url(&self) -> String {
        format!("sqlite:{}", self.path.display())
    }

    fn store(&self, _: Password) -> store::Any {
        Sqlite::new(&self.path, &name(0)).unwrap().hybrid(self.is_hybrid).into()
    }

    /// SQLite keeps the descriptors of closed connections while the process holds a lock on the
    /// file, so this allows for those that the faults open.
    fn connections_per_store(&self) -> usize {
        8
    }

    fn endpoints(&self) -> Endpoints {
        Endpoints::File(self.path.clone())
    }

    fn process(&self, _: usize) -> Option<&Process> {
        None
    }

    async fn kill(&mut self, _: usize) {}

    async fn restart(&mut self, _: usize) {}

    async fn lock(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.sql("BEGIN EXCLUSIVE".into()).await?))
    }

    async fn lose_writes(&self, _: usize) -> Option<()> {
        self.sql(format!("UPDATE counters SET last = {}", self.counters.start())).await.map(drop)
    }

    async fn remove_counters(&self) -> Option<()> {
        self.sql("DELETE FROM counters".into()).await.map(drop)
    }

    async fn replace_counters(&mut self) {
        self.counters.skip_used_values();
        self.commit(&self.counters.insert()).await;
    }

    async fn settle(&mut self) {
        until_served(|| self.store(Password::default())).await;
    }
}
