//! The work of all streams, in the order in which it was given.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::{Copy, Fill};
use crate::error::{Error, Result};
use crate::machine::{Config, Launch};
use crate::{Origin, Thread};

#[derive(Clone)]
pub enum Work {
    Nothing,
    Kernel(Arc<Config>),
    Copy(Copy, Origin),
    Fill(Fill, Origin),
    /// With `wants_status`, it is given its stream and the error before `data`.
    Callback {
        function: u64,
        data: u64,
        stream: u64,
        wants_status: bool,
    },
    Record(u64),
    /// For the event as it was last recorded when this is queued.
    Await(u64),
    Free(u64, Origin),
    Unregister(u64),
    /// A texture or surface object.
    Forget(u64),
    Unload(usize, Origin),
    Reset(Origin),
    /// A graph within a graph. It is taken apart when it is queued.
    Sequence(Arc<[Work]>),
}

/// What a piece of work must wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stream {
    /// It and all other work wait for each other.
    All,
    Legacy,
    Own {
        id: u64,
        follows_legacy: bool,
    },
}

impl Stream {
    pub fn is_ordered_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Own { follows_legacy, .. }, Self::Legacy)
            | (Self::Legacy, Self::Own { follows_legacy, .. }) => follows_legacy,
            (Self::Own { id, .. }, Self::Own { id: other, .. }) => id == other,
            _ => true,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

impl Ticket {
    pub const DONE: Self = Self(0);
}

pub enum State {
    Queued,
    Running(Box<Launch>),
    /// A callback, since this time.
    Calling(Instant),
}

pub struct Item {
    pub ticket: Ticket,
    pub work: Work,
    pub thread: Thread,
    pub state: State,
    stream: Stream,
    after: Option<Ticket>,
}

impl Item {
    pub fn launch(&self) -> Option<&Launch> {
        if let State::Running(launch) = &self.state { Some(launch) } else { None }
    }

    pub fn launch_mut(&mut self) -> Option<&mut Launch> {
        if let State::Running(launch) = &mut self.state { Some(launch) } else { None }
    }
}

#[derive(Default)]
pub struct Queue {
    pub items: VecDeque<Item>,
    issued: u64,
    failures: HashMap<Ticket, Error>,
}

impl Queue {
    pub fn push(
        &mut self,
        work: Work,
        stream: Stream,
        after: Option<Ticket>,
        thread: Thread,
    ) -> Ticket {
        self.issued += 1;
        self.items.push_back(Item {
            ticket: Ticket(self.issued),
            work,
            thread,
            state: State::Queued,
            stream,
            after,
        });
        Ticket(self.issued)
    }

    /// `None` once it is done.
    pub fn position(&self, ticket: Ticket) -> Option<usize> {
        self.items.binary_search_by_key(&ticket, |item| item.ticket).ok()
    }

    pub fn is_ready(&self, index: usize) -> bool {
        let own = &self.items[index];
        // Waiting for the whole device holds up no work that comes later.
        let holds_up = |earlier: &Item| {
            earlier.stream.is_ordered_with(own.stream)
                && !matches!((&earlier.work, earlier.stream), (Work::Nothing, Stream::All))
        };
        own.after.is_none_or(|ticket| self.position(ticket).is_none())
            && !self.items.range(..index).rev().any(holds_up)
    }

    pub fn is_idle(&self, stream: Stream) -> bool {
        !self
            .items
            .iter()
            .any(|item| item.stream != Stream::All && item.stream.is_ordered_with(stream))
    }

    pub fn finish(&mut self, index: usize, outcome: Result) {
        let ticket = self.items.remove(index).map(|item| item.ticket);
        self.failures.extend(ticket.zip(outcome.err()));
    }

    /// Of work that is done.
    pub fn take_outcome(&mut self, ticket: Ticket) -> Result {
        self.failures.remove(&ticket).map_or(Ok(()), Err)
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.items.iter().filter_map(Item::launch)
    }

    pub fn launches_mut(&mut self) -> impl Iterator<Item = &mut Launch> {
        self.items.iter_mut().filter_map(Item::launch_mut)
    }

    /// The oldest callback that is due.
    pub fn due_callback(&self) -> Option<&Item> {
        self.items.iter().find(|item| matches!(item.state, State::Calling(_)))
    }
}
