//! The stack code, and the machine that runs it.

use debuginfo::types::{Space, Type};

use crate::number::{Operator, Scalar};
use crate::value::BitField;
use crate::{Address, Error, Place, Result, Target, Value, invalid};

/// The stack holds numbers and objects. Each line says what is taken and what is left.
#[derive(Clone)]
pub(crate) enum Op {
    /// → number
    Number(u128),
    /// → object
    Object(Place),
    /// → object
    Variable {
        index: usize,
        size: u64,
    },
    /// number → object
    Dereference(Space),
    /// object → number
    AddressOf,
    /// object, number of bytes → object
    Advance,
    /// object → object
    VirtualBase {
        slot: i64,
    },
    /// object → number
    Load(Scalar, Option<BitField>),
    /// object, number → number
    Store(Scalar, Option<BitField>),
    /// destination, source → source
    Copy {
        size: u64,
    },
    Convert(Scalar, Scalar),
    Negate(Scalar),
    Apply(Operator, Scalar),
    Skip(usize),
    /// number →
    SkipIfZero(usize),
    Duplicate,
    Drop,
}

/// A compiled expression.
pub struct Program<V> {
    pub(crate) code: Vec<Op>,
    pub(crate) variables: Vec<V>,
    pub(crate) ty: Type,
}

#[derive(Clone)]
struct Object {
    whole: Place,
    offset: u64,
    /// The variable that `whole` is, by which an assignment reaches registers.
    variable: Option<usize>,
}

#[derive(Clone)]
enum Item {
    Number(u128),
    Object(Object),
}

impl<V> Program<V> {
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn run<T: Target<V>>(&self, target: &T) -> Result<Value> {
        Ok(match execute(&self.code, &self.variables, target)? {
            Item::Number(number) => Value::of_number(self.ty.clone(), number),
            Item::Object(Object { whole, offset, .. }) => {
                Value { place: whole.part(offset, self.ty.size()), ty: self.ty.clone() }
            }
        })
    }

    /// For a program from [`compile_condition`](crate::compile_condition).
    pub fn holds<T: Target<V>>(&self, target: &T) -> Result<bool> {
        Ok(number_of(&self.code, &self.variables, target)? != 0)
    }
}

pub(crate) fn number_of<V, T: Target<V>>(code: &[Op], variables: &[V], target: &T) -> Result<u128> {
    Stack(vec![execute(code, variables, target)?]).number()
}

struct Stack(Vec<Item>);

fn malformed() -> Error {
    Error::Invalid("internal error: the expression's code is malformed".to_owned())
}

impl Stack {
    fn pop(&mut self) -> Result<Item> {
        self.0.pop().ok_or_else(malformed)
    }

    fn number(&mut self) -> Result<u128> {
        if let Item::Number(number) = self.pop()? { Ok(number) } else { Err(malformed()) }
    }

    fn object(&mut self) -> Result<Object> {
        if let Item::Object(object) = self.pop()? { Ok(object) } else { Err(malformed()) }
    }
}

fn execute<V, T: Target<V>>(code: &[Op], variables: &[V], target: &T) -> Result<Item> {
    let (mut stack, mut next) = (Stack(Vec::new()), 0);
    let object = |whole, variable| Item::Object(Object { whole, offset: 0, variable });
    while let Some(op) = code.get(next) {
        next += 1;
        let item = match *op {
            Op::Number(number) => Item::Number(number),
            Op::Object(ref place) => object(place.clone(), None),
            Op::Variable { index, size } => {
                object(target.locate(&variables[index], size)?, Some(index))
            }
            Op::Dereference(space) => {
                object(Place::Memory(Address { space, offset: stack.number()? as u64 }), None)
            }
            Op::AddressOf => match stack.object()? {
                Object { whole: Place::Memory(at), offset, .. } => {
                    Item::Number(at.plus(offset).offset.into())
                }
                _ => return invalid("The value is not in memory, so it has no address."),
            },
            Op::Advance => {
                let bytes = stack.number()? as u64;
                Item::Object(stack.object()?.advanced(bytes))
            }
            Op::VirtualBase { slot } => {
                let derived = stack.object()?;
                let bytes =
                    derived.whole.part(derived.offset, 8).virtual_base_offset(slot, target)?;
                Item::Object(derived.advanced(bytes))
            }
            Op::Load(scalar, field) => {
                let Object { whole, offset, .. } = stack.object()?;
                Item::Number(match field {
                    None => scalar.normalize(whole.number(offset, scalar.size(), target)?),
                    Some(field) => whole.part(offset, u64::MAX).bits(field, scalar, target)?,
                })
            }
            Op::Store(scalar, field) => {
                let number = stack.number()?;
                Item::Number(stack.object()?.store(number, scalar, field, variables, target)?)
            }
            Op::Copy { size } => {
                let source = stack.object()?;
                let bytes = source.whole.read(source.offset, size, target)?;
                stack.object()?.write(&bytes, variables, target)?;
                Item::Object(source)
            }
            Op::Convert(from, to) => Item::Number(from.convert(stack.number()?, to)?),
            Op::Negate(scalar) => Item::Number(scalar.negate(stack.number()?)),
            Op::Apply(operator, scalar) => {
                let (right, left) = (stack.number()?, stack.number()?);
                Item::Number(scalar.apply(operator, left, right)?)
            }
            Op::Duplicate => stack.0.last().cloned().ok_or_else(malformed)?,
            Op::Drop => {
                stack.pop()?;
                continue;
            }
            Op::Skip(count) | Op::SkipIfZero(count) => {
                if matches!(op, Op::Skip(_)) || stack.number()? == 0 {
                    next += count;
                }
                continue;
            }
        };
        stack.0.push(item);
    }
    stack.pop()
}

impl Object {
    fn advanced(self, bytes: u64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// Returns the number as it now reads.
    fn store<V, T: Target<V>>(
        self,
        number: u128,
        scalar: Scalar,
        field: Option<BitField>,
        variables: &[V],
        target: &T,
    ) -> Result<u128> {
        let Some(field) = field else {
            self.write(&number.to_le_bytes()[..scalar.size() as usize], variables, target)?;
            return Ok(number);
        };
        let (offset, size) = field.bytes();
        let unit = self.advanced(offset);
        let mask = ((1 << field.width) - 1) << (field.offset % 8);
        let old = unit.whole.number(unit.offset, size, target)?;
        let new = old & !mask | (number << (field.offset % 8)) & mask;
        unit.write(&new.to_le_bytes()[..size as usize], variables, target)?;
        Ok(field.extend(number, scalar))
    }

    fn write<V, T: Target<V>>(self, bytes: &[u8], variables: &[V], target: &T) -> Result<()> {
        match (&self.whole, self.variable) {
            (Place::Memory(address), _) => Ok(target.write(address.plus(self.offset), bytes)?),
            (Place::Bytes(old), Some(index)) => {
                self.whole.read(self.offset, bytes.len() as u64, target)?;
                let mut whole = self.whole.read(0, old.len() as u64, target)?;
                whole[self.offset as usize..][..bytes.len()].copy_from_slice(bytes);
                Ok(target.assign(&variables[index], &whole)?)
            }
            (Place::Bytes(_), None) => invalid("Left operand of assignment is not an lvalue."),
        }
    }
}
