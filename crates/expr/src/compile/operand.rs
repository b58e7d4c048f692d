//! A compiled part of an expression, and the conversions that C++ applies to it.

use debuginfo::types::{Encoding, Kind, Space, Type};

use super::{is_integer, pointee};
use crate::code::Op;
use crate::number::{Operator, Scalar};
use crate::value::BitField;
use crate::{Error, Place, Result, Value, builtin, invalid};

/// What the code leaves on the stack.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Number,
    Object(Space),
    /// The object is the record that holds the field.
    Bits(BitField),
}

#[derive(Clone)]
pub(super) struct Operand {
    pub code: Vec<Op>,
    pub ty: Type,
    pub form: Form,
}

impl Operand {
    pub fn number(ty: Type, number: u128) -> Self {
        Self { code: vec![Op::Number(number)], ty, form: Form::Number }
    }

    pub fn int(number: i32) -> Self {
        Self::number(builtin::int(), number as u128)
    }

    pub fn known(value: &Value) -> Self {
        let space =
            if let Place::Memory(address) = value.place { address.space } else { Space::Generic };
        Self {
            code: vec![Op::Object(value.place.clone())],
            ty: value.ty.clone(),
            form: Form::Object(space),
        }
    }

    pub fn then(mut self, code: impl IntoIterator<Item = Op>) -> Self {
        self.code.extend(code);
        self
    }

    pub fn after(self, mut code: Vec<Op>) -> Self {
        code.extend(self.code);
        Self { code, ..self }
    }

    pub fn scalar(&self) -> Result<Scalar> {
        let message = || format!("A value of type {} is not a number or a pointer.", self.ty);
        Scalar::of(&self.ty).ok_or_else(|| Error::Invalid(message()))
    }

    pub fn bit_field(&self) -> Option<BitField> {
        if let Form::Bits(field) = self.form { Some(field) } else { None }
    }

    pub fn without_bit_field(self) -> Result<Self> {
        if self.bit_field().is_some() { self.load() } else { Ok(self) }
    }

    /// A reference stands for what it refers to.
    pub fn behind_reference(self) -> Result<Self> {
        let Kind::Reference { target, space, .. } = self.ty.kind() else { return Ok(self) };
        Self { ty: target.pointer_in(*space), ..self }.dereference()
    }

    /// As a number. Arrays and functions become pointers.
    pub fn load(self) -> Result<Self> {
        match (self.form, self.ty.kind()) {
            (Form::Number, _) => Ok(self),
            (_, Kind::Array { element, .. }) => Self { ty: element.clone(), ..self }.address(),
            (_, Kind::Function { .. }) => self.address(),
            _ => {
                let load = Op::Load(self.scalar()?, self.bit_field());
                Ok(Self { form: Form::Number, ..self.then([load]) })
            }
        }
    }

    pub fn integer(self) -> Result<Self> {
        if !is_integer(&self.ty) {
            return invalid(format!("A value of type {} is not an integer.", self.ty));
        }
        self.load()
    }

    pub fn truth(self) -> Result<Self> {
        let number = self.load()?;
        let test = [Op::Number(0), Op::Apply(Operator::NotEqual, number.scalar()?)];
        Ok(Self { ty: builtin::boolean(), ..number.then(test) })
    }

    pub fn convert(self, ty: &Type) -> Result<Self> {
        if matches!(ty.kind(), Kind::Base { encoding: Encoding::Bool, .. }) {
            return Ok(Self { ty: ty.clone(), ..self.truth()? });
        }
        let number = self.load()?;
        let refused =
            || invalid(format!("A value of type {} can't be converted to {ty}.", number.ty));
        let (from, Some(to)) = (number.scalar()?, Scalar::of(ty)) else { return refused() };
        match (pointee(&number.ty), pointee(ty), from, to) {
            (Some((_, from)), Some((_, to)), ..) if from != to => return refused(),
            (Some(_), _, _, Scalar::Float(_)) | (_, Some(_), Scalar::Float(_), _) => {
                return refused();
            }
            _ => {}
        }
        Ok(Self { ty: ty.clone(), ..number.then((from != to).then_some(Op::Convert(from, to))) })
    }

    pub fn address(self) -> Result<Self> {
        let Form::Object(space) = self.form else {
            return invalid("Attempt to take address of value not located in memory.");
        };
        Ok(Self { ty: self.ty.pointer_in(space), form: Form::Number, ..self.then([Op::AddressOf]) })
    }

    pub fn dereference(self) -> Result<Self> {
        if let Kind::Array { element, .. } = self.ty.kind() {
            return Ok(Self { ty: element.clone(), ..self });
        }
        let (ty, space) = match pointee(&self.ty) {
            Some((target, space)) if !matches!(target.kind(), Kind::Void) => {
                (target.clone(), space)
            }
            _ => return invalid("Attempt to take contents of a non-pointer value."),
        };
        Ok(Self { ty, form: Form::Object(space), ..self.load()?.then([Op::Dereference(space)]) })
    }
}
