//! Shows a connection's progress and notices on standard error.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

const BAR: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {eta} left";
/// Without a terminal, so that a quick transfer adds nothing to the program's own errors.
const LINE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Terminal {
    /// With the time of the last line.
    transfer: Mutex<Option<(ProgressBar, Instant)>>,
    pub has_failed: AtomicBool,
}

impl Terminal {
    fn transfer(&self) -> MutexGuard<'_, Option<(ProgressBar, Instant)>> {
        self.transfer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl remote::Observer for Terminal {
    fn progress(&self, doing: &str, bytes: u64, total: u64) {
        let mut transfer = self.transfer();
        let (bar, last_line) = transfer.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(BAR).unwrap_or(ProgressStyle::default_bar());
            let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
            (bar.with_message(doing.to_owned()), Instant::now())
        });
        bar.set_position(bytes);
        if !std::io::stderr().is_terminal() && last_line.elapsed() >= LINE_INTERVAL {
            *last_line = Instant::now();
            self.notice(&format!("{doing}: {} of {}", HumanBytes(bytes), HumanBytes(total)));
        }
    }

    fn end_progress(&self) {
        self.transfer().take().inspect(|(bar, _)| bar.finish_and_clear());
    }

    fn notice(&self, text: &str) {
        let _ = std::io::stderr().write_all(format!("warpstep: {text}\n").as_bytes());
    }

    fn failure(&self, text: &str) {
        self.has_failed.store(true, Ordering::SeqCst);
        self.notice(text);
    }

    fn password(&self, prompt: &str) -> std::io::Result<String> {
        rpassword::prompt_password(prompt)
    }
}
