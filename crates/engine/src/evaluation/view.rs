//! Values as one frame of one thread sees them.

use debuginfo::cfi::FrameAddress;
use debuginfo::location::{Context, Expression, Location, Part, RegisterNumber};
use debuginfo::types::Space;
use debuginfo::{FileAddr, Storage};
use expr::{Address, Memory, Place, Unavailable};
use gpu::Warp;
use protocol::Dim3;

use super::{Binding, RegisterBatch};
use crate::images::{Image, Origin, Side};
use crate::stack::{Activation, Frame};
use crate::target::{Target, Thread, because};

pub(super) type Result<T> = std::result::Result<T, Unavailable>;

/// No variable outside memory is larger.
const MAX_PIECED_BYTES: u64 = 1 << 16;
/// glibc's description of `l_tls_modid`: its bits, its count, and its offset in a `link_map`.
const TLS_MODULE_FIELD: &str = "_thread_db_link_map_l_tls_modid";

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) target: &'a Target,
    frame: Option<(&'a Thread, &'a Activation)>,
    pub(super) batch: Option<&'a RegisterBatch>,
}

impl<'a> View<'a> {
    pub fn of(target: &'a Target, thread: &'a Thread, activation: &'a Activation) -> Self {
        Self { target, frame: Some((thread, activation)), batch: None }
    }

    pub fn of_frame(target: &'a Target, frame: Option<&'a Frame>) -> Self {
        Self { target, frame: frame.map(|frame| (&frame.thread, &*frame.activation)), batch: None }
    }

    /// GPU registers then come out of the batch.
    pub fn with_batch(self, batch: &'a RegisterBatch) -> Self {
        Self { batch: Some(batch), ..self }
    }

    pub(super) fn frame(&self) -> Result<(&'a Thread, &'a Activation)> {
        self.frame.ok_or_else(|| because("No frame selected."))
    }

    pub(super) fn gpu_thread(&self) -> Result<(&'a Warp, u32)> {
        match self.frame()?.0 {
            Thread::Gpu(warp, lane) => Ok((warp, *lane)),
            Thread::Host(_) => Err(because("No GPU thread is in focus.")),
        }
    }

    /// The stack pointer as it was before this function was called.
    pub fn canonical_frame_address(&self) -> Result<u64> {
        self.thread_with_registers()?;
        let activation = self.frame()?.1;
        match &activation
            .rules()
            .ok_or_else(|| because("the function has no unwind tables"))?
            .frame_address
        {
            FrameAddress::Offset(register, offset) => {
                Ok(self.word(activation.saved(*register)?)?.wrapping_add_signed(*offset))
            }
            FrameAddress::Expression(code) => self.unwinding_address(code, None),
        }
    }

    /// Evaluates an expression of the unwind tables.
    pub fn unwinding_address(&self, code: &Expression, initial: Option<u64>) -> Result<u64> {
        let image = self.frame()?.1.image.as_ref().ok_or(Unavailable::OptimizedOut)?;
        code.address(
            &Evaluation { view: self, image, frame_base: None, is_unwinding: true },
            initial,
        )
    }

    pub(super) fn number(&self, address: Address, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..size]).map(|()| u64::from_le_bytes(bytes))
    }

    fn location(
        &self,
        image: &Image,
        code: &Expression,
        frame_base: Option<&Expression>,
    ) -> Result<Location> {
        code.evaluate(&Evaluation { view: self, image, frame_base, is_unwinding: false }, None)
    }

    /// Evaluates an expression that gives a number.
    pub(super) fn computed(
        &self,
        image: &Image,
        code: &Expression,
        frame_base: Option<&Expression>,
    ) -> Result<u64> {
        code.address(&Evaluation { view: self, image, frame_base, is_unwinding: false }, None)
    }

    fn bytes_of(&self, part: &Part, size: u64, space: Space) -> Result<Vec<u8>> {
        let size = size.min(MAX_PIECED_BYTES) as usize;
        match part {
            Part::Missing => Err(Unavailable::OptimizedOut),
            Part::Register(register) => self.variable_register(*register, size),
            Part::Value(bytes) => Ok(bytes.iter().copied().take(size).collect()),
            Part::Memory(offset) => {
                let mut bytes = vec![0; size];
                self.read(Address { space, offset: *offset }, &mut bytes).map(|()| bytes)
            }
        }
    }

    fn place(&self, location: Location, size: u64, space: Space) -> Result<Place> {
        let pieces = match location {
            Location::Whole(Part::Memory(offset)) => {
                return Ok(Place::Memory(Address { space, offset }));
            }
            Location::Whole(part) => vec![(part, size)],
            Location::Pieces(pieces) => pieces,
        };
        let mut all = Vec::new();
        for (part, size) in pieces {
            let end = (all.len() as u64).saturating_add(size).min(MAX_PIECED_BYTES);
            match self.bytes_of(&part, size, space) {
                Ok(bytes) => all.extend(bytes.into_iter().map(Some)),
                Err(Unavailable::OptimizedOut) => {}
                Err(error) => return Err(error),
            }
            all.resize(end as usize, None);
        }
        all.resize(size.min(MAX_PIECED_BYTES) as usize, None);
        if all.iter().all(Option::is_none) {
            Err(Unavailable::OptimizedOut)
        } else {
            Ok(Place::Bytes(all))
        }
    }

    fn thread_local_address(&self, image: &Image, offset: u64) -> Result<u64> {
        let (&Thread::Host(tid), Ok(process)) = (self.frame()?.0, self.target.process()) else {
            return Err(because("it is thread-local, and no host thread is in focus"));
        };
        let module = match image.origin {
            Origin::Executable(_) => 1,
            _ => {
                let field = self
                    .target
                    .images
                    .on(Side::Host)
                    .find_map(|image| image.address_of(TLS_MODULE_FIELD));
                let field = field.ok_or_else(|| {
                    because(
                        "this C library does not say where a library's thread-local variables are",
                    )
                })?;
                let offset = self.number(Address::generic(field + 8), 4)?;
                process.read_word(image.link_map.get() + offset).map_err(because)?
            }
        };
        let block = process.thread_local_block(tid, module).map_err(because)?;
        Ok(block
            .ok_or_else(|| {
                because("this thread has not yet used its library's thread-local variables")
            })?
            .wrapping_add(offset))
    }
}

