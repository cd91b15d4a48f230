//! A doubly linked list on a slab. An entry can leave the order and keep its storage.

use std::ops::{Index, IndexMut};

use super::slab::{Key, Slab};

// The order of fields is explained at `Shared`.
#[repr(C)]
pub(super) struct List<T> {
    first: Option<Key>,
    last: Option<Key>,
    nodes: Slab<Node<T>>,
}

#[derive(Default)]
struct Node<T> {
    value: T,
    previous: Option<Key>,
    next: Option<Key>,
}

impl<T: Default> List<T> {
    pub(super) fn new() -> Self {
        Self { first: None, last: None, nodes: Slab::new() }
    }

    /// Entries that were not released, whether linked or not.
    pub(super) fn stored(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn first(&self) -> Option<Key> {
        self.first
    }

    pub(super) fn after(&self, key: Key) -> Option<Key> {
        self.nodes[key].next
    }

    /// Appends an entry, which `fill` finds as its last user left it.
    #[inline]
    pub(super) fn push_back(&mut self, fill: impl FnOnce(&mut T)) -> Key {
        let (key, node) = self.nodes.take();
        fill(&mut node.value);
        node.previous = self.last;
        self.set_next(self.last, Some(key));
        self.last = Some(key);
        key
    }

    /// Puts an unlinked entry back, after `previous` or else at the front.
    pub(super) fn link_after(&mut self, previous: Option<Key>, key: Key) {
        let next = previous.map_or(self.first, |previous| self.after(previous));
        let node = &mut self.nodes[key];
        (node.previous, node.next) = (previous, next);
        self.set_next(previous, Some(key));
        self.set_previous(next, Some(key));
    }

    /// Takes a linked entry out of the order, and returns the one that followed it.
    #[inline]
    pub(super) fn unlink(&mut self, key: Key) -> Option<Key> {
        let node = &mut self.nodes[key];
        let (previous, next) = (node.previous.take(), node.next.take());
        self.set_next(previous, next);
        self.set_previous(next, previous);
        next
    }

    /// Unlinks entries from the front for as long as `visit` returns true.
    #[inline]
    pub(super) fn unlink_while(&mut self, mut visit: impl FnMut(&mut T) -> bool) {
        let mut first = self.first;
        while let Some(key) = first {
            let node = &mut self.nodes[key];
            if !visit(&mut node.value) {
                break;
            }
            node.previous = None;
            first = node.next.take();
        }
        self.first = first;
        self.set_previous(first, None);
    }

    pub(super) fn is_linked(&self, key: Key) -> bool {
        self.first == Some(key) || self.nodes[key].previous.is_some()
    }

    /// Frees an entry that is unlinked and owns nothing any more.
    #[inline]
    pub(super) fn release(&mut self, key: Key) {
        self.nodes.release(key);
    }

    #[inline]
    fn set_next(&mut self, of: Option<Key>, next: Option<Key>) {
        match of {
            Some(key) => self.nodes[key].next = next,
            None => self.first = next,
        }
    }

    #[inline]
    fn set_previous(&mut self, of: Option<Key>, previous: Option<Key>) {
        match of {
            Some(key) => self.nodes[key].previous = previous,
            None => self.last = previous,
        }
    }
}

impl<T> Index<Key> for List<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        &self.nodes[key].value
    }
}

impl<T> IndexMut<Key> for List<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.nodes[key].value
    }
}
