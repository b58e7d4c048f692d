//! The CUDA Debugger API's table of functions, as `cudadebugger.h` documents it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::Path;
use std::sync::Mutex;

use libloading::Library;

use super::codes;
use crate::record::Record;
use crate::{Error, Result};

/// Major, minor and revision.
pub(super) type Version = (u32, u32, u32);

/// The newest version whose structs we know. A newer driver serves it too.
const KNOWN: Version = (13, 2, 172);
/// The table only grows at its end, and every slot that we use without asking is in this one.
const OLDEST: Version = (9, 0, 0);
/// Holds any fixed-size struct that the API fills.
pub(super) const STRUCT_BYTES: usize = 2048;

/// The driver's callback carries no data of ours.
static LISTENER: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);

extern "C" fn notify(_: *mut c_void) {
    if let Ok(listener) = LISTENER.lock() {
        listener.iter().for_each(|listener| listener());
    }
}

pub(super) struct Api {
    table: Vec<usize>,
    pub version: Version,
    _library: Library,
}

/// An argument of a call. All are integers or pointers, passed in 64-bit words.
pub(super) trait Argument {
    fn word(self) -> u64;
}

impl Argument for u32 {
    fn word(self) -> u64 {
        self.into()
    }
}

impl Argument for u64 {
    fn word(self) -> u64 {
        self
    }
}

impl<T> Argument for &mut T {
    fn word(self) -> u64 {
        std::ptr::from_mut(self) as u64
    }
}

trait Buffer {
    fn address(&mut self) -> u64;
}

impl Buffer for &[u8] {
    fn address(&mut self) -> u64 {
        self.as_ptr() as u64
    }
}

impl Buffer for &mut [u8] {
    fn address(&mut self) -> u64 {
        self.as_mut_ptr() as u64
    }
}

/// Declares a safe method for each function, by its slot in the table. A `buffer` stands for the
/// address and the length of a slice.
macro_rules! functions {
    ($($slot:literal $name:ident($($argument:ident: $ty:ty),* $(; $buffer:ident: $buffer_ty:ty)? $(=> $last:ident: $last_ty:ty)?);)*) => {
        #[allow(clippy::too_many_arguments)]
        impl Api {$(
            pub fn $name(&self, $($argument: $ty,)* $(mut $buffer: $buffer_ty,)? $($last: $last_ty,)?) -> Result<()> {
                let words: &[u64] = &[
                    $($argument.word(),)*
                    $(Buffer::address(&mut $buffer), $buffer.len() as u64,)?
                    $($last.word(),)?
                ];
                // SAFETY: the declaration matches the header, and the borrows outlive the call.
                unsafe { self.call($slot, stringify!($name), words) }
            }
        )*}
    };
}

type Struct = [u8; STRUCT_BYTES];

