//! Reads a PTX module's declarations and statements.

mod operands;
mod sections;
#[cfg(test)]
mod tests;

use crate::lexer::{Lexer, is_name};
use crate::syntax::{
    Function, Inlined, Instruction, Linkage, Location, Module, Operand, Position, Space, Statement,
    Variable, size_of_type,
};

/// Of blocks, lists and expressions.
const MAX_NESTING: usize = 200;
const MAX_VARIABLE_BYTES: u64 = 1 << 36;
const MAX_ALIGNMENT: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("line {line} of the PTX has {found} where {expected} should be")]
pub struct Error {
    line: usize,
    found: String,
    expected: &'static str,
}

/// What was expected. The line is counted only for the one error that is reported.
type Result<T> = std::result::Result<T, &'static str>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    module: Module<'a>,
}

pub fn parse(text: &str) -> std::result::Result<Module<'_>, Error> {
    let mut parser = Parser { lexer: Lexer::new(text), module: Module::default() };
    while !parser.lexer.token.is_empty() {
        if let Err(expected) = parser.item() {
            let found = match parser.lexer.token {
                "" => "its end".to_owned(),
                token => format!("`{token:.40}`"),
            };
            return Err(Error { line: parser.lexer.line(), found, expected });
        }
    }
    Ok(parser.module)
}

impl<'a> Parser<'a> {
    fn expect(&mut self, token: &'static str) -> Result<()> {
        self.lexer.accept(token).then_some(()).ok_or(token)
    }

