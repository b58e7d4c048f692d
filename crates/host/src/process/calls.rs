//! Stands in for a function of the program's: holds a thread at its start, reads its arguments,
//! has the thread call other functions, and returns for it.

use super::{Event, Process};
use crate::cpu::{ArgumentPlace, ArgumentsTaken, Cpu, Native, Registers};
use crate::{Error, Result, Tid, sys};

/// Code may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;

/// The arguments of the call that a thread has just made, in order.
pub struct Arguments<'a> {
    process: &'a Process,
    registers: Registers,
    taken: ArgumentsTaken,
}

pub enum Argument {
    Word(u64),
    /// A pointer to a copy of these on the thread's stack.
    Bytes(Vec<u8>),
}

impl Arguments<'_> {
    /// An integer, a pointer, or a struct of those. What the stack does not have is zero.
    pub fn take(&mut self, size: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        match Native::next_argument(size, &mut self.taken) {
            ArgumentPlace::Registers(all) => bytes.extend(
                all.iter().flat_map(|&it| self.registers.get(it).unwrap_or(0).to_ne_bytes()),
            ),
            ArgumentPlace::Stack(offset) => {
                bytes.resize(size, 0);
                self.process.read_some(self.registers.stack_pointer() + offset, &mut bytes);
            }
            ArgumentPlace::PointedAt => {
                bytes.resize(size, 0);
                self.process.read_some(self.word(), &mut bytes);
            }
        }
        bytes.truncate(size);
        bytes
    }

    /// Where to put a large result. It must be asked for first.
    pub fn result_address(&mut self) -> u64 {
        Native::RESULT_ADDRESS.and_then(|it| self.registers.get(it)).unwrap_or_else(|| self.word())
    }

    pub fn word(&mut self) -> u64 {
        self.take(8).first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }
}

impl Process {
    /// The threads that have been reported at an address and would go on from there.
    pub fn arrivals(&self) -> Vec<(Tid, u64)> {
        let free = self.threads.iter().filter(|(_, thread)| !thread.is_held);
        let reported = free.filter_map(|(&tid, thread)| Some((tid, thread.reported_at?)));
        reported.filter(|&(tid, pc)| self.registers(tid).is_ok_and(|it| it.pc() == pc)).collect()
    }

    pub fn arguments(&self, tid: Tid) -> Result<Arguments<'_>> {
        Ok(Arguments { process: self, registers: self.registers(tid)?, taken: Default::default() })
    }

    /// A stopped thread stays so, until [`Self::return_from_call`] or [`Self::start_call`].
    pub fn hold(&mut self, tid: Tid) {
        self.threads.entry(tid).and_modify(|thread| thread.is_held = true);
    }

    pub fn return_from_call(&mut self, tid: Tid, result: u64) -> Result<()> {
        let mut registers = self.registers(tid)?;
        let stack = registers.stack_pointer();
        let link = Native::LINK.and_then(|link| registers.get(link));
        registers.set(Native::PC, link.map_or_else(|| self.read_word(stack), Ok)?);
        registers.set(Native::STACK_POINTER, stack + Native::return_address_depth());
        registers.set(Native::RESULT, result);
        self.set_registers(tid, registers)?;
        let thread = self.threads.get_mut(&tid).ok_or(Error::NoThread(tid))?;
        if thread.step_depth.take_if(|depth| *depth == thread.errands.len()).is_some() {
            self.events.push_back(Event::Stepped { tid });
        }
        self.release(tid);
        Ok(())
    }

    /// Has a held thread call a function, which returns to `back`. A trap must be there.
    pub fn start_call(
        &mut self,
        tid: Tid,
        function: u64,
        arguments: Vec<Argument>,
        back: u64,
    ) -> Result<()> {
        let held = self.registers(tid)?;
        let (mut registers, mut stack) = (held.clone(), held.stack_pointer() - RED_ZONE);
        // On x86_64 it tells a variadic function how many vector registers hold arguments.
        registers.set(Native::RESULT, 0);
        for (argument, &register) in arguments.into_iter().zip(Native::ARGUMENTS) {
            let word = match argument {
                Argument::Word(word) => word,
                Argument::Bytes(bytes) => {
                    stack = (stack - bytes.len() as u64) & !15;
                    self.memory.write(stack, &bytes).map(|()| stack)?
                }
            };
            registers.set(register, word);
        }
        stack = (stack & !15) - Native::return_address_depth();
        match Native::LINK {
            Some(link) => registers.set(link, back),
            None => self.memory.write(stack, &back.to_ne_bytes())?,
        }
        registers.set(Native::STACK_POINTER, stack);
        registers.set(Native::PC, function);
        self.set_registers(tid, registers)?;
        self.threads.get_mut(&tid).ok_or(Error::NoThread(tid))?.errands.push(held);
        self.release(tid);
        Ok(())
    }

    /// For a thread that is at `back`: holds it as it was, and gives the function's result.
    /// `None` if it was on no such call.
    pub fn end_call(&mut self, tid: Tid) -> Result<Option<u64>> {
        let result = self.registers(tid)?.get(Native::RESULT);
        let Some(held) = self.threads.get_mut(&tid).and_then(|thread| thread.errands.pop()) else {
            return Ok(None);
        };
        self.hold(tid);
        self.set_registers(tid, held).map(|()| result)
    }

    fn set_registers(&mut self, tid: Tid, registers: Registers) -> Result<()> {
        sys::set_register_set(tid, libc::NT_PRSTATUS, &registers.0)?;
        self.threads.get_mut(&tid).ok_or(Error::NoThread(tid))?.registers = registers.into();
        Ok(())
    }

    fn release(&mut self, tid: Tid) {
        self.threads.entry(tid).and_modify(|it| (it.is_held, it.reported_at) = (false, None));
        self.continue_if_running(tid);
    }
}
