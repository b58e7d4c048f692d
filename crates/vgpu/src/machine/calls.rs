//! The operations that move lanes: calls, returns, exits and waits.

use protocol::FindingKind;

use super::interpreter::Next;
use super::registers::blend;
use super::warp::{Frame, Wait};
use super::{Result, Runner};
use crate::addresses::program_and_pc;
use crate::code::{Call, Callee, Code, Op, Other, Slot};
use crate::error::Error;
use crate::lanes as each_lane;

/// Of one thread's frames together: 16 MiB, which is 512 MiB for its warp.
const MAX_STACK_ROWS: u32 = 4 << 20;

impl Runner<'_> {
    #[inline(never)]
    pub(super) fn other(&mut self, op: &Op, other: &Other, lanes: u32) -> Result<Next> {
        match other {
            Other::Special(special) => self.special(op.target, *special, lanes),
            Other::Atomic(atomic) => self.atomic(op, atomic, lanes)?,
            Other::Transfer(transfer) => self.transfer(op, transfer, lanes)?,
            Other::Texel(texel) => self.texel(op, texel, lanes)?,
            Other::Fence => self.release(),
            Other::Sleep => self.sleep(op, lanes),
            Other::Call(call @ Call { callee: Callee::Printf, .. }) => self.printf(call, lanes)?,
            Other::Call(call @ Call { callee: Callee::Malloc, .. }) => self.malloc(call, lanes)?,
            Other::Call(call @ Call { callee: Callee::Free, .. }) => self.free(call, lanes)?,
            Other::Trap => {
                return self.fail(
                    FindingKind::Trap,
                    lanes,
                    "The kernel runs a trap instruction.".to_owned(),
                    Error::LAUNCH_FAILURE,
                );
            }
            Other::Unsupported(what) => {
                let message = format!("The virtual GPU does not support {what}.");
                return self.fail(FindingKind::Unsupported, lanes, message, Error::NOT_SUPPORTED);
            }
            _ => return self.move_lanes(op, other, lanes).map(|()| Next::Choose),
        }
        Ok(Next::GoOn)
    }

    fn move_lanes(&mut self, op: &Op, other: &Other, lanes: u32) -> Result {
        let (index, unguarded) = (self.warp.current, self.warp.path().lanes & !lanes);
        if unguarded != 0 {
            let passing = self.warp.split(index, unguarded);
            self.warp.paths[passing].frame.pc += 1;
        }
        match other {
            Other::Exchange(exchange) => self.arrive_for_exchange(exchange, lanes)?,
            Other::Barrier(_) => self.warp.path_mut().wait = Wait::AtBarrier,
            Other::Call(call @ Call { callee: Callee::Assert, .. }) => {
                self.assertion(call, lanes)?;
                self.exit();
            }
            Other::Call(call @ Call { callee: Callee::Function(function), .. }) => {
                self.enter(call, *function)?
            }
            Other::Call(call) => {
                let (address, program) =
                    (self.take_alike(op.sources[0], u64::MAX), self.env.world.program);
                let pc = program_and_pc(address).filter(|it| it.0 == program.number).map(|it| it.1);
                let function = pc.and_then(|pc| {
                    program.function_at(pc).filter(|&it| program.function(it).code.start == pc)
                });
                match function.filter(|&it| !program.function(it).is_kernel) {
                    Some(function) => self.enter(call, function)?,
                    None => {
                        return self.stray(format!(
                            "Call to {address:#x}, where this module has no device function."
                        ));
                    }
                }
            }
            Other::Jump(targets) => {
                let index = self.take_alike(op.sources[0], u32::MAX.into());
                let Some(&target) = targets.get(index as usize) else {
                    return self.stray(format!(
                        "Branch to entry {index} of a table of {}.",
                        targets.len()
                    ));
                };
                self.branch(self.warp.path().lanes, target);
            }
            Other::Return if !self.warp.path().callers.is_empty() => self.leave(),
            Other::Breakpoint => {
                self.warp.path_mut().frame.pc += 1;
                self.warp.is_broken = self.env.heeds_breakpoints;
            }
            _ => self.exit(),
        }
        Ok(())
    }

    fn stray(&mut self, message: String) -> Result {
        self.fail(FindingKind::OutOfBounds, self.warp.path().lanes, message, Error::ILLEGAL_ADDRESS)
    }

    /// Makes a path of the lanes that have the first one's value, and returns that.
    fn take_alike(&mut self, slot: Slot, mask: u64) -> u64 {
        let (values, lanes) =
            (self.registers(0).get_wide(slot).map(|it| it & mask), self.warp.path().lanes);
        let first = values[lanes.trailing_zeros() as usize];
        let alike = each_lane(lanes)
            .filter(|&lane| values[lane] == first)
            .fold(0, |all, lane| all | 1 << lane);
        // The others will run this operation again.
        self.warp.path_mut().is_past_breakpoint = alike != lanes;
        self.warp.current = self.warp.split(self.warp.current, alike);
        self.warp.path_mut().is_past_breakpoint = false;
        first
    }

    fn copy_row(&mut self, to: u32, (base, from): (u32, Slot)) {
        let row = match from.0 >= Slot::CONSTANT {
            true => self.env.world.program.constants[from.index()],
            false => self.warp.rows[base as usize + from.index()],
        };
        match self.warp.path().lanes {
            lanes if lanes == self.warp.alive => self.warp.rows[to as usize] = row,
            lanes => blend(&mut self.warp.rows[to as usize], &row, lanes),
        }
    }

    fn enter(&mut self, call: &Call, function: u32) -> Result {
        let (program, caller, depth) =
            (self.env.world.program, self.warp.path().frame, self.warp.path().callers.len());
        let (callee, base) = (
            program.function(function),
            caller.base + program.function(caller.function).frame_rows,
        );
        if depth >= self.env.world.max_depth || base + callee.frame_rows > MAX_STACK_ROWS {
            let message = format!(
                "The thread is {depth} calls deep. If that is meant, raise cudaLimitStackSize."
            );
            return self.fail(
                FindingKind::StackOverflow,
                self.warp.path().lanes,
                message,
                Error::ILLEGAL_ADDRESS,
            );
        }
        self.warp.reserve(base + callee.frame_rows);
        for (&(slot, rows), bytes) in call.arguments.iter().zip(&callee.parameters) {
            for row in 0..rows.min(bytes.len().div_ceil(4) as u32) {
                self.copy_row(base + bytes.start / 4 + row, (caller.base, slot.plus(row)));
            }
        }
        let (path, blame) =
            (self.warp.path_mut(), callee.is_library.then(|| caller.blame.unwrap_or(caller.pc)));
        path.callers.push(caller);
        path.frame = Frame { function, pc: callee.code.start, base, blame };
        Ok(())
    }

    fn leave(&mut self) {
        let (program, path) = (self.env.world.program, self.warp.path_mut());
        let (callee, Some(caller)) = (path.frame, path.callers.pop()) else { return };
        path.frame = Frame { pc: caller.pc + 1, ..caller };
        let results =
            call_at(&program.ops[caller.pc as usize]).into_iter().flat_map(|call| &call.results);
        for (&(slot, rows), bytes) in results.zip(&program.function(callee.function).results) {
            for row in 0..rows.min(bytes.len().div_ceil(4) as u32) {
                self.copy_row(
                    caller.base + slot.0 + row,
                    (callee.base, Slot(bytes.start / 4 + row)),
                );
            }
        }
    }

    fn exit(&mut self) {
        self.warp.alive &= !self.warp.paths.swap_remove(self.warp.current).lanes;
        self.warp.current = 0;
        self.exchange();
    }
}

pub fn call_at(op: &Op) -> Option<&Call> {
    let Code::Other(other) = &op.code else { return None };
    if let Other::Call(call) = &**other { Some(call) } else { None }
}
