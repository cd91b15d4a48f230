//! Runs the cells of a table concurrently, because many of them wait for a verdict to expire.

use std::sync::Mutex;
use std::{env, thread};

use futures::FutureExt;
use futures::future::LocalBoxFuture;

/// With more, the servers would start too slowly on a small machine.
const CONCURRENT_CELLS: usize = 10;

type Cell = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

#[derive(Default)]
pub struct Table(Vec<(String, Cell)>);

impl Table {
    pub fn add<F>(&mut self, name: impl Into<String>, cell: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        self.0.push((name.into(), Box::new(|| cell().boxed_local())));
    }

    /// Starts the cells in the order in which they were added. Lists all that failed.
    pub fn run(self) {
        let (filter, total) = (env::var("CELLS").unwrap_or_default(), self.0.len());
        let cells: Vec<_> = self.0.into_iter().filter(|(name, _)| name.contains(&filter)).collect();
        assert!(!cells.is_empty(), "CELLS matches no cell of this table");
        println!("running {} of {total} cells", cells.len());

        let (cells, failed) = (Mutex::new(cells.into_iter()), Mutex::new(Vec::new()));
        let next = || cells.lock().unwrap().next();
        let work = || {
            while let Some((name, cell)) = next() {
                // A panic's message has the name of its thread.
                let thread = thread::Builder::new().name(name.clone()).spawn(|| run_cell(cell));
                if thread.unwrap().join().is_err() {
                    failed.lock().unwrap().push(name);
                }
            }
        };
        thread::scope(|scope| (0..CONCURRENT_CELLS).for_each(|_| _ = scope.spawn(work)));
        let failed = failed.into_inner().unwrap();
        assert!(failed.is_empty(), "{} cells failed: {failed:#?}", failed.len());
    }
}

fn run_cell(cell: Cell) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(cell());
}

/// Builds a table with a cell for each call of an async function.
macro_rules! table {
    ($($cell:expr),* $(,)?) => {{
        let mut table = $crate::table::Table::default();
        $(table.add(stringify!($cell), || async { $cell.await });)*
        table
    }};
}

pub(crate) use table;
