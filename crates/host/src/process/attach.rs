//! Takes hold of a process that runs already, and lets go of it again.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Process, Thread};
use crate::{Error, Result, Tid, Wakeup, sys};

fn status_field(tid: Tid, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().find_map(|line| line.strip_prefix(name))?.trim().to_owned())
}

fn has_trap_pending(tid: Tid) -> bool {
    let pending = status_field(tid, "SigPnd:").and_then(|it| u64::from_str_radix(&it, 16).ok());
    pending.is_some_and(|pending| pending >> (libc::SIGTRAP - 1) & 1 != 0)
}

fn refusal(pid: Tid, error: &std::io::Error) -> Error {
    let cause = match status_field(pid, "TracerPid:").as_deref() {
        None => "there is no such process".to_owned(),
        _ if status_field(pid, "State:").is_some_and(|state| state.starts_with('Z')) => {
            "its first thread has ended".to_owned()
        }
        Some("0") => format!(
            "{error}. It must be your own, with /proc/sys/kernel/yama/ptrace_scope at 0; or use --sudo"
        ),
        Some(tracer) => format!("process {tracer} is debugging it already"),
    };
    Error::Launch(format!("Cannot attach to process {pid}: {cause}."))
}

impl Process {
    /// `pid` may be that of any thread. The process is stopped.
    pub fn attach(pid: Tid, wakeup: Rc<Wakeup>) -> Result<Self> {
        let pid = status_field(pid, "Tgid:").and_then(|it| it.parse().ok()).unwrap_or(pid);
        let mut process = Self::new(pid, wakeup).map_err(|error| match error {
            Error::Os(error) => refusal(pid, &error),
            other => other,
        })?;
        (process.is_attached, process.threads_seen) = (true, 0);
        process.threads.clear();
        sys::seize(pid, false).map_err(|error| refusal(pid, &error))?;
        let mut seized = vec![pid];
        while !seized.is_empty() {
            for tid in seized {
                process.threads_seen += 1;
                let number = process.threads_seen;
                process
                    .threads
                    .insert(tid, Thread { number, is_running: true, ..Thread::default() });
            }
            // It fails for a thread that we have, or whose parent is about to report it.
            let listed = std::fs::read_dir(format!("/proc/{pid}/task"))?;
            let tids = listed.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            seized = tids.filter(|&tid| sys::seize(tid, false).is_ok()).collect();
        }
        process.stop_threads();
        Ok(process)
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    pub(super) fn let_go(&mut self) {
        self.stop_threads();
        // A trap may have fired just as its thread was stopped. Its signal would kill the program.
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            if has_trap_pending(tid) {
                self.run_to_next_stop(tid);
            }
            self.end_step(tid);
        }
        self.memory.set_traps(&BTreeSet::new());
        for (&tid, thread) in &self.threads {
            let _ = sys::detach(tid, thread.signal.unwrap_or(0));
        }
    }
}
