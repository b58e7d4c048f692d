//! Passes signals on to the engine as interrupts.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use protocol::{Request, Requests};
use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::iterator::Signals;

const TIME_TO_DETACH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Interrupts {
    requests: Arc<dyn Requests>,
    /// Held while one is passed on, so that it can't reach a later command.
    has_come: Arc<Mutex<bool>>,
}

impl Interrupts {
    pub fn listen(requests: Arc<dyn Requests>, signals: &[i32]) -> std::io::Result<Self> {
        let (mut signals, own) =
            (Signals::new(signals)?, Self { requests, has_come: Arc::default() });
        let listener = own.clone();
        std::thread::spawn(move || {
            for _ in signals.forever() {
                let mut has_come = listener.has_come();
                *has_come = true;
                listener.requests.interrupt();
            }
        });
        Ok(own)
    }

    /// Breakpoints that were left in an attached process would kill it.
    pub fn quit_before_dying(&self) -> std::io::Result<()> {
        let (mut signals, requests) = (Signals::new([SIGHUP, SIGTERM])?, self.requests.clone());
        std::thread::spawn(move || {
            for signal in signals.forever() {
                requests.send(Request::Quit);
                std::thread::sleep(TIME_TO_DETACH);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
        Ok(())
    }

    fn has_come(&self) -> MutexGuard<'_, bool> {
        self.has_come.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self) {
        *self.has_come() = false;
    }

    /// For when the program has been set running: one may have come while there was nothing to stop.
    pub fn repeat(&self) {
        if *self.has_come() {
            self.requests.interrupt();
        }
    }
}
