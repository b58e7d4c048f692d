//! The bytes of global memory. Blocks on several cores, and the program itself, use them at once,
//! so each word is read and written atomically.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::addresses::{ARENA, HOST_VISIBLE};

const BYTES: usize = (ARENA.end - ARENA.start) as usize;
/// After the memory comes a bit for each word, which is set once the word has been written.
const BYTES_PER_MARK_WORD: u64 = 4 * 64;
const MAPPED_BYTES: usize = BYTES + BYTES / 32;

/// Address space only: a page takes memory once it is touched.
pub struct Arena {
    base: *mut u8,
    host_visible: File,
}

// SAFETY: it owns its mapping, and through `&self` only atomics touch that.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

pub fn page_bytes() -> u64 {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

macro_rules! atomic {
    ($arena:ident, $ty:ty, $address:expr) => {
        // SAFETY: `pointer` gives an aligned place within the mapping, which outlives the borrow.
        unsafe { <$ty>::from_ptr($arena.pointer($address, size_of::<$ty>()).cast()) }
    };
}

impl Arena {
    pub fn new() -> io::Result<Self> {
        let (access, size) =
            (libc::PROT_READ | libc::PROT_WRITE, HOST_VISIBLE.end - HOST_VISIBLE.start);
        // SAFETY: the descriptor is new, and the fixed mapping lies within the one made before it.
        unsafe {
            let descriptor = libc::memfd_create(c"warpstep-gpu".as_ptr(), libc::MFD_CLOEXEC);
            if descriptor < 0 {
                return Err(io::Error::last_os_error());
            }
            let host_visible = File::from_raw_fd(descriptor);
            host_visible.set_len(size)?;
            let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            let base = libc::mmap(std::ptr::null_mut(), MAPPED_BYTES, access, private, -1, 0);
            if base == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let arena = Self { base: base.cast(), host_visible };
            let (start, shared) =
                (arena.pointer(HOST_VISIBLE.start, 1), libc::MAP_SHARED | libc::MAP_FIXED);
            match libc::mmap(start.cast(), size as usize, access, shared, descriptor, 0) {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                _ => Ok(arena),
            }
        }
    }

    /// By which another process can open the host-visible part.
    pub fn host_visible_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.host_visible.as_raw_fd())
    }

    /// `size` is a power of two.
    #[inline(always)]
    fn pointer(&self, address: u64, size: usize) -> *mut u8 {
        let offset = address.wrapping_sub(ARENA.start) as usize & !(size - 1);
        assert!(offset < MAPPED_BYTES);
        self.base.wrapping_add(offset)
    }

    /// `size` is 1, 2 or 4, and the address is a multiple of it.
    #[inline(always)]
    pub fn load(&self, address: u64, size: u32) -> u32 {
        match size {
            1 => atomic!(self, AtomicU8, address).load(Relaxed).into(),
            2 => atomic!(self, AtomicU16, address).load(Relaxed).into(),
            _ => atomic!(self, AtomicU32, address).load(Relaxed),
        }
    }

    #[inline(always)]
    pub fn store(&self, address: u64, size: u32, value: u32) {
        match size {
            1 => atomic!(self, AtomicU8, address).store(value as u8, Relaxed),
            2 => atomic!(self, AtomicU16, address).store(value as u16, Relaxed),
            _ => atomic!(self, AtomicU32, address).store(value, Relaxed),
        }
    }

    /// Changes up to 8 aligned bytes in one step, and returns what they were.
    pub fn update(&self, address: u64, size: u32, change: impl Fn(u64) -> u64) -> u64 {
        let (shift, mask) = (address % 8 * 8, u64::MAX >> (64 - 8 * size));
        let changed = |word: u64| {
            Some(word & !(mask << shift) | (change(word >> shift & mask) & mask) << shift)
        };
        let (Ok(old) | Err(old)) =
            atomic!(self, AtomicU64, address).fetch_update(SeqCst, SeqCst, changed);
        old >> shift & mask
    }

    pub fn bytes(&mut self, address: u64, size: u64) -> &mut [u8] {
        assert!(ARENA.contains(&address) && size <= ARENA.end - address);
        // SAFETY: the range is within the mapping, and no other borrow of that exists.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(address, 1), size as usize) }
    }

    /// Gives whole pages back to the system. They read as zeros from then on.
    pub fn discard(&mut self, pages: Range<u64>) {
        let how = if HOST_VISIBLE.contains(&pages.start) {
            libc::MADV_REMOVE
        } else {
            libc::MADV_DONTNEED
        };
        let bytes = self.bytes(pages.start, pages.end - pages.start);
        // SAFETY: it only zeroes bytes that we have borrowed.
        if unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), how) } != 0 {
            bytes.fill(0);
        }
    }

    #[inline(always)]
    fn marks(&self, address: u64) -> &AtomicU64 {
        atomic!(self, AtomicU64, ARENA.end + (address - ARENA.start) / BYTES_PER_MARK_WORD * 8)
    }

    /// Each word of marks that a range has bits in, with those bits.
    #[inline(always)]
    fn marks_of(&self, range: Range<u64>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (first, last) = (range.start / 4, (range.end - 1) / 4);
        (first / 64..last / 64 + 1).map(move |word| {
            let (low, high) = (first.max(word * 64) % 64, last.min(word * 64 + 63) % 64);
            (self.marks(word * BYTES_PER_MARK_WORD), u64::MAX << low & u64::MAX >> (63 - high))
        })
    }

    /// Whether any of a range, which is not empty, has been written.
    #[inline(always)]
    pub fn is_any_written(&self, range: Range<u64>) -> bool {
        self.marks_of(range).any(|(marks, bits)| marks.load(Relaxed) & bits != 0)
    }

    #[inline(always)]
    pub fn is_all_written(&self, range: Range<u64>) -> bool {
        self.marks_of(range).all(|(marks, bits)| marks.load(Relaxed) & bits == bits)
    }

    #[inline(always)]
    pub fn mark_written(&self, range: Range<u64>, is_written: bool) {
        for (marks, bits) in self.marks_of(range) {
            let wanted = if is_written { bits } else { 0 };
            match marks.load(Relaxed) & bits {
                own if own == wanted => {}
                _ if is_written => drop(marks.fetch_or(bits, Relaxed)),
                _ => drop(marks.fetch_and(!bits, Relaxed)),
            }
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it any more.
        unsafe { libc::munmap(self.base.cast(), MAPPED_BYTES) };
    }
}
