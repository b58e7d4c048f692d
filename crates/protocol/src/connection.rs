use std::sync::Arc;
use std::sync::mpsc::Receiver;

use serde::{Deserialize, Serialize};

use crate::{Event, Reply, Request};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The answer to the oldest unanswered request, or why it failed.
    Reply(Result<Reply, String>),
    Event(Event),
}

/// The sending half of a connection. Neither call blocks.
pub trait Requests: Send + Sync {
    fn send(&self, request: Request);

    /// Stops the program if it runs, and abandons a request that is stuck. It has no reply.
    /// A later `Launch` or `Resume` cancels one that has not been seen to.
    fn interrupt(&self);
}

/// A front end's line to an engine. `messages` closes when the engine has ended.
pub struct Connection {
    pub requests: Arc<dyn Requests>,
    pub messages: Receiver<Message>,
}