    fn name(&mut self) -> Result<&'a str> {
        is_name(self.lexer.token).then(|| self.lexer.take()).ok_or("a name")
    }

    fn skip_statement(&mut self) -> Result<()> {
        while !matches!(self.lexer.token, ";" | "") {
            self.lexer.take();
        }
        self.expect(";")
    }

    fn separated<T>(&mut self, mut one: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.lexer.accept(",") {
            all.push(one(self)?);
        }
        Ok(all)
    }

    fn item(&mut self) -> Result<()> {
        if self.lexer.accept(".version") {
            self.lexer.take();
        } else if self.lexer.accept(".address_size") {
            self.expect("64")?;
        } else if self.lexer.accept(".target") {
            let digits = self.separated(Self::name)?[0].trim_matches(|c: char| !c.is_ascii_digit());
            self.module.target = digits.parse().map_err(|_| "an architecture")?;
        } else if self.lexer.token == ".file" {
            self.file()?;
        } else if self.lexer.accept(".section") {
            self.section()?;
        } else if self.lexer.accept(".pragma") {
            self.skip_statement()?;
        } else if self.lexer.accept(".alias") {
            let [alias, function] = self.separated(Self::name)?[..] else {
                return Err("two names");
            };
            self.module.aliases.push((alias, function));
            self.expect(";")?;
        } else if !self.lexer.accept(";") {
            let linkage = self.linkage();
            if matches!(self.lexer.token, ".func" | ".entry") {
                let function = self.function(linkage)?;
                self.module.functions.push(function);
            } else {
                let variables = self.variables(linkage)?;
                self.module.variables.extend(variables);
            }
        }
        Ok(())
    }

    fn linkage(&mut self) -> Linkage {
        if self.lexer.accept(".extern") {
            Linkage::Extern
        } else if [".visible", ".weak", ".common"].iter().any(|word| self.lexer.accept(word)) {
            Linkage::Visible
        } else {
            Linkage::Private
        }
    }

    fn function(&mut self, linkage: Linkage) -> Result<Function<'a>> {
        let is_kernel = self.lexer.take() == ".entry";
        if self.lexer.accept(".attribute") {
            self.attribute()?;
        }
        let (results, name, parameters) = (self.parameters()?, self.name()?, self.parameters()?);
        let mut directives = Vec::new();
        while self.lexer.token.starts_with('.') {
            let directive = self.lexer.take();
            if directive == ".pragma" {
                self.skip_statement()?;
            } else if self.lexer.token.starts_with(|c: char| c.is_ascii_digit()) {
                directives.push((directive, self.separated(Self::count)?));
            } else {
                directives.push((directive, Vec::new()));
            }
        }
        let body = if self.lexer.accept(";") { None } else { Some(self.body()?) };
        Ok(Function { name, linkage, is_kernel, results, parameters, directives, body })
    }

    /// Returns whether it says `.managed`.
    fn attribute(&mut self) -> Result<bool> {
        self.expect("(")?;
        let (mut depth, mut is_managed) = (1, false);
        while depth > 0 {
            match self.lexer.take() {
                "" => return Err(")"),
                "(" => depth += 1,
                ")" => depth -= 1,
                word => is_managed |= word == ".managed",
            }
        }
        Ok(is_managed)
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.lexer.accept("(") || self.lexer.accept(")") {
            return Ok(Vec::new());
        }
        let all = self.separated(|parser| {
            let kind = parser.variable_kind(Linkage::Private)?;
            parser.declarator(kind)
        })?;
        self.expect(")").map(|()| all)
    }

    fn variables(&mut self, linkage: Linkage) -> Result<Vec<Variable<'a>>> {
        let kind = self.variable_kind(linkage)?;
        let all = self.separated(|parser| parser.declarator(kind.clone()))?;
        self.expect(";").map(|()| all)
    }

    /// All that comes before the name.
    fn variable_kind(&mut self, linkage: Linkage) -> Result<Variable<'a>> {
        let (mut space, mut ty, mut alignment, mut lanes) = (None, None, None, 1);
        let (mut is_managed, mut is_about_pointee) = (false, false);
        while self.lexer.token.starts_with('.') {
            for word in self.lexer.take().split('.').skip(1) {
                match word {
                    "align" if is_about_pointee => drop(self.count()?),
                    _ if is_about_pointee => {}
                    "ptr" => is_about_pointee = true,
                    "align" => alignment = Some(self.count()?),
                    "attribute" => is_managed = self.attribute()?,
                    "reg" => space = Some(Space::Register),
                    "global" => space = Some(Space::Global),
                    "const" => space = Some(Space::Constant),
                    "shared" => space = Some(Space::Shared),
                    "local" => space = Some(Space::Local),
                    "param" => space = Some(Space::Parameter),
                    "v2" => lanes = 2,
                    "v4" => lanes = 4,
                    _ => ty = Some((word, size_of_type(word).ok_or("a known type")?)),
                }
            }
        }
        let (space, (ty, element_size)) = space.zip(ty).ok_or("a declaration")?;
        let size = element_size * lanes;
        let alignment = Some(alignment.unwrap_or(size))
            .filter(|&bytes| bytes.is_power_of_two() && bytes <= MAX_ALIGNMENT)
            .ok_or("a variable that is aligned to a power of two, up to 1 MiB,")?;
        let (name, numbered, initial) = ("", None, Vec::new());
        #[rustfmt::skip]
        let kind = Variable { name, space, linkage, is_managed, ty, element_size, size, alignment, numbered, initial };
        Ok(kind)
    }

    fn declarator(&mut self, mut variable: Variable<'a>) -> Result<Variable<'a>> {
        variable.name = self.name()?;
        if self.lexer.accept("<") {
            variable.numbered = Some(self.small_count()?);
            self.expect(">")?;
        }
        while self.lexer.accept("[") {
            let length = if self.lexer.token == "]" { 0 } else { self.count()? };
            variable.size = Some(variable.size.saturating_mul(length))
                .filter(|&size| size <= MAX_VARIABLE_BYTES)
                .ok_or("an array of at most 64 GiB")?;
            self.expect("]")?;
        }
        if self.lexer.accept("=") {
            flatten(self.operand(0)?, &mut variable.initial);
            variable.size =
                variable.size.max(variable.initial.len() as u64 * variable.element_size);
        }
        Ok(variable)
    }

    fn body(&mut self) -> Result<Vec<Statement<'a>>> {
        self.expect("{")?;
        let (mut body, mut depth) = (Vec::new(), 0);
        loop {
            if self.lexer.accept("{") {
                depth += 1;
                if depth > MAX_NESTING {
                    return Err("a block that is nested at most 200 deep");
                }
                body.push(Statement::Open);
            } else if self.lexer.accept("}") {
                let Some(outer) = depth.checked_sub(1) else { return Ok(body) };
                depth = outer;
                body.push(Statement::Close);
            } else if self.lexer.accept(".loc") {
                body.push(Statement::Location(self.location()?));
            } else if self.lexer.token == ".file" {
                self.file()?;
            } else if self.lexer.accept(".pragma") {
                self.skip_statement()?;
            } else if self.lexer.token.starts_with('.') {
                let linkage = self.linkage();
                body.extend(
                    self.variables(linkage)?.into_iter().map(Box::new).map(Statement::Variable),
                );
            } else if !self.lexer.accept(";") {
                body.push(self.label_or_instruction()?);
            }
        }
    }

    fn position(&mut self) -> Result<Position> {
        let (file, line) = (self.small_count()?, self.small_count()?);
        Ok(Position { file, line, column: self.small_count()? })
    }

    fn location(&mut self) -> Result<Location<'a>> {
        let position = self.position()?;
        if !self.lexer.accept(",") {
            return Ok(Location { position, inlined: None });
        }
        self.expect("function_name")?;
        let name = (self.lexer.take(), self.offset()?);
        self.expect(",")?;
        self.expect("inlined_at")?;
        Ok(Location { position, inlined: Some(Inlined { name, call: self.position()? }) })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>> {
        let start = self.lexer.start;
        let guard = match self.lexer.accept("@") {
            true if self.lexer.accept("!") => Some(Operand::Not(self.name()?)),
            true => Some(Operand::Name(self.name()?, 0)),
            false => None,
        };
        let (opcode_start, name) = (self.lexer.start, self.name()?);
        if self.lexer.accept(":") {
            if self.lexer.accept(".branchtargets") {
                return Ok(Statement::Targets(name, self.separated(Self::name)?));
            } else if matches!(self.lexer.token, ".callprototype" | ".calltargets") {
                self.skip_statement()?;
            }
            return Ok(Statement::Label(name));
        }
        while self.lexer.token.starts_with('.') {
            self.lexer.take();
        }
        let opcode = self.lexer.since(opcode_start);
        let operands = match self.lexer.token {
            ";" => Ok(Vec::new()),
            _ if opcode.starts_with("call") => self.separated(Self::call_operand),
            _ => self.separated(|parser| parser.operand(0)),
        };
        let operands = operands.ok().filter(|_| self.lexer.token == ";");
        self.skip_statement()?;
        let operands = operands.unwrap_or_else(|| vec![Operand::Unknown]);
        let span = start..self.lexer.previous_end - 1;
        Ok(Statement::Instruction(Instruction { guard, opcode, operands, span }))
    }
}

fn flatten<'a>(operand: Operand<'a>, into: &mut Vec<Operand<'a>>) {
    match operand {
        Operand::List(items) => items.into_iter().for_each(|item| flatten(item, into)),
        other => into.push(other),
    }
}
