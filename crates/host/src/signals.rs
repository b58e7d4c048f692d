//! Signals' names, and which of them are worth a stop.

pub use libc::{SIGINT, SIGTRAP};

pub fn name(signal: i32) -> String {
    match (signal, signal_hook::low_level::signal_name(signal)) {
        (_, Some(name)) => name.to_owned(),
        (libc::SIGPWR, _) => "SIGPWR".to_owned(),
        _ => format!("SIG{signal}"),
    }
}

pub fn description(signal: i32) -> String {
    crate::sys::signal_description(signal)
}

/// Signals that programs get in their normal course. They are passed on without a word.
pub(crate) fn is_routine(signal: i32) -> bool {
    use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGIO, SIGPROF, SIGURG, SIGVTALRM, SIGWINCH};
    // glibc's threads use 32 and 33.
    [SIGALRM, SIGCHLD, SIGCONT, SIGIO, SIGPROF, SIGURG, SIGVTALRM, SIGWINCH, 32, 33]
        .contains(&signal)
}

/// A mask of all signals but those that an instruction itself can raise.
pub(crate) fn asynchronous_mask() -> u64 {
    let raised = [libc::SIGTRAP, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
    raised.iter().fold(!0, |mask, signal| mask & !(1 << (signal - 1)))
}
