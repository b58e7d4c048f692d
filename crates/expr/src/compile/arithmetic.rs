//! Operators on numbers and pointers, and assignment.

use debuginfo::types::{FloatKind, Kind, Type};

use super::operand::{Form, Operand};
use super::{is_integer, pointee};
use crate::code::Op;
use crate::number::{Operator, Scalar};
use crate::{Result, builtin, invalid};

/// The integer promotions.
pub(super) fn promote(operand: Operand) -> Result<Operand> {
    let is_narrow_field = operand.bit_field().is_some_and(|field| field.width < 32);
    let operand = operand.load()?;
    match operand.scalar()? {
        _ if pointee(&operand.ty).is_some() => invalid("That operator does not take a pointer."),
        Scalar::Integer { size, .. } if size < 4 || is_narrow_field => {
            operand.convert(&builtin::int())
        }
        Scalar::Integer { size, signed } => match operand.ty.kind() {
            // The values of an enumeration without a stated type fit an `int`.
            Kind::Enum(all)
                if size == 4 && all.enumerators.iter().all(|e| e.1 <= i32::MAX.into()) =>
            {
                operand.convert(&builtin::int())
            }
            _ => operand.convert(&builtin::integer(size.into(), signed)),
        },
        Scalar::Float(_) => Ok(operand),
    }
}

/// The usual arithmetic conversions.
fn balance(left: Operand, right: Operand) -> Result<(Operand, Operand)> {
    let (left, right) = (promote(left)?, promote(right)?);
    let rank = |scalar| match scalar {
        Scalar::Integer { size, signed } => (false, u64::from(size), !signed),
        Scalar::Float(_) => (true, scalar.size(), false),
    };
    let (a, b) = (left.scalar()?, right.scalar()?);
    let mut common = if rank(a) >= rank(b) { left.ty.clone() } else { right.ty.clone() };
    // Half precision can't hold most integers, and its two formats can't hold each other.
    if a != b && common.size() == 2 {
        common = builtin::float(FloatKind::Single);
    }
    Ok((left.convert(&common)?, right.convert(&common)?))
}

/// The code for an index times an element's size.
pub(super) fn scaled(index: Operand, size: u64) -> Result<Vec<Op>> {
    let index = index.integer()?.convert(&builtin::integer(8, true))?;
    Ok(index.then([Op::Number(size.into()), Op::Apply(Operator::Multiply, Scalar::OFFSET)]).code)
}

fn decayed(operand: Operand) -> Result<Operand> {
    match operand.ty.kind() {
        Kind::Array { .. } | Kind::Function { .. } | Kind::Pointer { .. } => operand.load(),
        _ => Ok(operand),
    }
}

pub(super) fn apply(operator: Operator, left: Operand, right: Operand) -> Result<Operand> {
    let (left, right) = (decayed(left)?, decayed(right)?);
    if pointee(&left.ty).is_some() || pointee(&right.ty).is_some() {
        return apply_to_pointers(operator, left, right);
    }
    if !(operator.takes_floats() || is_integer(&left.ty) && is_integer(&right.ty)) {
        return invalid("That operator takes only integers.");
    }
    let (left, right) = match operator {
        Operator::ShiftLeft | Operator::ShiftRight => (promote(left)?, promote(right)?),
        _ => balance(left, right)?,
    };
    let ty = if operator.compares() { builtin::boolean() } else { left.ty.clone() };
    let op = Op::Apply(operator, left.scalar()?);
    Ok(Operand { ty, ..left.then(right.code).then([op]) })
}

fn apply_to_pointers(operator: Operator, left: Operand, right: Operand) -> Result<Operand> {
    let stride = |operand: &Operand| pointee(&operand.ty).map(|(target, _)| target.size());
    let op = Op::Apply(operator, Scalar::ADDRESS);
    match (operator, stride(&left), stride(&right)) {
        (_, Some(0), _) if !operator.compares() => {
            invalid(format!("The size of what {} points to is not known.", left.ty))
        }
        (Operator::Add, None, Some(_)) => apply_to_pointers(operator, right, left),
        (Operator::Add | Operator::Subtract, Some(size), None) => {
            Ok(left.then(scaled(right, size)?).then([op]))
        }
        (Operator::Subtract, Some(size), Some(other)) if size == other => {
            let right = right.convert(&left.ty)?;
            let divide = [
                Op::Apply(operator, Scalar::OFFSET),
                Op::Number(size.into()),
                Op::Apply(Operator::Divide, Scalar::OFFSET),
            ];
            Ok(Operand { ty: builtin::integer(8, true), ..left.then(right.code).then(divide) })
        }
        _ if operator.compares() => {
            let ty = if stride(&left).is_some() { left.ty.clone() } else { right.ty.clone() };
            let both = left.convert(&ty)?.then(right.convert(&ty)?.code);
            Ok(Operand { ty: builtin::boolean(), ..both.then([op]) })
        }
        _ => invalid(format!("That operator does not take {} and {}.", left.ty, right.ty)),
    }
}

/// `test ? then : otherwise`
pub(super) fn choose(test: Operand, then: Operand, otherwise: Operand) -> Result<Operand> {
    let (then, otherwise) = (decayed(then)?, decayed(otherwise)?);
    let (then, otherwise) = match (then.form, otherwise.form) {
        (Form::Object(a), Form::Object(b)) if a == b && same(&then.ty, &otherwise.ty) => {
            (then, otherwise)
        }
        _ if pointee(&then.ty).is_some() || same(&then.ty, &otherwise.ty) => {
            let otherwise = otherwise.convert(&then.ty)?;
            (then.load()?, otherwise)
        }
        _ if pointee(&otherwise.ty).is_some() => (then.convert(&otherwise.ty)?, otherwise),
        _ => balance(then, otherwise)?,
    };
    let test = test.truth()?.then([Op::SkipIfZero(then.code.len() + 1)]);
    Ok(then.after(test.code).then([Op::Skip(otherwise.code.len())]).then(otherwise.code))
}

pub(super) fn assign(left: Operand, operator: Option<Operator>, right: Operand) -> Result<Operand> {
    if matches!(left.form, Form::Number) {
        return invalid("Left operand of assignment is not an lvalue.");
    }
    let Some(scalar) = Scalar::of(&left.ty) else {
        if operator.is_some() || !same(&left.ty, &right.ty) {
            return invalid(format!(
                "A value of type {} can't be assigned to {}.",
                right.ty, left.ty
            ));
        }
        let size = left.ty.size();
        return Ok(right.after(left.code).then([Op::Copy { size }]));
    };
    let new = match operator {
        None => right,
        Some(operator) => {
            let old = Operand { code: vec![Op::Duplicate], ty: left.ty.clone(), form: left.form };
            if pointee(&right.ty).is_some() {
                return invalid("That operator does not take a pointer on its right.");
            }
            apply(operator, old, right)?
        }
    };
    let store = Op::Store(scalar, left.bit_field());
    Ok(new.convert(&left.ty)?.after(left.code).then([store]))
}

pub(super) fn same(a: &Type, b: &Type) -> bool {
    a.size() == b.size() && a.resolved().to_string() == b.resolved().to_string()
}
