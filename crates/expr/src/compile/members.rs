//! Members, base classes, and the casts that move between them.

use debuginfo::types::{Kind, Member, MemberPosition, Space, Type};

use super::arithmetic::{self, same};
use super::operand::{Form, Operand};
use super::pointee;
use crate::code::Op;
use crate::number::Operator;
use crate::value::BitField;
use crate::{Error, Result, builtin, invalid};

/// How many base classes and anonymous members one search may visit.
const MAX_VISITS: usize = 1000;

/// `object.name`; as in gdb, `.` and `->` are interchangeable.
pub(super) fn select(object: Operand, name: &str) -> Result<Operand> {
    let object = if pointee(&object.ty).is_some() { object.dereference()? } else { object };
    let ty = object.ty.clone();
    match ty.kind() {
        Kind::Record(record) if record.members()?.is_none() => {
            invalid(format!("The type {ty} is only declared here, so its members are not known."))
        }
        Kind::Record(_) => find(object, name)?
            .ok_or_else(|| Error::Invalid(format!("There is no member named {name}."))),
        _ => invalid(format!("A value of type {ty} has no members.")),
    }
}

/// `name` may be `Base::member`.
pub(super) fn find(object: Operand, name: &str) -> Result<Option<Operand>> {
    if let Some((class, name)) = name.rsplit_once("::") {
        let is_class = |ty: &Type| debuginfo::names::matches(&ty.resolved().to_string(), class);
        return match path_to(&object.ty, &|member| member.is_base && is_class(&member.ty))? {
            _ if is_class(&object.ty) => find(object, name),
            Some(path) => find(follow(object, &path), name),
            None => Ok(None),
        };
    }
    let path = path_to(&object.ty, &|member| !member.is_base && member.name == name)?;
    path.map(|path| follow(object, &path).behind_reference()).transpose()
}

/// The members that lead to a wanted one. A class's own hide those of its bases.
fn path_to(ty: &Type, is_wanted: &dyn Fn(&Member) -> bool) -> Result<Option<Vec<Member>>> {
    let mut found: Vec<Vec<Member>> = Vec::new();
    let mut queue = vec![(ty.clone(), Vec::new())];
    for _ in 0..MAX_VISITS {
        let Some((ty, path)) = queue.pop() else { break };
        let Kind::Record(record) = ty.kind() else { continue };
        let members = record.members()?.unwrap_or_default();
        let extended = |member: &Member| [&path[..], std::slice::from_ref(member)].concat();
        match members.iter().find(|member| is_wanted(member)) {
            Some(member) => found.push(extended(member)),
            None => {
                let inner =
                    members.iter().filter(|member| member.is_base || member.name.is_empty());
                queue.extend(inner.map(|member| (member.ty.clone(), extended(member))));
            }
        }
    }
    // Paths through one virtual base lead to the same member.
    let route = |path: &Vec<Member>| -> Vec<String> {
        let shared =
            path.iter().rposition(|m| matches!(m.position, MemberPosition::Virtual { .. }));
        path[shared.unwrap_or(0)..].iter().map(|member| member.name.clone()).collect()
    };
    match &found[..] {
        [first, rest @ ..] if rest.iter().any(|other| route(other) != route(first)) => {
            invalid(format!("The name is ambiguous in {ty}: write it as BASE::NAME."))
        }
        _ => Ok(found.pop()),
    }
}

fn follow(object: Operand, path: &[Member]) -> Operand {
    path.iter().fold(object, |object, member| {
        let object = Operand { ty: member.ty.clone(), ..object };
        match member.position {
            MemberPosition::Bytes(offset) => object.then([Op::Number(offset.into()), Op::Advance]),
            MemberPosition::Virtual { slot } => object.then([Op::VirtualBase { slot }]),
            MemberPosition::Bits { offset, width } => {
                Operand { form: Form::Bits(BitField { offset, width }), ..object }
            }
        }
    })
}

fn path_to_base(derived: &Type, base: &Type) -> Result<Option<Vec<Member>>> {
    path_to(derived, &|member| member.is_base && same(&member.ty, base))
}

pub(super) fn cast(
    operand: Operand,
    ty: &Type,
    named: Option<Space>,
    reinterprets: bool,
) -> Result<Operand> {
    match ty.kind() {
        Kind::Reference { target, space, .. } => {
            cast(operand.address()?, &target.pointer_in(*space), named, reinterprets)?.dereference()
        }
        Kind::Record(_) | Kind::Array { .. } if same(&operand.ty, ty) => Ok(operand),
        Kind::Record(_) => match path_to_base(&operand.ty, ty)? {
            Some(path) => Ok(follow(operand, &path)),
            None => operand.convert(ty),
        },
        Kind::Pointer { target, space } => {
            let operand = operand.load()?;
            let Some((source, source_space)) = pointee(&operand.ty) else {
                return operand.convert(ty);
            };
            // A pointer stays in its address space unless the cast names another.
            let ty = if named.is_some() || *space == source_space {
                ty.clone()
            } else {
                target.pointer_in(source_space)
            };
            let source = source.clone();
            let moved =
                if reinterprets { operand } else { move_in_hierarchy(operand, &source, target)? };
            Ok(Operand { ty, ..moved })
        }
        _ => operand.convert(ty),
    }
}

/// Adjusts a pointer that is cast to a base or a derived class. Null stays null.
fn move_in_hierarchy(pointer: Operand, from: &Type, to: &Type) -> Result<Operand> {
    let on_stack = Operand { code: Vec::new(), ..pointer.clone() };
    let moved = if let Some(path) = path_to_base(from, to)? {
        follow(on_stack.dereference()?, &path).address()?
    } else if let Some(path) = path_to_base(to, from)? {
        let offsets = path.iter().map(|member| match member.position {
            MemberPosition::Bytes(offset) => Ok(u128::from(offset)),
            _ => invalid("A pointer can't be cast down from a virtual base."),
        });
        let address = builtin::integer(8, false);
        let offset = Operand::number(address.clone(), offsets.sum::<Result<_>>()?);
        arithmetic::apply(Operator::Subtract, on_stack.convert(&address)?, offset)?
    } else {
        return Ok(pointer);
    };
    Ok(pointer.then([Op::Duplicate, Op::SkipIfZero(moved.code.len())]).then(moved.code))
}
