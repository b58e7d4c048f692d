//! The thread on which NVIDIA's library runs, so that a call that never returns can be abandoned.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const DEADLINE: Duration = Duration::from_secs(30);
/// How long a call may go on after the user has interrupted. Honest calls end within it.
const GRACE: Duration = Duration::from_millis(800);
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Worker {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    started: Cell<u64>,
    finished: Arc<AtomicU64>,
    doing: Cell<&'static str>,
    interrupted: Arc<AtomicBool>,
}

impl Worker {
    pub fn spawn(interrupted: Arc<AtomicBool>) -> Result<Self> {
        let (jobs, queue) = channel::<Box<dyn FnOnce() + Send>>();
        let work = move || {
            super::api::block_signals();
            queue.into_iter().for_each(|job| job());
        };
        let thread = std::thread::Builder::new().name("driver".to_owned()).stack_size(8 << 20);
        thread.spawn(work).map_err(|error| Error::Other(error.to_string()))?;
        Ok(Self {
            jobs,
            started: Cell::new(0),
            finished: Arc::default(),
            doing: Cell::new(""),
            interrupted,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.finished.load(Ordering::SeqCst) < self.started.get()
    }

    /// Runs a job ahead of later calls, whose deadlines cover it.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    /// Starts a job, unless an earlier one has not returned. `done` runs once its result is ready.
    pub fn start<T: Send + 'static>(
        &self,
        doing: &'static str,
        job: impl FnOnce() -> Result<T> + Send + 'static,
        done: impl FnOnce() + Send + 'static,
    ) -> Result<Receiver<Result<T>>> {
        if self.is_busy() {
            return Err(Error::Stuck(self.doing.get()));
        }
        self.doing.set(doing);
        self.started.set(self.started.get() + 1);
        let ((sender, receiver), finished) = (channel(), self.finished.clone());
        let _ = self.jobs.send(Box::new(move || {
            let start = Instant::now();
            let result = job();
            tracing::debug!(doing, took = ?start.elapsed(), "driver");
            finished.fetch_add(1, Ordering::SeqCst);
            let _ = sender.send(result);
            done();
        }));
        Ok(receiver)
    }

    pub fn call<T: Send + 'static>(
        &self,
        doing: &'static str,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call_within(DEADLINE, doing, job)
    }

    pub fn call_within<T: Send + 'static>(
        &self,
        limit: Duration,
        doing: &'static str,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (result, mut deadline) = (self.start(doing, job, || ())?, Instant::now() + limit);
        loop {
            match result.recv_timeout(POLL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
                Err(_) => return Err(Error::Stuck(doing)),
            }
            if self.interrupted.load(Ordering::SeqCst) {
                deadline = deadline.min(Instant::now() + GRACE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_abandons_a_stuck_call_and_the_worker_recovers() {
        let worker = Worker::spawn(Arc::new(AtomicBool::new(true))).unwrap();
        let (release, blocked) = channel::<()>();
        let stuck = worker.call("waiting", move || Ok(blocked.recv().is_ok()));
        assert_eq!(stuck, Err(Error::Stuck("waiting")));
        assert_eq!(worker.call("adding", || Ok(1)), Err(Error::Stuck("waiting")));
        drop(release);
        while worker.is_busy() {
            std::thread::yield_now();
        }
        assert_eq!(worker.call("adding", || Ok(1)), Ok(1));
    }
}
