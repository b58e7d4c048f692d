//! The system calls, made safe. Only this module and `launch` use `unsafe`.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use crate::Tid;

/// What `waitpid` reports, decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Exited(i32),
    Killed(i32),
    Signal(i32),
    /// One of `PTRACE_EVENT_*`.
    Event(i32),
    SystemCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resume {
    Continue,
    Step,
    ToSystemCall,
}

fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// For requests whose arguments are numbers.
fn request(request: c_uint, tid: Tid, data: usize) -> io::Result<()> {
    // SAFETY: the callers' requests take no pointers.
    checked(unsafe { libc::ptrace(request, tid, 0usize, data) }).map(drop)
}

/// For requests that read or fill exactly one `T`.
fn request_with<T>(request: c_uint, tid: Tid, address: usize, data: *mut T) -> io::Result<()> {
    // SAFETY: each caller passes the type that its request documents, valid for the call.
    checked(unsafe { libc::ptrace(request, tid, address, data) }).map(drop)
}

pub(crate) fn seize(pid: Tid, dies_with_us: bool) -> io::Result<()> {
    let options = if dies_with_us { libc::PTRACE_O_EXITKILL } else { 0 }
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEEXIT
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEVFORKDONE
        | libc::PTRACE_O_TRACESYSGOOD;
    request(libc::PTRACE_SEIZE, pid, options as usize)
}

pub(crate) fn resume(tid: Tid, how: Resume, signal: i32) -> io::Result<()> {
    tracing::trace!(tid, ?how, signal, "resume");
    let kind = match how {
        Resume::Continue => libc::PTRACE_CONT,
        Resume::Step => libc::PTRACE_SINGLESTEP,
        Resume::ToSystemCall => libc::PTRACE_SYSCALL,
    };
    request(kind, tid, signal as usize)
}

pub(crate) fn interrupt(tid: Tid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, tid, 0)
}

pub(crate) fn detach(tid: Tid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH, tid, signal as usize)
}

pub(crate) fn event_message(tid: Tid) -> io::Result<u64> {
    let mut message = 0u64;
    request_with(libc::PTRACE_GETEVENTMSG, tid, 0, &raw mut message).map(|()| message)
}

/// The `si_code` of the signal that stopped a thread, and its sender if that code has one.
pub(crate) fn signal_origin(tid: Tid) -> io::Result<(i32, Tid)> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    request_with(libc::PTRACE_GETSIGINFO, tid, 0, info.as_mut_ptr())?;
    // SAFETY: it is plain data, and was zeroed.
    Ok(unsafe { (info.assume_init().si_code, info.assume_init().si_pid()) })
}

pub(crate) fn signal_mask(tid: Tid) -> io::Result<u64> {
    let mut mask = 0u64;
    request_with(libc::PTRACE_GETSIGMASK, tid, 8, &raw mut mask).map(|()| mask)
}

pub(crate) fn set_signal_mask(tid: Tid, mut mask: u64) -> io::Result<()> {
    request_with(libc::PTRACE_SETSIGMASK, tid, 8, &raw mut mask)
}

/// `set` is an `NT_*` number.
pub(crate) fn register_set(tid: Tid, set: c_int, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: size };
    request_with(libc::PTRACE_GETREGSET, tid, set as usize, &raw mut vector).map(|()| bytes)
}

pub(crate) fn set_register_set(tid: Tid, set: c_int, bytes: &[u8]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: bytes.as_ptr() as *mut c_void, iov_len: bytes.len() };
    request_with(libc::PTRACE_SETREGSET, tid, set as usize, &raw mut vector)
}

/// A status of this thread's tracees, if one is ready. `tid` is -1 for any.
pub(crate) fn try_wait(tid: Tid) -> Option<(Tid, Status)> {
    let (mut raw, flags) = (0, libc::__WALL | libc::__WNOTHREAD | libc::WNOHANG);
    // SAFETY: `raw` is valid for the call.
    let tid = Some(unsafe { libc::waitpid(tid, &mut raw, flags) }).filter(|&tid| tid > 0)?;
    let status = match libc::WSTOPSIG(raw) {
        _ if libc::WIFEXITED(raw) => Status::Exited(libc::WEXITSTATUS(raw)),
        _ if libc::WIFSIGNALED(raw) => Status::Killed(libc::WTERMSIG(raw)),
        _ if raw >> 16 != 0 => Status::Event(raw >> 16),
        signal if signal == libc::SIGTRAP | 0x80 => Status::SystemCall,
        signal => Status::Signal(signal),
    };
    tracing::trace!(tid, ?status, "wait");
    Some((tid, status))
}

/// A negative `pid` is a process group.
pub(crate) fn kill(pid: Tid, signal: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(pid, signal) };
}

/// Honours page protection, unlike `/proc/PID/mem`. Returns how many bytes were read.
pub(crate) fn read_memory(tid: Tid, address: u64, bytes: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: bytes.len() };
    // SAFETY: `local` covers `bytes`, and `remote` is in the other process.
    unsafe { libc::process_vm_readv(tid, &local, 1, &remote, 1, 0) }.max(0) as usize
}

pub(crate) enum Transfer<'a> {
    Read(&'a mut [u8]),
    Write(&'a [u8]),
}

/// Says whether all was copied. `None` once the first thread has exited, and names no memory.
pub(crate) fn copy_memory(pid: Tid, address: u64, transfer: Transfer<'_>) -> Option<bool> {
    let (start, size, writes) = match transfer {
        Transfer::Read(bytes) => (bytes.as_mut_ptr(), bytes.len(), false),
        Transfer::Write(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), true),
    };
    let (call, mut done) =
        (if writes { libc::process_vm_writev } else { libc::process_vm_readv }, 0);
    // One call moves at most 2 GiB.
    while done < size {
        let [local, remote] = [start, address as *mut u8]
            .map(|at| libc::iovec { iov_base: at.wrapping_add(done).cast(), iov_len: size - done });
        // SAFETY: `local` lies in the slice, which is written only if it is mutable.
        match checked(unsafe { call(pid, &local, 1, &remote, 1, 0) }) {
            Ok(count @ 1..) => done += count as usize,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return None,
            _ => return Some(false),
        }
    }
    Some(true)
}

/// Returns when the file is readable, the time is up, or a signal has come.
pub(crate) fn wait_readable(file: BorrowedFd<'_>, limit: Option<Duration>) {
    let mut entry = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let milliseconds = limit.map_or(-1, |limit| limit.as_millis().min(60_000) as c_int + 1);
    // SAFETY: `entry` is one valid element.
    unsafe { libc::poll(&mut entry, 1, milliseconds) };
}

pub(crate) fn signal_description(signal: i32) -> String {
    // SAFETY: `strsignal` returns a string for any number, valid until this thread's next call.
    unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

pub(crate) fn own_group() -> Tid {
    // SAFETY: it takes nothing.
    unsafe { libc::getpgrp() }
}

pub(crate) fn foreground_group(terminal: BorrowedFd<'_>) -> Tid {
    // SAFETY: it takes only a number.
    unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) }
}

pub(crate) fn set_foreground_group(terminal: BorrowedFd<'_>, group: Tid) {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: both sets are filled before they are read. SIGTTOU would stop a background caller.
    unsafe {
        libc::sigemptyset(blocked.as_mut_ptr());
        libc::sigaddset(blocked.as_mut_ptr(), libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        libc::tcsetpgrp(terminal.as_raw_fd(), group);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
    }
}