impl Memory for View<'_> {
    fn read(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        self.target.read(self.frame.map(|(thread, _)| thread), address, bytes)
    }

    fn symbol_at(&self, address: u64) -> Option<String> {
        self.target.images.label(address)
    }
}

impl expr::Target<Binding> for View<'_> {
    fn locate(&self, binding: &Binding, size: u64) -> Result<Place> {
        let triple = |of: fn(&Warp, u32) -> Dim3| {
            let Dim3 { x, y, z } = self.gpu_thread().map(|(warp, lane)| of(warp, lane))?;
            Ok(Place::of_bytes([x, y, z].map(u32::to_le_bytes).as_flattened()))
        };
        let word = |word: u64| Place::of_bytes(&word.to_le_bytes());
        match binding {
            Binding::Variable { storage: Storage::OptimizedOut, .. } => {
                Err(Unavailable::OptimizedOut)
            }
            Binding::Variable { storage: Storage::Constant(bytes), space, .. } => {
                self.place(Location::Whole(Part::Value(bytes.clone())), size, *space)
            }
            Binding::Variable { storage: Storage::Computed(code), image, space, frame_base } => {
                self.place(self.location(image, code, frame_base.as_ref())?, size, *space)
            }
            Binding::ThreadIdx => triple(Warp::thread),
            Binding::BlockIdx => triple(|warp, _| warp.block),
            Binding::BlockDim => triple(|warp, _| warp.grid.block_dim),
            Binding::GridDim => triple(|warp, _| warp.grid.grid_dim),
            Binding::HostRegister(number) => {
                Ok(word(self.word(self.frame()?.1.saved((*number).into())?)?))
            }
            Binding::GpuRegister(register) => {
                Ok(Place::of_bytes(&self.gpu_register(*register)?.to_le_bytes()))
            }
            Binding::GpuPc => {
                self.frame().map(|(_, activation)| word(activation.ran_to.unwrap_or(activation.pc)))
            }
            Binding::ErrorPc => {
                let pc = self.gpu_thread()?.0.fault.and_then(|fault| fault.pc);
                pc.map(word)
                    .ok_or_else(|| because("the GPU has recorded no error PC for this warp"))
            }
            Binding::Unavailable(why) => Err(because(why)),
        }
    }

    fn write(&self, address: Address, bytes: &[u8]) -> Result<()> {
        self.target.write(self.frame.map(|(thread, _)| thread), address, bytes)
    }

    fn assign(&self, binding: &Binding, bytes: &[u8]) -> Result<()> {
        let fixed = || {
            Err(because(
                "That value is computed by the compiler or the hardware, and can't be changed.",
            ))
        };
        let (location, space) = match binding {
            Binding::Variable { storage: Storage::Computed(code), image, space, frame_base } => {
                (self.location(image, code, frame_base.as_ref())?, *space)
            }
            Binding::HostRegister(number) => {
                return self.set_variable_register((*number).into(), bytes);
            }
            Binding::GpuRegister(register) => {
                return self.set_gpu_register(*register, super::registers::word_of(bytes) as u32);
            }
            _ => return fixed(),
        };
        let pieces = match location {
            Location::Whole(part) => vec![(part, bytes.len() as u64)],
            Location::Pieces(pieces) => pieces,
        };
        if pieces.iter().any(|(part, _)| matches!(part, Part::Value(_) | Part::Missing)) {
            return fixed();
        }
        let mut rest = bytes;
        for (part, size) in pieces {
            let own = rest.split_off(..(size as usize).min(rest.len())).unwrap_or_default();
            match part {
                Part::Register(register) => self.set_variable_register(register, own)?,
                Part::Memory(offset) => self.write(Address { space, offset }, own)?,
                Part::Value(_) | Part::Missing => {}
            }
        }
        Ok(())
    }
}

struct Evaluation<'a> {
    view: &'a View<'a>,
    image: &'a Image,
    frame_base: Option<&'a Expression>,
    /// Unwind tables name hardware registers, and can't use the frame's address to find it.
    is_unwinding: bool,
}

impl Context for Evaluation<'_> {
    fn register(&self, register: RegisterNumber) -> Result<u64> {
        if self.is_unwinding || !self.image.is_gpu_code() {
            return self.view.word(self.view.frame()?.1.saved(register)?);
        }
        self.view.ptx_register(register)
    }

    fn memory(&self, address: u64, size: usize) -> Result<u64> {
        self.view.number(Address::generic(address), size)
    }

    fn frame_base(&self) -> Result<u64> {
        let code = self.frame_base.ok_or(Unavailable::OptimizedOut)?;
        code.address(&Self { frame_base: None, ..*self }, None)
    }

    fn frame_address(&self) -> Result<u64> {
        if self.is_unwinding {
            Err(Unavailable::OptimizedOut)
        } else {
            self.view.canonical_frame_address()
        }
    }

    fn run_time_address(&self, address: FileAddr) -> u64 {
        self.image.loaded(address)
    }

    fn thread_local_address(&self, offset: u64) -> Result<u64> {
        self.view.thread_local_address(self.image, offset)
    }
}
