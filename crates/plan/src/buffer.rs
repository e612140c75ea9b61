//! How buffers are named, and how a back end finds them by their names.

use std::any::Any;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// A buffer of a [`Plan`](crate::Plan), or of a [`Lease`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(pub(crate) usize);

impl BufferId {
    /// Its place among the plan's buffers.
    pub fn index(self) -> usize {
        self.0
    }

    /// The place that lies so many bytes from its start, a multiple of 4.
    pub fn at(self, offset: u64) -> Place {
        Place { buffer: self, offset }
    }
}

/// A place in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The buffer.
    pub buffer: BufferId,
    /// The bytes before the place.
    pub offset: u64,
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds parameters of the model.
    Weights,
    /// It holds what each sequence keeps, such as keys or values.
    Cache,
    /// It holds activations or small state.
    Scratch,
}

/// A buffer that will be allocated.
#[derive(Clone, Debug)]
pub struct PlannedBuffer {
    /// Its name in errors and debuggers.
    pub label: String,
    /// What it is for.
    pub role: Role,
    /// Its size, a multiple of 16.
    pub bytes: u64,
}

impl PlannedBuffer {
    /// A buffer of at least so many bytes.
    pub fn new(label: &str, role: Role, bytes: u64) -> Self {
        Self { label: label.to_owned(), role, bytes: bytes.max(1).next_multiple_of(16) }
    }
}

/// A buffer outside the plan, whose size a request decides. It is freed when its last clone is dropped.
#[derive(Clone)]
pub struct Lease {
    /// Its name in commands. No operation can use it.
    pub id: BufferId,
    /// The size that was asked for.
    pub bytes: u64,
    _buffer: Rc<dyn Any>,
}

/// A back end's buffers, by their ids.
pub struct Buffers<T> {
    planned: Vec<Rc<T>>,
    leased: RefCell<Vec<Weak<T>>>,
}

impl<T: 'static> Buffers<T> {
    /// Takes the buffers of a plan, in their order.
    pub fn new(planned: impl IntoIterator<Item = T>) -> Self {
        Self { planned: planned.into_iter().map(Rc::new).collect(), leased: RefCell::default() }
    }

    /// The buffer with this id. It panics if that is the id of a lease that was dropped.
    pub fn get(&self, id: BufferId) -> Rc<T> {
        match id.0.checked_sub(self.planned.len()) {
            None => Rc::clone(&self.planned[id.0]),
            Some(index) => self.leased.borrow()[index].upgrade().expect("a lease is kept while it is used"),
        }
    }

    /// Gives a further buffer an id, for as long as the lease lives.
    pub fn lease(&self, buffer: T, bytes: u64) -> Lease {
        let buffer = Rc::new(buffer);
        let mut leased = self.leased.borrow_mut();
        let index = leased.iter().position(|old| old.strong_count() == 0).unwrap_or(leased.len());
        if index == leased.len() {
            leased.push(Weak::new());
        }
        leased[index] = Rc::downgrade(&buffer);
        Lease { id: BufferId(self.planned.len() + index), bytes, _buffer: buffer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_keeps_its_buffer_and_its_id_until_its_last_clone_is_dropped() {
        let buffers = Buffers::new(["planned"]);
        let first = buffers.lease("first", 4);
        let (id, clone) = (first.id, first.clone());
        drop(first);
        let second = buffers.lease("second", 4);
        assert_eq!([BufferId(0), id, second.id].map(|id| *buffers.get(id)), ["planned", "first", "second"]);
        drop(clone);
        assert_eq!(buffers.lease("third", 4).id, id);
    }
}
