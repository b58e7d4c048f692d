//! Branches, calls and fences.

use ptx::syntax::Operand;

use super::form::{Form, Type};
use super::frame::Named;
use super::{Decoder, Result, UNKNOWN, Unsupported};
use crate::code::{Call, Callee, Code, Other, Slot};
use crate::program::Symbol;

impl Decoder<'_> {
    pub(super) fn control(&mut self, form: &mut Form<'_>) -> Result {
        form.ignore(&["uni", "idx"]);
        let mut source = Slot(0);
        let other = match form.name {
            "bra" => {
                let [target] = self.labels(form.operand(0)?)?[..] else { return Err(UNKNOWN) };
                self.emit(Code::Branch(target), Slot(0), &[]);
                return Ok(());
            }
            "brx" => {
                source = self.source(form.operand(0)?, Type::U32)?;
                Other::Jump(self.labels(form.operand(1)?)?)
            }
            "call" => Other::Call(self.call(form.operands, &mut source)?),
            "ret" => Other::Return,
            "exit" => Other::Exit,
            "trap" => Other::Trap,
            "brkpt" => Other::Breakpoint,
            "nanosleep" => {
                source = self.source(form.operand(0)?, Type::U32)?;
                Other::Sleep
            }
            // Launches never overlap, so one that depends on another has nothing to wait for.
            _ => {
                form.ignore_all();
                Other::Fence
            }
        };
        self.emit_other(other, Slot(0), &[source]);
        Ok(())
    }

    fn labels(&self, operand: &Operand<'_>) -> Result<Vec<u32>> {
        let Operand::Name(name, 0) = operand else { return Err(UNKNOWN) };
        if let Some(Named::Labels(all)) = self.frame.find(name) { Ok(all) } else { Err(UNKNOWN) }
    }

    fn call(&mut self, operands: &[Operand<'_>], pointer: &mut Slot) -> Result<Call> {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let [function @ Operand::Name(name, 0), rest @ ..] = rest else { return Err(UNKNOWN) };
        let arguments =
            if let [Operand::List(arguments), ..] = rest { &arguments[..] } else { &[] };
        let callee = match (self.symbol(name), *name, arguments.len()) {
            _ if self.register(function).is_some() => {
                (*pointer, self.function.calls_indirectly) =
                    (self.source(function, Type::U64)?, true);
                Callee::Indirect
            }
            (Some(Symbol::Function(index)), ..) => {
                self.function.callees.push(index);
                Callee::Function(index)
            }
            (_, "vprintf", 2) => Callee::Printf,
            (_, "malloc", 1) => Callee::Malloc,
            (_, "free", 1) => Callee::Free,
            (_, "__assertfail", 5) => Callee::Assert,
            _ if name.starts_with("__cudaCDP") || name.starts_with("cuda") => {
                return Err(Unsupported(Some(format!("the device runtime (`{name}`)"))));
            }
            _ => {
                return Err(Unsupported(Some(format!(
                    "`{name}`, which no PTX of the program defines"
                ))));
            }
        };
        let rows = |decoder: &mut Self, operand: &Operand<'_>| match operand {
            Operand::Name(name, 0) => match decoder.frame.find(name) {
                Some(Named::InFrame(bytes)) => {
                    Ok((Slot(bytes.start / 4), bytes.len().div_ceil(4) as u32))
                }
                _ => decoder.register(operand).ok_or(UNKNOWN),
            },
            _ => Ok((decoder.source(operand, Type::U64)?, 2)),
        };
        if results.iter().any(|it| !matches!(it, Operand::Name(..))) {
            return Err(UNKNOWN);
        }
        let arguments = arguments.iter().map(|it| rows(self, it)).collect::<Result<_>>()?;
        Ok(Call {
            callee,
            arguments,
            results: results.iter().map(|it| rows(self, it)).collect::<Result<_>>()?,
        })
    }
}