functions! {
    0 initialize();
    1 finalize();
    2 suspend_device(device: u32);
    3 resume_device(device: u32);
    10 read_broken_warps(device: u32, sm: u32, mask: &mut u64);
    11 read_valid_warps(device: u32, sm: u32, mask: &mut u64);
    17 read_param_memory(device: u32, sm: u32, warp: u32, address: u64; bytes: &mut [u8]);
    18 read_shared_memory(device: u32, sm: u32, warp: u32, address: u64; bytes: &mut [u8]);
    19 read_local_memory(device: u32, sm: u32, warp: u32, lane: u32, address: u64; bytes: &mut [u8]);
    20 read_register(device: u32, sm: u32, warp: u32, lane: u32, index: u32, value: &mut u32);
    25 write_param_memory(device: u32, sm: u32, warp: u32, address: u64; bytes: &[u8]);
    26 write_shared_memory(device: u32, sm: u32, warp: u32, address: u64; bytes: &[u8]);
    27 write_local_memory(device: u32, sm: u32, warp: u32, lane: u32, address: u64; bytes: &[u8]);
    28 write_register(device: u32, sm: u32, warp: u32, lane: u32, index: u32, value: u32);
    33 get_device_type(device: u32; text: &mut [u8]);
    34 get_sm_type(device: u32; text: &mut [u8]);
    35 get_num_devices(count: &mut u32);
    36 get_num_sms(device: u32, count: &mut u32);
    37 get_num_warps(device: u32, count: &mut u32);
    39 get_num_registers(device: u32, count: &mut u32);
    60 set_breakpoint(device: u32, address: u64);
    61 unset_breakpoint(device: u32, address: u64);
    67 read_call_depth(device: u32, sm: u32, warp: u32, lane: u32, depth: &mut u32);
    69 read_virtual_return_address(device: u32, sm: u32, warp: u32, lane: u32, level: u32, address: &mut u64);
    79 acknowledge_sync_events();
    86 get_grid_info(device: u32, grid: u64, info: &mut Struct);
    89 set_kernel_launch_notification_mode(mode: u32);
    90 get_device_pci_bus_info(device: u32, bus: &mut u32, id: &mut u32);
    92 get_adjusted_code_address(device: u32, address: u64, adjusted: &mut u64, action: u32);
    94 get_next_event(queue: u32, event: &mut Struct);
    95 get_elf_image_by_handle(device: u32, handle: u64, kind: u32; image: &mut [u8]);
    96 resume_warps_until_pc(device: u32, sm: u32, warps: u64, pc: u64);
    97 read_warp_state_60(device: u32, sm: u32, warp: u32, state: &mut Struct);
    99 read_generic_memory(device: u32, sm: u32, warp: u32, lane: u32, address: u64; bytes: &mut [u8]);
    100 write_generic_memory(device: u32, sm: u32, warp: u32, lane: u32, address: u64; bytes: &[u8]);
    101 read_global_memory(address: u64; bytes: &mut [u8]);
    102 write_global_memory(address: u64; bytes: &[u8]);
    106 read_predicates(device: u32, sm: u32, warp: u32, lane: u32, count: u32, values: &mut [u32; 8]);
    107 write_predicates(device: u32, sm: u32, warp: u32, lane: u32, count: u32, values: &mut [u32; 8]);
    111 get_device_name(device: u32; text: &mut [u8]);
    112 single_step_warp(device: u32, sm: u32, warp: u32, steps: u32, stepped: &mut u64);
    115 read_uniform_register_range(device: u32, sm: u32, warp: u32, index: u32, count: u32, value: &mut u32);
    116 write_uniform_register(device: u32, sm: u32, warp: u32, index: u32, value: u32);
    118 read_uniform_predicates(device: u32, sm: u32, warp: u32, count: u32, values: &mut [u32; 8]);
    119 write_uniform_predicates(device: u32, sm: u32, warp: u32, count: u32, values: &mut [u32; 8]);
    129 get_device_info_sizes(device: u32, sizes: &mut Struct);
    130 get_device_info(device: u32, query: u32; buffer: &mut [u8] => length: &mut u32);
    135 read_sm_exception(device: u32, sm: u32, code: &mut u32, pc: &mut u64, is_valid: &mut u8);
    143 read_warp_state(device: u32, sm: u32, warp: u32, state: &mut Struct);
}

/// How many of the slots that we use a version has. Reading past them would leave its table.
fn slots(version: Version) -> usize {
    match version {
        _ if version >= (12, 9, 0) => 144,
        _ if version >= (12, 5, 0) => 136,
        _ if version >= (12, 4, 0) => 131,
        _ if version >= (10, 0, 0) => 120,
        _ => 113,
    }
}

