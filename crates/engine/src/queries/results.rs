//! The value that a function has just returned.

use anyhow::{Context, Result, bail, ensure};
use debuginfo::types::{Encoding, Kind, MemberPosition, Type};
use expr::{Address, Place, Value};
use host::cpu::{Cpu, Native, ResultPart, ResultPlace};
use protocol::{Format, Value as Shown};

use crate::Engine;
use crate::evaluation::View;
use crate::target::Thread;

/// A GPU function returns a number in this register and the next.
const GPU_RESULT: u32 = 4;
/// Anything larger is returned in memory, whatever it is made of.
const MAX_REGISTER_RESULT: u64 = 64;
const MAX_NESTING: usize = 64;

impl Engine {
    /// With its number in the history; `None` for `void`.
    pub(crate) fn returned_value(&mut self, thread: &Thread, ty: &Type) -> Option<(usize, Shown)> {
        if let Kind::Void = ty.kind() {
            return None;
        }
        let read = || -> Result<(Value, Shown)> {
            let activation = self.target.innermost(thread)?;
            let view = View::of(&self.target, thread, &activation);
            let place = if let Thread::Host(_) = thread {
                host_place(&view, ty)?
            } else {
                gpu_place(&view, ty)?
            };
            let value = Value { ty: ty.clone(), place };
            Ok((value.snapshot(&view)?, expr::inspect(&value, &view, self.style(Format::Natural))?))
        };
        Some(match read() {
            Ok((value, shown)) => (self.remember(Some(value)), shown),
            Err(error) => (self.remember(None), Shown::Unavailable(error.to_string())),
        })
    }
}

fn gpu_place(view: &View<'_>, ty: &Type) -> Result<Place> {
    ensure!(
        !matches!(ty.kind(), Kind::Record(_)) && ty.size() <= 8,
        "where a GPU function returns a {ty} is not documented"
    );
    let mut bytes = Vec::new();
    for word in 0..ty.size().div_ceil(4) as u32 {
        bytes.extend(view.gpu_register(gpu::Register::General(GPU_RESULT + word))?.to_le_bytes());
    }
    Ok(Place::of_bytes(&bytes[..ty.size() as usize]))
}

fn host_place(view: &View<'_>, ty: &Type) -> Result<Place> {
    let mut parts = Vec::new();
    if ty.size() <= MAX_REGISTER_RESULT {
        flatten(ty, 0, ty.size() <= 16, 0, &mut parts)?;
    }
    Ok(
        match Native::result_place(ty.size(), &parts)
            .with_context(|| format!("where a {ty} is returned is not known"))?
        {
            ResultPlace::PointedAt(register) => Place::Memory(Address::generic(
                view.word(crate::stack::Saved::Register(register.into()))?,
            )),
            ResultPlace::Registers(registers) => {
                let mut bytes = Vec::new();
                for (register, size) in registers {
                    bytes.extend(view.variable_register(register.into(), size)?);
                }
                Place::of_bytes(&bytes)
            }
        },
    )
}

/// `may_be_in_registers` is false where a class's constructors make no difference.
fn flatten(
    ty: &Type,
    offset: u64,
    may_be_in_registers: bool,
    depth: usize,
    parts: &mut Vec<ResultPart>,
) -> Result<()> {
    ensure!(depth < MAX_NESTING && offset <= MAX_REGISTER_RESULT, "the result's type is damaged");
    let mut inner = |ty: &Type, at: u64| {
        flatten(ty, offset.saturating_add(at), may_be_in_registers, depth + 1, parts)
    };
    match ty.kind() {
        Kind::Array { element, count } => (0..count.unwrap_or(0).min(MAX_REGISTER_RESULT))
            .try_for_each(|index| inner(element, index * element.size())),
        Kind::Record(record) if may_be_in_registers && record.may_manage_itself() => {
            bail!("whether a {ty} is returned in registers depends on its constructors")
        }
        Kind::Record(record) => {
            record.members()?.unwrap_or_default().iter().try_for_each(|member| {
                match member.position {
                    MemberPosition::Bytes(at) => inner(&member.ty, at),
                    MemberPosition::Bits { offset, width } => {
                        let bytes = offset / 8..(offset + u64::from(width)).div_ceil(8);
                        bytes.into_iter().try_for_each(|at| inner(&expr::builtin::character(), at))
                    }
                    MemberPosition::Virtual { .. } => Ok(()),
                }
            })
        }
        &Kind::Base { encoding: Encoding::Complex(kind), size, .. } => {
            ensure!(size <= 16, "where a {ty} is returned is not known");
            [0, size / 2].into_iter().try_for_each(|at| inner(&expr::builtin::float(kind), at))
        }
        Kind::Base { encoding: Encoding::Opaque, .. } => {
            bail!("where a {ty} is returned is not known")
        }
        Kind::Base { name, .. } if name.starts_with("__half") || name.starts_with("__nv_") => {
            bail!("whether a {ty} is returned in registers depends on its constructors")
        }
        kind => {
            let is_float = matches!(kind, Kind::Base { encoding: Encoding::Float(_), .. });
            parts.push(ResultPart { offset, size: ty.size(), is_float });
            Ok(())
        }
    }
}
