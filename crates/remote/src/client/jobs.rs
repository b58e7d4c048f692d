//! Gives the agent jobs, and waits for its answers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, anyhow, ensure};

use super::Line;
use crate::messages::{Answer, INTERRUPTED, Job, Up};

pub(super) struct Jobs {
    pub line: Arc<Line>,
    pub answered: Receiver<Answer>,
    /// The target's.
    pub name: String,
}

impl Jobs {
    pub fn give(&self, job: Job) -> Result<()> {
        self.line.outbox.try_send(&Up::Job(job)).context("Cannot send the list of files")
    }

    pub fn answer(&self) -> Result<Answer> {
        self.answered.recv().ok().with_context(|| format!("The link to {} has ended.", self.name))
    }

    /// Gives `each` the answers that come before the job's end.
    pub fn finish(&self, job: Job, mut each: impl FnMut(Answer) -> Result<()>) -> Result<()> {
        self.give(job)?;
        loop {
            match self.answer()? {
                Answer::Done(outcome) => {
                    return outcome.map_err(|why| anyhow!("On {}: {why}", self.name));
                }
                other => each(other)?,
            }
        }
    }

    pub fn check_interrupt(&self) -> Result<()> {
        ensure!(!self.line.interrupted.load(Ordering::SeqCst), INTERRUPTED);
        Ok(())
    }
}
