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
const MAX_REGISTER_RESULT: u64 = if cfg!(target_arch = "aarch64") { 64 } else { 16 };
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
    let is_complex = matches!(ty.kind(), Kind::Base { encoding: Encoding::Complex(_), .. });
    ensure!(
        !is_complex || ty.size() <= MAX_REGISTER_RESULT,
        "where a {ty} is returned is not known"
    );
    let mut parts = Vec::new();
    let is_trivial = ty.size() <= MAX_REGISTER_RESULT && flatten(ty, 0, 0, &mut parts)?;
    // What is not trivial to copy is returned as if it were large.
    let (size, parts) = if is_trivial { (ty.size(), &parts[..]) } else { (u64::MAX, &[][..]) };
    let place = Native::result_place(size, parts);
    Ok(match place.with_context(|| format!("where a {ty} is returned is not known"))? {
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
    })
}

/// Collects the numbers that a value is made of. Returns false if it is not trivial to copy.
fn flatten(ty: &Type, offset: u64, depth: usize, parts: &mut Vec<ResultPart>) -> Result<bool> {
    ensure!(depth < MAX_NESTING && offset <= MAX_REGISTER_RESULT, "the result's type is damaged");
    let unknown = || format!("where a {ty} is returned is not known");
    ensure!(!ty.is_vector(), unknown());
    let mut inner = Vec::new();
    match ty.kind() {
        Kind::Array { element, count } => {
            let indices = 0..count.unwrap_or(0).min(MAX_REGISTER_RESULT);
            inner.extend(indices.map(|index| (element.clone(), index * element.size())));
        }
        Kind::Record(record) if record.manages_itself().with_context(unknown)? => return Ok(false),
        Kind::Record(record) => {
            for member in record.members()?.unwrap_or_default() {
                match member.position {
                    MemberPosition::Bytes(at) => inner.push((member.ty.clone(), at)),
                    MemberPosition::Bits { offset, width } => {
                        let bytes = offset / 8..(offset + u64::from(width)).div_ceil(8);
                        inner.extend(bytes.map(|at| (expr::builtin::character(), at)));
                    }
                    MemberPosition::Virtual { .. } => return Ok(false),
                }
            }
        }
        &Kind::Base { encoding: Encoding::Complex(kind), size, .. } => {
            inner.extend([0, size / 2].map(|at| (expr::builtin::float(kind), at)));
        }
        Kind::Base { encoding: Encoding::Opaque, .. } => bail!(unknown()),
        Kind::Base { name, encoding, size } => {
            // CUDA's `__half` and `__nv_bfloat16` are structs around an integer.
            let is_float = matches!(encoding, Encoding::Float(_))
                && !matches!(name.as_str(), "__half" | "__nv_bfloat16");
            parts.push(ResultPart { offset, size: *size, is_float });
        }
        _ => parts.push(ResultPart { offset, size: ty.size(), is_float: false }),
    }
    for (ty, at) in inner {
        if !flatten(&ty, offset.saturating_add(at), depth + 1, parts)? {
            return Ok(false);
        }
    }
    Ok(true)
}
