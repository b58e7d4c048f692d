use protocol::{Exit, Focus, GpuFault, Signal, Stop, StopReason};

use super::{file_and_line, findings, switch, values};
use crate::session::Console;

impl Console {
    pub fn show_stop(&mut self, stop: &Stop) {
        let focus = stop.at.as_ref().map(|(focus, _)| focus);
        let subject = match focus {
            Some(Focus::Host(thread)) if stop.threaded => {
                format!("Thread {} \"{}\"", thread.number, thread.name)
            }
            Some(Focus::Gpu(_)) => "CUDA thread".to_owned(),
            _ => String::new(),
        };
        if let Some(news) =
            news(&stop.reason, if subject.is_empty() { "Program" } else { &subject })
        {
            say!("{news}");
        }
        let Some((focus, frame)) = &stop.at else { return };
        let has_moved = match (&self.focus, focus) {
            (Some(Focus::Host(old)), Focus::Host(new)) => old.number != new.number,
            (None, Focus::Host(new)) => new.number != 1,
            (old, new) => old.as_ref() != Some(new),
        };
        if has_moved {
            say!("{}", switch(focus));
        }
        self.focus = Some(focus.clone());
        let heading = if frame.level > 0 { self.numbered_frame(frame) } else { self.frame(frame) };
        let hit = if subject.is_empty() { subject } else { subject + " hit " };
        let is_plain_step = matches!(stop.reason, StopReason::Stepped { changed_frame: false })
            && frame.source.is_some();
        match &stop.reason {
            StopReason::Breakpoint { number, temporary, .. } => {
                say!(
                    "\n{hit}{} {number}, {heading}",
                    if *temporary { "Temporary breakpoint" } else { "Breakpoint" }
                );
            }
            StopReason::KernelLaunch => {
                say!("\n{hit}application kernel entry function breakpoint, {heading}")
            }
            StopReason::Watchpoint(change) => {
                let [old, new] =
                    [&change.old, &change.new].map(|it| values::whole(it, self.pretty));
                say!("\n{hit}Watchpoint {}: {}", change.number, change.expression);
                say!(
                    "\nOld value = {old}\nNew value = {new}\n{}\n{heading}",
                    findings::party(&change.writer)
                );
            }
            _ if is_plain_step => {}
            _ => say!("{heading}"),
        }
        self.show_line(frame, is_plain_step);
        if let StopReason::Finished { value: Some((number, value)) } = &stop.reason {
            say!("Value returned is ${number} = {}", values::whole(value, self.pretty));
        }
    }

    pub fn show_exit(&self, pid: i32, exit: &Exit) {
        match exit {
            Exit::Code(0) => say!("[Inferior 1 (process {pid}) exited normally]"),
            // gdb writes it in octal, which scripts expect and people misread.
            Exit::Code(code @ ..8) => {
                say!("[Inferior 1 (process {pid}) exited with code {code:02o}]")
            }
            Exit::Code(code) => {
                say!("[Inferior 1 (process {pid}) exited with code 0{code:o}] ({code} in decimal)")
            }
            Exit::Killed => say!("[Inferior 1 (process {pid}) killed]"),
            Exit::Detached => say!("[Inferior 1 (process {pid}) detached]"),
            Exit::Signal(Signal { name, description, .. }) => {
                say!(
                    "\nProgram terminated with signal {name}, {description}.\nThe program no longer exists."
                );
            }
        }
    }
}

/// What is said before the place of the stop.
fn news(reason: &StopReason, subject: &str) -> Option<String> {
    Some(match reason {
        StopReason::Breakpoint { number, condition_error: Some(why), .. } => {
            format!("Error in testing the condition of breakpoint {number}:\n{why}")
        }
        StopReason::Signal(Signal { name, description, .. }) => {
            format!("\n{subject} received signal {name}, {description}.")
        }
        StopReason::Interrupted => format!("\n{subject} received signal SIGINT, Interrupt."),
        StopReason::GpuTrap => {
            format!(
                "\n{subject} received signal SIGTRAP, Trace/breakpoint trap.\n\
                 Without a debugger the kernel would fail here; `continue` goes past it."
            )
        }
        StopReason::Watchpoint(hit) => {
            format!(
                "Error in testing the condition of watchpoint {}:\n{}",
                hit.number,
                hit.condition_error.as_ref()?
            )
        }
        StopReason::Finding { finding, exception } => {
            let heading = exception.as_ref().map(|(code, name)| exception_heading(*code, name));
            format!("{}\n{}", heading.unwrap_or_default(), findings::report(finding))
        }
        StopReason::GpuFault(fault) => fault_report(fault),
        StopReason::GpuThreadExited(thread) => {
            format!(
                "[CUDA thread has exited: kernel {}, block {}, thread {}]",
                thread.kernel, thread.block, thread.thread
            )
        }
        StopReason::Snapshot => "The core dump records no fault.".to_owned(),
        StopReason::Failed(why) => format!("\n{why}"),
        _ => return None,
    })
}

fn exception_heading(code: u32, name: &str) -> String {
    format!("\nCUDA Exception: {name} (CUDA_EXCEPTION_{})", code as i32)
}

fn fault_report(fault: &GpuFault) -> String {
    let mut lines = vec![exception_heading(fault.code, &fault.name)];
    lines.extend(fault.origin.as_ref().map(|origin| {
        let function =
            origin.function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let line = origin
            .source
            .as_ref()
            .map(|source| format!(" ({})", file_and_line(source)))
            .unwrap_or_default();
        format!("The exception was triggered at PC {:#x}{function}{line}", origin.pc)
    }));
    lines.extend(
        fault.address.map(|address| format!("The thread below used the address {address:#x}.")),
    );
    lines.extend(
        fault.assertion.as_ref().map(|condition| format!("Assertion `{condition}` failed.")),
    );
    if fault.is_late {
        lines.push(
            "Its thread had exited before the GPU stopped, and the program may have run on since."
                .to_owned(),
        );
    } else if !fault.thread_is_known {
        lines.push("Which thread caused it can't be told; the focus may be on another.".to_owned());
    }
    lines.join("\n")
}
