//! A *page* is an array of cells. The worker writes each call's answer into a cell, and the call's
//! future reads it without a lock.

use std::collections::VecDeque;

use super::Channel;
use crate::telemetry::{CallerSpan, CallerSpans};
use crate::util::sync::{Arc, AtomicU32, AtomicU64, Ordering};
use crate::value::{Count, Grant};

/// The number of calls that share one allocation. It is smaller under loom, so that the models
/// reuse pages.
const CELLS: usize = if cfg!(coalesce_loom) { 2 } else { 32 };
const ALL_CELLS: u32 = u32::MAX >> (32 - CELLS);
/// The most pages that a lane keeps for reuse. Any other page is freed with its last future.
const KEPT_PAGES: usize = 64;
/// How many of the oldest pages to try before allocating. A long-lived future may still hold the
/// oldest page.
const TRIED_PAGES: usize = 4;

const HAS_CALLER_SPAN: u64 = 1 << 31;

const WAITING: u64 = 0;
const FAILED: u64 = u64::MAX;

struct Page {
    /// Futures reach the channel through their page, so that no reference count is shared by all
    /// threads. [`PagePool::clear`] breaks the cycle.
    channel: std::sync::Arc<Channel>,
    /// One bit for each cell whose call was cancelled before its answer.
    vacated: AtomicU32,
    caller_spans: CallerSpans,
    cells: [Contents; CELLS],
}

#[derive(Default)]
struct Contents {
    first: AtomicU64,
    /// `WAITING`, `FAILED`, or the count of the grant. Storing it also publishes `first`.
    state: AtomicU64,
}

/// A reference to the cell for one answer. The queue holds one clone, and the future holds another.
#[derive(Clone)]
pub(crate) struct AnswerCell {
    page: Arc<Page>,
    /// Packs the cell's index, `HAS_CALLER_SPAN` and, in the upper half, the call's count. One word
    /// stays in a register, whereas writing small fields and then copying them stalls the
    /// processor.
    word: u64,
}

pub(super) enum Reading {
    Waiting,
    Granted(Grant),
    Failed,
}

impl AnswerCell {
    #[inline]
    pub(super) fn channel(&self) -> &Channel {
        &self.page.channel
    }

    /// Writes the answer. `None` means that the call failed.
    #[inline]
    pub(super) fn write(&self, grant: Option<Grant>) {
        let contents = self.contents();
        contents.first.store(grant.map_or(0, |grant| grant.first), Ordering::Relaxed);
        contents.state.store(grant.map_or(FAILED, |grant| grant.count.into()), Ordering::Release);
    }

    #[inline]
    pub(super) fn read(&self) -> Reading {
        let contents = self.contents();
        match u32::try_from(contents.state.load(Ordering::Acquire)).map(Count::new) {
            Ok(None) => Reading::Waiting,
            Ok(Some(count)) => {
                Reading::Granted(Grant { first: contents.first.load(Ordering::Relaxed), count })
            }
            Err(_) => Reading::Failed,
        }
    }

    /// Makes this cell available to a later call. The cell must be unwritten, and no longer in the
    /// queue.
    pub(super) fn vacate(&self) {
        self.page.vacated.fetch_or(1 << self.index(), Ordering::Release);
    }

    pub(crate) fn take_caller_span(&self) -> Option<CallerSpan> {
        (self.word & HAS_CALLER_SPAN != 0)
            .then(|| self.page.caller_spans.take(self.index()))
            .flatten()
    }

    #[inline]
    pub(super) fn wants(&self) -> Count {
        Count::new((self.word >> 32) as u32).unwrap_or(Count::ONE)
    }

    #[inline]
    fn index(&self) -> usize {
        self.word as usize % CELLS
    }

    #[inline]
    fn contents(&self) -> &Contents {
        &self.page.cells[self.index()]
    }
}

/// The pages of one lane, oldest first.
#[derive(Default)]
pub(super) struct PagePool {
    pages: VecDeque<Arc<Page>>,
    /// One bit for each free cell of the newest page.
    free: u32,
}

impl PagePool {
    #[inline]
    pub(super) fn next_cell(
        &mut self,
        channel: &std::sync::Arc<Channel>,
        wants: Count,
        caller_span: Option<CallerSpan>,
    ) -> AnswerCell {
        loop {
            if let Some(page) = self.pages.back().filter(|_| self.free != 0) {
                let index = self.free.trailing_zeros();
                self.free &= self.free - 1;
                let caller_span = caller_span
                    .map(|caller_span| page.caller_spans.set(index as usize, CELLS, caller_span));
                let word = u64::from(index)
                    | caller_span.map_or(0, |()| HAS_CALLER_SPAN)
                    | (u64::from(wants) << 32);
                return AnswerCell { page: page.clone(), word };
            }
            self.next_page(channel);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    #[cold]
    fn next_page(&mut self, channel: &std::sync::Arc<Channel>) {
        let mut oldest = self.pages.iter_mut().take(TRIED_PAGES).map(reclaim).enumerate();
        let found = oldest.find(|&(_, free)| free != 0);
        let reused = found.and_then(|(index, free)| Some((self.pages.remove(index)?, free)));
        let (page, free) = reused.unwrap_or_else(|| (Page::new(channel.clone()), ALL_CELLS));
        if self.pages.len() == KEPT_PAGES {
            self.pages.pop_front();
        }
        self.pages.push_back(page);
        self.free = free;
    }
}

impl Page {
    fn new(channel: std::sync::Arc<Channel>) -> Arc<Self> {
        let cells = std::array::from_fn(|_| Contents::default());
        Arc::new(Self {
            channel,
            vacated: AtomicU32::new(0),
            caller_spans: CallerSpans::default(),
            cells,
        })
    }
}

/// Returns one bit for each cell that can be reused. A written cell is reused only when nothing
/// else holds its page, because its future may not have read it yet.
fn reclaim(page: &mut Arc<Page>) -> u32 {
    let is_unused = Arc::get_mut(page).is_some();
    let vacated = page.vacated.swap(0, Ordering::Acquire);
    if !is_unused {
        return vacated;
    }
    page.cells.iter().for_each(|contents| contents.state.store(WAITING, Ordering::Relaxed));
    ALL_CELLS
}
