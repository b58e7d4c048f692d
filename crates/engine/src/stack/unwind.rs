//! Finds a host frame's caller.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use debuginfo::location::RegisterNumber;
use host::cpu::{self, Cpu, Native};

use super::{Activation, Saved, apply};
use crate::evaluation::View;
use crate::target::{Target, Thread};

impl Target {
    fn saved_by_signal(&self, activation: &Activation) -> Option<Vec<(cpu::RegisterNumber, u64)>> {
        Native::signal_frame(&|| self.process().ok()?.read_word(activation.pc).ok())
    }

    /// Whether the kernel made the frame, to call a signal's handler.
    pub fn is_signal_frame(&self, activation: &Activation) -> bool {
        activation.rules().is_some_and(|rules| rules.is_signal_frame)
            || self.saved_by_signal(activation).is_some()
    }

    /// `None` for the outermost call.
    pub fn host_caller(&self, thread: &Thread, callee: &Activation) -> Result<Option<Activation>> {
        let (&Thread::Host(tid), view) = (thread, View::of(self, thread, callee)) else {
            return Ok(None);
        };
        let [pc, stack_pointer] = [Native::PC, Native::STACK_POINTER].map(RegisterNumber::from);
        let own_stack = view.word(callee.saved(stack_pointer)?)?;
        if let Some(places) = self.saved_by_signal(callee) {
            let at = |(number, offset)| {
                (RegisterNumber::from(number), Saved::Memory(own_stack.wrapping_add(offset)))
            };
            let saved = BTreeMap::from_iter(places.into_iter().map(at));
            let address = view.word(saved[&pc])?;
            return Ok(Some(Activation {
                saved: Some(saved),
                ..self.activation_at(thread, address)
            }));
        }
        // Only a function that has made no call can still have its return address in a register.
        let link = Native::LINK.filter(|_| !callee.is_suspended);
        let kept = Native::PRESERVED.iter().chain(&link).map(|&number| number.into());
        let mut saved: BTreeMap<_, _> =
            kept.filter_map(|number| Some((number, callee.saved(number).ok()?))).collect();
        let mut is_suspended = true;
        let (frame_address, return_address) = match (callee.rules(), &callee.image) {
            (Some(rules), _) => {
                let frame_address = view.canonical_frame_address()?;
                apply(&rules, &view, callee, frame_address, &mut saved);
                is_suspended = !rules.is_signal_frame;
                (frame_address, saved.get(&rules.return_address).copied())
            }
            _ if self.is_just_called(callee)? => (
                own_stack.wrapping_add(Native::return_address_depth()),
                link.map_or(Some(Saved::Memory(own_stack)), |it| saved.get(&it.into()).copied()),
            ),
            (None, Some(image)) => {
                bail!("{} has no unwind tables for {:#x}", image.name(), callee.pc)
            }
            (None, None) => bail!("no known code is at {:#x}", callee.pc),
        };
        let Some(signed) = return_address.map(|at| view.word(at)).transpose()? else {
            return Ok(None);
        };
        let address = self.process()?.unsigned_address(tid, signed);
        if address == 0 || Some(address) == self.hooks.errand_end {
            return Ok(None);
        }
        ensure!(
            !is_suspended
                || frame_address > own_stack
                || link.is_some() && frame_address == own_stack,
            "the next frame lies inside this one; the stack may be corrupt"
        );
        saved.extend([(pc, Saved::Value(address)), (stack_pointer, Saved::Value(frame_address))]);
        Ok(Some(Activation {
            is_suspended,
            saved: Some(saved),
            ..self.activation_at(thread, address)
        }))
    }

    /// Whether code with no unwind tables is known to have left the stack as its call did: after a
    /// call through a wild pointer, or in a stub of aarch64's PLT, whose head is 32 bytes long.
    fn is_just_called(&self, callee: &Activation) -> Result<bool> {
        Ok(!callee.is_suspended
            && match callee.code() {
                None => self.process()?.instruction_at(callee.pc).is_none(),
                Some((image, pc)) => {
                    let section =
                        image.module.code_section_at(pc).filter(|_| Native::LINK.is_some());
                    section
                        .is_some_and(|(name, range)| name == ".plt" && pc.0 >= range.start.0 + 32)
                }
            })
    }
}
