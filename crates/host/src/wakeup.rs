//! The one thing that the engine's thread sleeps on.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crate::sys;

/// Woken by a [`Waker`], and whenever a traced thread changes state.
pub struct Wakeup {
    receiver: UnixStream,
    waker: Waker,
}

#[derive(Clone)]
pub struct Waker(Arc<UnixStream>);

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        let (receiver, sender) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        sender.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, sender.try_clone()?)?;
        Ok(Self { receiver, waker: Waker(sender.into()) })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// It may return early. Any caller may use up a wake, so check all sources before sleeping.
    pub fn sleep(&self, limit: Option<Duration>) {
        sys::wait_readable(self.receiver.as_fd(), limit);
        let _ = (&self.receiver).read(&mut [0; 1024]);
    }
}

impl Waker {
    pub fn wake(&self) {
        // A full socket wakes the sleeper just as well.
        let _ = (&*self.0).write(&[0]);
    }
}
