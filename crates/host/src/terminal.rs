//! Lends the terminal to the program.
//!
//! The program runs in a process group of its own, so Ctrl-C reaches the debugger alone, even if
//! the program blocks SIGINT. It gets the terminal only when it tries to use it.

use std::fs::File;
use std::os::fd::AsFd;

use crate::{Tid, sys};

/// Dropping it takes the terminal back.
pub struct Loan(File);

impl Loan {
    /// `None` if the terminal is not ours to lend.
    pub fn to(group: Tid) -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        if sys::foreground_group(terminal.as_fd()) != sys::own_group() {
            return None;
        }
        sys::set_foreground_group(terminal.as_fd(), group);
        // The attempt has stopped the group's untraced members.
        sys::kill(-group, libc::SIGCONT);
        Some(Self(terminal))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        sys::set_foreground_group(self.0.as_fd(), sys::own_group());
    }
}
