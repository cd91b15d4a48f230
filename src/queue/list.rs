//! A doubly linked list on a slab. An entry can leave the order and keep its storage.

use std::ops::{Index, IndexMut};

use super::slab::{Key, Slab};

pub(super) struct List<T> {
    nodes: Slab<Node<T>>,
    first: Option<Key>,
    last: Option<Key>,
}

struct Node<T> {
    value: T,
    previous: Option<Key>,
    next: Option<Key>,
}

impl<T> List<T> {
    pub(super) fn new() -> Self {
        Self { nodes: Slab::new(), first: None, last: None }
    }

    /// Entries that were not removed, whether linked or not.
    pub(super) fn stored(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn first(&self) -> Option<Key> {
        self.first
    }

    pub(super) fn after(&self, key: Key) -> Option<Key> {
        self.nodes[key].next
    }

    #[inline]
    pub(super) fn push_back(&mut self, value: T) -> Key {
        let key = self.nodes.insert(Node { value, previous: self.last, next: None });
        match self.last.replace(key) {
            Some(last) => self.nodes[last].next = Some(key),
            None => self.first = Some(key),
        }
        key
    }

    /// Puts an unlinked entry back, ahead of all others.
    pub(super) fn link_front(&mut self, key: Key) {
        self.nodes[key].next = self.first;
        match self.first.replace(key) {
            Some(first) => self.nodes[first].previous = Some(key),
            None => self.last = Some(key),
        }
    }

    /// Takes a linked entry out of the order, and returns the one that followed it.
    #[inline]
    pub(super) fn unlink(&mut self, key: Key) -> Option<Key> {
        let node = &mut self.nodes[key];
        let (previous, next) = (node.previous.take(), node.next.take());
        match previous {
            Some(previous) => self.nodes[previous].next = next,
            None => self.first = next,
        }
        match next {
            Some(next) => self.nodes[next].previous = previous,
            None => self.last = previous,
        }
        next
    }

    pub(super) fn is_linked(&self, key: Key) -> bool {
        self.first == Some(key) || self.nodes[key].previous.is_some()
    }

    /// Frees an unlinked entry.
    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> T {
        self.nodes.remove(key).value
    }
}

impl<T> Index<Key> for List<T> {
    type Output = T;

    fn index(&self, key: Key) -> &T {
        &self.nodes[key].value
    }
}

impl<T> IndexMut<Key> for List<T> {
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.nodes[key].value
    }
}
