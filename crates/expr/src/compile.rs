//! Gives each part of an expression its type, and turns it into stack code.

mod arithmetic;
mod members;
mod operand;

use debuginfo::types::{Kind, Space, Type};
use operand::{Form, Operand};

use crate::code::{self, Op, Program};
use crate::number::{Operator, Scalar};
use crate::parser::{self, Binary, Names, Node, Unary};
use crate::{Error, Name, Result, Scope, Target, builtin, invalid};

/// `target` is needed only for the count after an `@`, which is part of the type.
pub fn compile<S: Scope, T: Target<S::Variable>>(
    text: &str,
    scope: &S,
    target: &T,
) -> Result<Program<S::Variable>> {
    let mut compiler = Compiler::new(scope, target);
    let operand = compiler.node(&parser::parse(text, &Lookup(scope))?)?.without_bit_field()?;
    Ok(Program { code: operand.code, variables: compiler.variables, ty: operand.ty })
}

pub fn compile_condition<S: Scope>(text: &str, scope: &S) -> Result<Program<S::Variable>> {
    let mut compiler = Compiler { scope, variables: Vec::new(), evaluate: None };
    let operand = compiler.node(&parser::parse(text, &Lookup(scope))?)?.truth()?;
    // It is usually a mistyped `==`. Refusing it also lets a condition be tested more than once.
    if operand.code.iter().any(|op| matches!(op, Op::Store(..) | Op::Copy { .. })) {
        return invalid("A condition may not assign; did you mean `==`?");
    }
    Ok(Program { code: operand.code, variables: compiler.variables, ty: operand.ty })
}

/// The type of an expression, or the type that the text names; the flag tells the latter.
pub fn type_of<S: Scope, T: Target<S::Variable>>(
    text: &str,
    scope: &S,
    target: &T,
) -> Result<(Type, bool)> {
    match parser::parse(text, &Lookup(scope))? {
        Node::Type(ty) => Ok((ty, true)),
        node => Ok((Compiler::new(scope, target).node(&node)?.ty, false)),
    }
}

/// For a condition whose scope is not known yet, so that any name may be a type or a value.
pub fn check_syntax(text: &str) -> Result<()> {
    struct Unknown;
    impl Names for Unknown {
        fn type_named(&self, _: &str) -> Result<Option<Type>> {
            Ok(None)
        }
        fn is_value(&self, _: &str) -> bool {
            false
        }
    }
    match parser::parse(text, &Unknown) {
        // What follows a cast to a type of the program looks like an error.
        Err(Error::Syntax(_))
            if text.contains(')') && text.matches('(').count() == text.matches(')').count() =>
        {
            Ok(())
        }
        parsed => parsed.map(drop),
    }
}

struct Lookup<'a, S>(&'a S);

impl<S: Scope> Names for Lookup<'_, S> {
    fn type_named(&self, name: &str) -> Result<Option<Type>> {
        self.0.type_named(name)
    }

    fn is_value(&self, name: &str) -> bool {
        let mut compiler = Compiler { scope: self.0, variables: Vec::new(), evaluate: None };
        // A constructor is a function with its class's name.
        let is_class = || matches!(self.0.type_named(name), Ok(Some(_)));
        compiler
            .name(name)
            .is_ok_and(|it| !(matches!(it.ty.kind(), Kind::Function { .. }) && is_class()))
    }
}

type Evaluate<'a, V> = Box<dyn Fn(&[Op], &[V]) -> Result<u128> + 'a>;

struct Compiler<'a, S: Scope> {
    scope: &'a S,
    variables: Vec<S::Variable>,
    evaluate: Option<Evaluate<'a, S::Variable>>,
}

impl<'a, S: Scope> Compiler<'a, S> {
    fn new<T: Target<S::Variable>>(scope: &'a S, target: &'a T) -> Self {
        let evaluate: Evaluate<'a, S::Variable> =
            Box::new(move |code, variables| code::number_of(code, variables, target));
        Self { scope, variables: Vec::new(), evaluate: Some(evaluate) }
    }

    fn node(&mut self, node: &Node) -> Result<Operand> {
        match node {
            Node::Literal(value) => Operand::known(value).behind_reference(),
            Node::Name(name) => self.name(name),
            Node::Unary(operator, operand) => self.unary(*operator, operand),
            Node::Binary(operator, left, right) => {
                let (left, right) = (self.node(left)?, self.node(right)?);
                self.binary(*operator, left, right)
            }
            Node::Conditional(parts) => {
                let test = self.node(&parts[0])?;
                arithmetic::choose(test, self.node(&parts[1])?, self.node(&parts[2])?)
            }
            Node::Member(object, name) => self.member(object, name),
            Node::Cast { ty, space, reinterprets, operand } => {
                members::cast(self.node(operand)?, ty, *space, *reinterprets)
            }
            Node::Type(_) => invalid("Attempt to use a type name as an expression"),
            Node::Call => invalid("Calling a function of the program is not supported."),
        }
    }

