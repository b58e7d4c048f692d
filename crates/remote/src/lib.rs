//! Reaches an engine on another machine, over any command that gives a shell there.
//!
//! The [`client`] logs in, and starts the [`agent`], which keeps the files and starts a runner.
//! The runner holds the engine, and is the only part that `sudo` raises.

pub mod agent;
mod client;
mod delta;
mod files;
mod login;
mod messages;
pub mod runner;
mod wire;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use client::connect;

/// Starts a path that is on the target already, as in gdb.
pub const ON_TARGET: &str = "target:";

/// How to reach a machine. With neither `host` nor `via`, it is this one.
#[derive(Default)]
pub struct Target {
    pub host: Option<String>,
    pub ssh: Option<String>,
    /// A command that runs its last argument. With `host`, it is run there.
    pub via: Option<String>,
    pub sudo: bool,
    pub login_patience: Option<Duration>,
}

/// What goes to the target, and what comes back.
#[derive(Default)]
pub struct Project {
    /// Files within it keep their places.
    pub root: PathBuf,
    /// Stands for `root` on the target. By default it is in the agent's cache.
    pub folder: Option<PathBuf>,
    pub program: Option<PathBuf>,
    pub working_folder: Option<PathBuf>,
    pub uploads: Vec<PathBuf>,
    pub downloads: Vec<PathBuf>,
    pub syncs: bool,
    /// A shell command for the target.
    pub build: Option<String>,
    /// The front end reads commands from standard input, so the program gets only what it asks for.
    pub shares_input: bool,
}

/// The user, as far as a connection needs one.
pub trait Observer: Send + Sync {
    fn progress(&self, doing: &str, bytes: u64, total: u64);
    fn end_progress(&self);
    fn notice(&self, text: &str);
    /// The run goes on, but must not pass for a success.
    fn failure(&self, text: &str);
    fn password(&self, prompt: &str) -> std::io::Result<String>;
}

impl Target {
    pub fn is_here(&self) -> bool {
        self.host.is_none() && self.via.is_none()
    }

    fn name(&self) -> String {
        let via = self.via.as_ref().map(|command| format!("`{command}`"));
        self.host.clone().or(via).unwrap_or("this machine".to_owned())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
