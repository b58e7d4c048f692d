//! A frame's registers: the hardware's, wherever callees have saved them, and PTX's on top.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};

use debuginfo::device::{self, Slot};
use debuginfo::location::RegisterNumber;
use debuginfo::types::Space;
use expr::{Address, Memory, Target as _, Unavailable};
use gpu::{Gpu, LANES, LaneId, Register, WarpId};

use super::View;
use super::view::Result;
use crate::stack::{GPU_STACK_POINTER, Saved};
use crate::target::{Thread, because};

/// Lets one condition be tested on many threads with few calls to the GPU. A read that misses
/// fails and is noted; after [`RegisterBatch::fetch`], the test can be made again.
#[derive(Default)]
pub(crate) struct RegisterBatch {
    known: HashMap<(WarpId, Register), (u32, [u32; LANES as usize])>,
    wanted: RefCell<HashMap<Register, BTreeMap<WarpId, u32>>>,
    missed: Cell<bool>,
}

impl RegisterBatch {
    fn get(&self, LaneId { warp, lane }: LaneId, register: Register) -> Result<u32> {
        if let Some((_, values)) =
            self.known.get(&(warp, register)).filter(|(lanes, _)| lanes >> lane & 1 != 0)
        {
            return Ok(values[lane as usize]);
        }
        *self.wanted.borrow_mut().entry(register).or_default().entry(warp).or_default() |=
            1 << lane;
        self.missed.set(true);
        Err(Unavailable::Because(String::new()))
    }

    /// Whether a read has missed since the last call.
    pub fn take_miss(&self) -> bool {
        self.missed.take()
    }

    pub fn fetch(&mut self, gpu: &dyn Gpu) -> gpu::Result<()> {
        for (register, warps) in self.wanted.take() {
            let warps = Vec::from_iter(warps);
            for (&(warp, lanes), values) in warps.iter().zip(gpu.registers(&warps, register)?) {
                let known = self.known.entry((warp, register)).or_default();
                known.0 |= lanes;
                gpu::bits(lanes).for_each(|lane| known.1[lane as usize] = values[lane as usize]);
            }
        }
        Ok(())
    }
}

pub(super) fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn local(offset: u64) -> Address {
    Address { space: Space::Local, offset }
}

fn host_number(register: RegisterNumber) -> Result<host::cpu::RegisterNumber> {
    register.try_into().map_err(|_| unknown_register())
}

fn unknown_register() -> Unavailable {
    because("it is in a kind of register that is not supported")
}

fn general(register: RegisterNumber) -> Result<Register> {
    match Slot::from_number(register) {
        Slot::Register(index) => Ok(Register::General(index)),
        Slot::Predicate(index) => Ok(Register::Predicate(index)),
        Slot::UniformRegister(index) => Ok(Register::Uniform(index)),
        Slot::UniformPredicate(index) => Ok(Register::UniformPredicate(index)),
        _ => Err(unknown_register()),
    }
}

fn number_of(register: Register) -> RegisterNumber {
    let slot = match register {
        Register::General(index) => Slot::Register(index),
        Register::Predicate(index) => Slot::Predicate(index),
        Register::Uniform(index) => Slot::UniformRegister(index),
        Register::UniformPredicate(index) => Slot::UniformPredicate(index),
    };
    slot.number().unwrap_or_default()
}