impl Api {
    /// Loads the driver's library, and introduces us to our own copy of it.
    pub fn load(path: &Path, highest: Option<Version>) -> Result<Self> {
        let failed = |error: libloading::Error| {
            let cause =
                std::error::Error::source(&error).map_or(error.to_string(), |s| s.to_string());
            Error::Other(format!("the driver's library is unusable: {cause}"))
        };
        type GetVersion = unsafe extern "C" fn(*mut u32, *mut u32, *mut u32) -> u32;
        type GetApi = unsafe extern "C" fn(u32, u32, u32, *mut *const usize) -> u32;
        // SAFETY: the program has loaded the same library. The symbols have the types that the
        // header gives them, and the table has at least `slots` entries.
        unsafe {
            let library = Library::new(path).map_err(failed)?;
            let mut own = (0, 0, 0);
            let get_version = library.get::<GetVersion>("cudbgGetAPIVersion").map_err(failed)?;
            codes::check("cudbgGetAPIVersion", get_version(&mut own.0, &mut own.1, &mut own.2))?;
            let version = own.min(highest.unwrap_or(KNOWN));
            if version < OLDEST {
                return Err(Error::Other(format!(
                    "the driver's debugger interface is {}.{}, and the oldest supported is 9.0",
                    version.0, version.1
                )));
            }
            for (name, value) in client_variables(version) {
                library.get::<*mut u32>(name).map_err(failed)?.write_volatile(value);
            }
            let mut table = std::ptr::null();
            let get_api = library.get::<GetApi>("cudbgGetAPI").map_err(failed)?;
            codes::check("cudbgGetAPI", get_api(version.0, version.1, version.2, &mut table))?;
            let table = std::slice::from_raw_parts(table, slots(version)).to_vec();
            Ok(Self { table, version, _library: library })
        }
    }

    /// `listener` runs on one of the driver's threads, and must not call the API.
    pub fn listen(&self, listener: Box<dyn Fn() + Send>) -> Result<()> {
        if let Ok(mut slot) = LISTENER.lock() {
            *slot = Some(listener);
        }
        // SAFETY: the slot takes a function of that type.
        unsafe {
            self.call(
                73,
                "set_notify_new_event_callback",
                &[notify as extern "C" fn(_) as usize as u64],
            )
        }
    }

    /// # Safety
    /// `words` must be the arguments that the slot's function takes.
    unsafe fn call(&self, slot: usize, name: &'static str, words: &[u64]) -> Result<()> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u32;
        let Some(&address) = self.table.get(slot).filter(|&&address| address != 0) else {
            return Err(Error::Other(format!("the driver is too old for {name}")));
        };
        let word = |at: usize| words.get(at).copied().unwrap_or(0);
        // SAFETY: on Linux's 64-bit ABIs each integer or pointer argument takes one word, and a
        // function ignores the words that it does not take.
        let code = unsafe {
            let function = std::mem::transmute::<usize, Function>(address);
            function(word(0), word(1), word(2), word(3), word(4), word(5), word(6))
        };
        if code != 0 {
            tracing::trace!(name, code, ?words, "driver call failed");
        }
        codes::check(name, code)
    }
}

/// What both our copy of the library and the program's must be told.
pub(super) fn client_variables(version: Version) -> [(&'static str, u32); 3] {
    [
        ("cudbgApiClientPid", std::process::id()),
        ("cudbgApiClientRevision", version.2),
        ("cudbgSessionId", 0),
    ]
}

/// Calls a function that has one result.
pub(super) fn get<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut result = T::default();
    call(&mut result).map(|()| result)
}

/// Calls a function that fills a struct, and reads that.
pub(super) fn get_struct<T>(
    call: impl FnOnce(&mut Struct) -> Result<()>,
    read: impl FnOnce(Record<'_>) -> T,
) -> Result<T> {
    #[repr(align(8))]
    struct Aligned(Struct);
    let mut bytes = Aligned([0; STRUCT_BYTES]);
    call(&mut bytes.0).map(|()| read(Record(&bytes.0)))
}

/// The driver's threads inherit this one's mask, and our signals must not interrupt them.
pub(super) fn block_signals() {
    let mut set = std::mem::MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        libc::sigaddset(set.as_mut_ptr(), libc::SIGINT);
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
    }
}
