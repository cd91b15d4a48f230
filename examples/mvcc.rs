//! A bank with snapshot isolation, which uses a `Tracker` to drop the versions that nobody can read.
//!
//! ```text
//! cargo run --example mvcc
//! ```
//!
//! Tellers move money between accounts. Auditors add up all accounts at a snapshot, and must always
//! find the same total. A collector drops old versions while they work.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::RwLock;
use tokio::task::{JoinSet, yield_now};
use tower::Layer;
use tower_coalesce::store::Memory;
use tower_coalesce::{Coalesce, CoalesceLayer, Held, Timestamp, Tracker};

const ACCOUNTS: usize = 10;
const OPENING_BALANCE: i64 = 100;
const TELLERS: usize = 4;
const AUDITORS: usize = 4;
/// How many transfers each teller makes, and how many audits each auditor.
const ROUNDS: usize = 250;

/// An account's balance after each commit.
type Versions = BTreeMap<Timestamp, i64>;

struct Bank {
    clock: Coalesce,
    snapshots: Tracker,
    accounts: RwLock<Vec<Versions>>,
}

impl Bank {
    async fn open() -> Result<Self> {
        let clock = CoalesceLayer::new().layer(Memory::new());
        let account = Versions::from([(clock.fresh().await?, OPENING_BALANCE)]);
        let accounts = RwLock::new(vec![account; ACCOUNTS]);
        Ok(Self { snapshots: Tracker::new(clock.clone()), clock, accounts })
    }

    /// Reads the last version before the snapshot. Borrowing the guard keeps that version alive.
    async fn balance(&self, account: usize, snapshot: &Held) -> Result<i64> {
        let accounts = self.accounts.read().await;
        let version = accounts[account].range(..snapshot.value()).next_back();
        Ok(*version.context("a version that is in use was dropped")?.1)
    }

    /// Returns `false` if another transfer changed either account first.
    async fn try_transfer(&self, from: usize, to: usize, amount: i64) -> Result<bool> {
        let snapshot = self.snapshots.hold().await?;
        let writes = [
            (from, self.balance(from, &snapshot).await? - amount),
            (to, self.balance(to, &snapshot).await? + amount),
        ];

        let mut accounts = self.accounts.write().await;
        let has_changed = |account: usize| accounts[account].range(snapshot.value()..).count() > 0;
        if has_changed(from) || has_changed(to) {
            return Ok(false);
        }
        // Taken under the lock, so a reader with a later snapshot waits for these writes.
        let commit = self.clock.fresh().await?;
        for (account, balance) in writes {
            accounts[account].insert(commit, balance);
        }
        Ok(true)
    }

    async fn audit(&self) -> Result<()> {
        let (snapshot, mut total) = (self.snapshots.hold().await?, 0);
        for account in 0..ACCOUNTS {
            total += self.balance(account, &snapshot).await?;
            yield_now().await; // Transfers and collections happen in the middle of an audit.
        }
        ensure!(total == ACCOUNTS as i64 * OPENING_BALANCE, "the total is {total}");
        Ok(())
    }

    /// Drops the versions that no snapshot can read, and returns how many remain.
    async fn collect(&self) -> Result<usize> {
        let horizon = self.snapshots.horizon().await?;
        let mut accounts = self.accounts.write().await;
        for versions in accounts.iter_mut() {
            // A snapshot at the horizon reads the last version below it, so that one stays.
            if let Some((&oldest_needed, _)) = versions.range(..horizon).next_back() {
                *versions = versions.split_off(&oldest_needed);
            }
        }
        Ok(accounts.iter().map(Versions::len).sum())
    }
}

async fn teller(bank: Arc<Bank>, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..ROUNDS {
        let from = random.usize(..ACCOUNTS);
        let (to, amount) = ((from + random.usize(1..ACCOUNTS)) % ACCOUNTS, random.i64(1..=20));
        while !bank.try_transfer(from, to, amount).await? {}
    }
    Ok(())
}

async fn auditor(bank: Arc<Bank>) -> Result<()> {
    for _ in 0..ROUNDS {
        bank.audit().await?;
    }
    Ok(())
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let (bank, mut staff) = (Arc::new(Bank::open().await?), JoinSet::new());
    for seed in 0..TELLERS {
        staff.spawn(teller(bank.clone(), seed as u64));
    }
    for _ in 0..AUDITORS {
        staff.spawn(auditor(bank.clone()));
    }

    let mut most_kept = 0;
    while !staff.is_empty() {
        most_kept = most_kept.max(bank.collect().await?);
        while let Some(ended) = staff.try_join_next() {
            ended??;
        }
        yield_now().await;
    }

    let kept = bank.collect().await?;
    ensure!(kept == ACCOUNTS, "{kept} versions remain, though no snapshot does");
    bank.audit().await?;
    println!("{} transfers, and {} correct audits", TELLERS * ROUNDS, AUDITORS * ROUNDS);
    let written = ACCOUNTS + 2 * TELLERS * ROUNDS;
    println!("{written} versions were written; no collection left more than {most_kept}");
    Ok(())
}