impl View<'_> {
    /// A hardware register's low 64 bits.
    pub fn word(&self, saved: Saved) -> Result<u64> {
        match (self.thread_with_registers()?, saved) {
            (_, Saved::Value(value)) => Ok(value),
            (Thread::Host(_), Saved::Memory(address)) => self.number(Address::generic(address), 8),
            (Thread::Gpu(..), Saved::Memory(address)) => self.number(local(address), 4),
            (&Thread::Host(tid), Saved::Register(register)) => {
                Ok(word_of(&self.host_register(tid, register)?))
            }
            (Thread::Gpu(warp, lane), Saved::Register(register)) => {
                let register = general(register)?;
                if let Some(batch) = self.batch {
                    return batch.get(warp.lane(*lane), register).map(u64::from);
                }
                let values = self
                    .target
                    .gpu()
                    .map_err(because)?
                    .backend
                    .registers(&[(warp.id, 1 << lane)], register);
                Ok(values.map_err(because)?[0][*lane as usize].into())
            }
        }
    }

    pub(super) fn thread_with_registers(&self) -> Result<&Thread> {
        match self.frame()?.0 {
            Thread::Gpu(warp, lane) if warp.is_in_driver(*lane) => {
                Err(because("the thread is in a routine of the driver's, which has its registers"))
            }
            thread => Ok(thread),
        }
    }

    fn host_register(&self, tid: host::Tid, register: RegisterNumber) -> Result<Vec<u8>> {
        let bytes = self.target.process().map_err(because)?.register(tid, host_number(register)?);
        bytes.map_err(because)?.ok_or_else(unknown_register)
    }

    fn set_saved(&self, saved: Saved, bytes: &[u8]) -> Result<()> {
        match (self.thread_with_registers()?, saved) {
            (_, Saved::Value(_)) => {
                Err(because("That register is computed in this frame, and can't be changed."))
            }
            (Thread::Host(_), Saved::Memory(address)) => {
                self.write(Address::generic(address), bytes)
            }
            (Thread::Gpu(..), Saved::Memory(address)) => self.write(local(address), bytes),
            (&Thread::Host(tid), Saved::Register(register)) => self
                .target
                .process_mut()
                .map_err(because)?
                .set_register(tid, host_number(register)?, bytes)
                .map_err(because),
            (Thread::Gpu(warp, lane), Saved::Register(register)) => {
                let gpu = &self.target.gpu().map_err(because)?.backend;
                gpu.set_register(warp.lane(*lane), general(register)?, word_of(bytes) as u32)
                    .map_err(because)
            }
        }
    }

    pub fn gpu_register(&self, register: Register) -> Result<u32> {
        self.thread_with_registers()?;
        Ok(self.word(self.frame()?.1.saved(number_of(register))?)? as u32)
    }

    pub(super) fn set_gpu_register(&self, register: Register, value: u32) -> Result<()> {
        self.set_saved(self.frame()?.1.saved(number_of(register))?, &value.to_le_bytes())
    }

    /// The register that a variable's location names. It may hold fewer than `size` bytes.
    pub fn variable_register(&self, register: RegisterNumber, size: usize) -> Result<Vec<u8>> {
        let (thread, activation) = self.frame()?;
        let mut bytes = Vec::new();
        match *thread {
            Thread::Host(tid) => match activation.saved(register)? {
                Saved::Register(live) => bytes = self.host_register(tid, live)?,
                saved => bytes.extend(self.word(saved)?.to_le_bytes()),
            },
            Thread::Gpu(..) => {
                for word in 0..size.div_ceil(4) {
                    bytes.extend(self.read_slot(self.slot(register, word as u32)?)?.to_le_bytes());
                }
            }
        }
        bytes.truncate(size);
        Ok(bytes)
    }

    pub(super) fn set_variable_register(
        &self,
        register: RegisterNumber,
        bytes: &[u8],
    ) -> Result<()> {
        let (thread, activation) = self.frame()?;
        if let Thread::Host(_) = thread {
            return self.set_saved(activation.saved(register)?, bytes);
        }
        let (_, map, pc) = self.register_map()?;
        let words = (0..).zip(bytes.chunks(4));
        let slots: Result<Vec<_>> =
            words.clone().map(|(word, _)| self.slot(register, word)).collect();
        slots?;
        for (word, bytes) in words {
            // The compiler may be keeping several copies.
            for slot in map.slots(register, word, pc) {
                // Only its own bytes: two 16-bit values may share a register.
                let mut whole = self.read_slot(slot)?.to_le_bytes();
                whole[..bytes.len()].copy_from_slice(bytes);
                self.write_slot(slot, u32::from_le_bytes(whole))?;
            }
        }
        Ok(())
    }

    /// A PTX register of 32 or 64 bits.
    pub fn ptx_register(&self, register: RegisterNumber) -> Result<u64> {
        let size = if self.register_map()?.1.is_wide(register) { 8 } else { 4 };
        Ok(word_of(&self.variable_register(register, size)?))
    }

    fn register_map(
        &self,
    ) -> Result<(&crate::images::Image, &device::RegisterMap, debuginfo::FileAddr)> {
        let (image, pc) = self.frame()?.1.code().ok_or(Unavailable::OptimizedOut)?;
        Ok((image, image.module.register_map(pc).ok_or(Unavailable::OptimizedOut)?, pc))
    }

    fn slot(&self, register: RegisterNumber, word: u32) -> Result<Slot> {
        let (image, map, pc) = self.register_map()?;
        let ran_to = self.frame()?.1.ran_to.map(|end| image.in_file(end));
        let mut slots = map.slots(register, word, pc).into_iter();
        slots.find(|&slot| !ran_to.is_some_and(|end| map.is_overwritten(slot, pc, end))).ok_or_else(
            || {
                if image.is_virtual() {
                    because(super::UNASSIGNED)
                } else {
                    Unavailable::OptimizedOut
                }
            },
        )
    }

    fn local_address(&self, slot: Slot) -> Result<Option<Address>> {
        Ok(match slot {
            Slot::Local(address) => Some(local(address.into())),
            Slot::InFrame(depth) => {
                let end = self.gpu_register(Register::General(GPU_STACK_POINTER))?;
                Some(local(end.wrapping_sub(depth).into()))
            }
            Slot::Spilled { register, offset } => Some(local(
                u64::from(self.gpu_register(Register::General(register))?) + u64::from(offset),
            )),
            _ => None,
        })
    }

    fn read_slot(&self, slot: Slot) -> Result<u32> {
        if let Some(address) = self.local_address(slot)? {
            let mut bytes = [0; 4];
            return self.read(address, &mut bytes).map(|()| u32::from_le_bytes(bytes));
        }
        match slot {
            Slot::HalfRegister { register, high } => {
                Ok(self.gpu_register(Register::General(register))? >> (16 * u32::from(high))
                    & 0xffff)
            }
            _ => self.gpu_register(general(slot.number().ok_or_else(unknown_register)?)?),
        }
    }

    fn write_slot(&self, slot: Slot, value: u32) -> Result<()> {
        if let Some(address) = self.local_address(slot)? {
            return self.write(address, &value.to_le_bytes());
        }
        match slot {
            Slot::HalfRegister { register, high } => {
                let (register, shift) = (Register::General(register), 16 * u32::from(high));
                self.set_gpu_register(
                    register,
                    self.gpu_register(register)? & !(0xffff << shift) | (value & 0xffff) << shift,
                )
            }
            _ => {
                self.set_gpu_register(general(slot.number().ok_or_else(unknown_register)?)?, value)
            }
        }
    }
}