    fn name(&mut self, name: &str) -> Result<Operand> {
        if let Some(local) = self.scope.local(name)? {
            return self.bind(local);
        }
        if let Some(this) = self.scope.local("this")? {
            let object = self.bind(this)?.dereference()?;
            if let Some(member) = members::find(object, name)? {
                return Ok(member);
            }
        }
        let global = self.scope.global(name)?;
        self.bind(global.ok_or_else(|| Error::UnknownName(name.to_owned()))?)
    }

    fn member(&mut self, object: &Node, name: &str) -> Result<Operand> {
        let object = self.node(object)?;
        let class = pointee(&object.ty).map_or(&object.ty, |(target, _)| target).clone();
        members::select(object, name).or_else(|error| {
            let mut statics = class
                .class_names()
                .into_iter()
                .map(|class| self.scope.global(&format!("::{class}::{name}")));
            statics.find_map(|found| found.ok()?).map_or(Err(error), |found| self.bind(found))
        })
    }

    fn bind(&mut self, name: Name<S::Variable>) -> Result<Operand> {
        let operand = match name {
            Name::Known(value) => Operand::known(&value),
            Name::Variable { variable, ty, space } => {
                let op = Op::Variable { index: self.variables.len(), size: ty.size() };
                self.variables.push(variable);
                Operand { code: vec![op], ty, form: Form::Object(space) }
            }
        };
        operand.behind_reference()
    }

    fn unary(&mut self, operator: Unary, node: &Node) -> Result<Operand> {
        let size =
            |ty: &Type| Ok(Operand::number(builtin::integer(8, false), known_size(ty)?.into()));
        if let (Unary::SizeOf, Node::Type(ty)) = (operator, node) {
            return size(ty);
        }
        let operand = self.node(node)?;
        match operator {
            Unary::SizeOf => size(&operand.ty),
            Unary::Dereference => operand.dereference(),
            Unary::AddressOf => operand.address(),
            Unary::Plus => arithmetic::promote(operand),
            Unary::Not => arithmetic::apply(Operator::Equal, operand.truth()?, Operand::int(0)),
            Unary::Complement => {
                let operand = arithmetic::promote(operand)?;
                let ones = Operand::int(-1).convert(&operand.ty)?;
                arithmetic::apply(Operator::Xor, operand, ones)
            }
            Unary::Negate => {
                let operand = arithmetic::promote(operand)?;
                let negate = Op::Negate(operand.scalar()?);
                Ok(operand.then([negate]))
            }
        }
    }

    fn binary(&mut self, operator: Binary, left: Operand, right: Operand) -> Result<Operand> {
        let constant = |value: bool| Operand::number(builtin::boolean(), value.into());
        match operator {
            Binary::Arithmetic(operator) => arithmetic::apply(operator, left, right),
            Binary::And => arithmetic::choose(left, right.truth()?, constant(false)),
            Binary::Or => arithmetic::choose(left, constant(true), right.truth()?),
            Binary::Comma => Ok(right.after(left.then([Op::Drop]).code)),
            Binary::Assign(operator) => arithmetic::assign(left, operator, right),
            Binary::PostAssign(operator) => {
                let undo =
                    if operator == Operator::Add { Operator::Subtract } else { Operator::Add };
                let changed = arithmetic::assign(left, Some(operator), right)?;
                let ty = changed.ty.clone();
                arithmetic::apply(undo, changed, Operand::int(1))?.convert(&ty)
            }
            Binary::Index => index(left, right),
            Binary::Repeat => {
                let (Form::Object(_), Some(evaluate)) = (left.form, &self.evaluate) else {
                    return invalid(
                        "Only values in memory can be extended with '@', and not in a condition.",
                    );
                };
                let count = right.integer()?.convert(&builtin::integer(8, true))?;
                match evaluate(&count.code, &self.variables)? as i64 {
                    // Going through the address refuses a value that is in registers.
                    count @ 1.. => Ok(Operand {
                        ty: left.ty.array(count as u64),
                        ..left.address()?.dereference()?
                    }),
                    _ => invalid("The count after '@' must be positive."),
                }
            }
        }
    }
}

fn index(array: Operand, index: Operand) -> Result<Operand> {
    match (array.ty.kind(), array.form) {
        // Without taking its address, so that an array in registers or in the history works too.
        (Kind::Array { element, .. }, Form::Object(_)) => {
            let ty = element.clone();
            let offset = arithmetic::scaled(index, known_size(&ty)?)?;
            Ok(Operand { ty, ..array.then(offset).then([Op::Advance]) })
        }
        (Kind::Pointer { .. }, _) => {
            arithmetic::apply(Operator::Add, array, index.integer()?)?.dereference()
        }
        _ => invalid(format!("cannot subscript something of type `{}'", array.ty)),
    }
}

fn known_size(ty: &Type) -> Result<u64> {
    match ty.size() {
        0 => invalid(format!("The size of {ty} is not known here.")),
        size => Ok(size),
    }
}

fn pointee(ty: &Type) -> Option<(&Type, Space)> {
    if let Kind::Pointer { target, space } = ty.kind() { Some((target, *space)) } else { None }
}

fn is_integer(ty: &Type) -> bool {
    matches!(Scalar::of(ty), Some(Scalar::Integer { .. })) && pointee(ty).is_none()
}
