//! A Pratt parser for C++ expressions. It asks which names are types, as casts require.

use debuginfo::types::{Kind, Space, Type};

use crate::lexer::{self, Token};
use crate::number::Operator;
use crate::{Error, Result, Value, builtin, invalid};

/// In bytes.
pub const MAX_LENGTH: usize = 1 << 16;
/// Brackets, unary operators and chained binary operators all count.
pub const MAX_NESTING: usize = 256;

pub(crate) enum Node {
    Literal(Value),
    Name(String),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<Node>, Box<Node>),
    Conditional(Box<[Node; 3]>),
    Member(Box<Node>, String),
    /// `space` is `None` unless the cast names one.
    Cast {
        ty: Type,
        space: Option<Space>,
        reinterprets: bool,
        operand: Box<Node>,
    },
    /// A whole expression for `ptype`, or the operand of `sizeof`.
    Type(Type),
    Call,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unary {
    Plus,
    Negate,
    Not,
    Complement,
    Dereference,
    AddressOf,
    SizeOf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binary {
    Arithmetic(Operator),
    Assign(Option<Operator>),
    /// `x++` and `x--`, with 1 as the right operand.
    PostAssign(Operator),
    And,
    Or,
    Index,
    Repeat,
    Comma,
}

pub(crate) trait Names {
    fn type_named(&self, name: &str) -> Result<Option<Type>>;
    fn is_value(&self, name: &str) -> bool;
}

const COMMA: u8 = 1;
const ASSIGNMENT: u8 = 2;
const CONDITIONAL: u8 = 3;
const PREFIX: u8 = 15;

fn binary(mark: &str) -> Option<(Binary, u8)> {
    let arithmetic = |operator, precedence| (Binary::Arithmetic(operator), precedence);
    Some(match mark {
        "," => (Binary::Comma, COMMA),
        "=" => (Binary::Assign(None), ASSIGNMENT),
        "||" => (Binary::Or, 4),
        "&&" => (Binary::And, 5),
        "|" => arithmetic(Operator::Or, 6),
        "^" => arithmetic(Operator::Xor, 7),
        "&" => arithmetic(Operator::And, 8),
        "==" => arithmetic(Operator::Equal, 9),
        "!=" => arithmetic(Operator::NotEqual, 9),
        "<" => arithmetic(Operator::Less, 10),
        "<=" => arithmetic(Operator::LessOrEqual, 10),
        ">" => arithmetic(Operator::Greater, 10),
        ">=" => arithmetic(Operator::GreaterOrEqual, 10),
        "<<" => arithmetic(Operator::ShiftLeft, 11),
        ">>" => arithmetic(Operator::ShiftRight, 11),
        "@" => (Binary::Repeat, 12),
        "+" => arithmetic(Operator::Add, 13),
        "-" => arithmetic(Operator::Subtract, 13),
        "*" => arithmetic(Operator::Multiply, 14),
        "/" => arithmetic(Operator::Divide, 14),
        "%" => arithmetic(Operator::Remainder, 14),
        _ => match binary(mark.strip_suffix('=')?)? {
            (Binary::Arithmetic(operator), _) => (Binary::Assign(Some(operator)), ASSIGNMENT),
            _ => return None,
        },
    })
}

pub(crate) fn parse(text: &str, names: &dyn Names) -> Result<Node> {
    if text.len() > MAX_LENGTH {
        return invalid(format!("The expression is longer than {MAX_LENGTH} bytes."));
    }
    let mut parser = Parser { text, tokens: lexer::tokens(text)?, at: 0, depth: 0, names };
    if let Some((ty, _)) = parser.type_name()?
        && matches!(parser.peek(), Token::End)
    {
        return Ok(Node::Type(ty));
    }
    parser.at = 0;
    let node = parser.expression(COMMA)?;
    if matches!(parser.peek(), Token::End) { Ok(node) } else { parser.unexpected() }
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(usize, Token<'a>)>,
    at: usize,
    depth: usize,
    names: &'a dyn Names,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.at].1
    }

    fn word(&self) -> Option<&'a str> {
        if let Token::Word(word) = self.peek() { Some(word) } else { None }
    }

    fn mark(&self) -> &'a str {
        if let Token::Punctuation(mark) = self.peek() { mark } else { "" }
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.mark() == text || self.word() == Some(text);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { self.unexpected() }
    }

    fn unexpected<T>(&self) -> Result<T> {
        Err(Error::Syntax(self.text[self.tokens[self.at].0..].chars().take(40).collect()))
    }

    fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return invalid(format!(
                "The expression is nested more than {MAX_NESTING} levels deep."
            ));
        }
        Ok(())
    }

    fn expression(&mut self, lowest: u8) -> Result<Node> {
        let outer = self.depth;
        self.deepen()?;
        let mut left = self.prefix()?;
        loop {
            if lowest <= CONDITIONAL && self.eat("?") {
                let then = self.expression(COMMA)?;
                self.expect(":")?;
                left = Node::Conditional(Box::new([left, then, self.expression(ASSIGNMENT)?]));
            } else if let Some((operator, precedence)) =
                binary(self.mark()).filter(|b| b.1 >= lowest)
            {
                self.at += 1;
                let right = self.expression(precedence + u8::from(precedence != ASSIGNMENT))?;
                left = Node::Binary(operator, left.into(), right.into());
            } else {
                self.depth = outer;
                return Ok(left);
            }
            self.deepen()?;
        }
    }

    fn prefix(&mut self) -> Result<Node> {
        let unary = match self.word().unwrap_or(self.mark()) {
            "+" => Unary::Plus,
            "-" => Unary::Negate,
            "!" => Unary::Not,
            "~" => Unary::Complement,
            "*" => Unary::Dereference,
            "&" => Unary::AddressOf,
            "sizeof" => Unary::SizeOf,
            _ => {
                if let Some(operator) = self.increment() {
                    let operand = self.expression(PREFIX)?;
                    return Ok(Node::Binary(Binary::Assign(Some(operator)), operand.into(), one()));
                }
                if let Some((ty, space)) = self.bracketed_type()? {
                    let operand = self.expression(PREFIX)?.into();
                    return Ok(Node::Cast { ty, space, reinterprets: false, operand });
                }
                let primary = self.primary()?;
                return self.postfix(primary);
            }
        };
        self.at += 1;
        let ty = if unary == Unary::SizeOf { self.bracketed_type()? } else { None };
        let operand = match ty {
            Some((ty, _)) => Node::Type(ty),
            None => self.expression(PREFIX)?,
        };
        Ok(Node::Unary(unary, operand.into()))
    }

    fn increment(&mut self) -> Option<Operator> {
        let mut both = [("++", Operator::Add), ("--", Operator::Subtract)].into_iter();
        both.find(|(mark, _)| self.eat(mark)).map(|(_, operator)| operator)
    }

    fn postfix(&mut self, mut node: Node) -> Result<Node> {
        loop {
            node = if self.eat("[") {
                Node::Binary(Binary::Index, node.into(), self.until("]")?.into())
            } else if self.eat(".") || self.eat("->") {
                let Some(member) = self.name() else { return self.unexpected() };
                Node::Member(node.into(), member)
            } else if let Some(operator) = self.increment() {
                Node::Binary(Binary::PostAssign(operator), node.into(), one())
            } else if self.eat("(") {
                if !self.eat(")") {
                    self.until(")")?;
                }
                Node::Call
            } else {
                return Ok(node);
            };
            self.deepen()?;
        }
    }

    fn until(&mut self, closing: &str) -> Result<Node> {
        let node = self.expression(COMMA)?;
        self.expect(closing)?;
        Ok(node)
    }

    fn primary(&mut self) -> Result<Node> {
        let literal = match self.peek() {
            Token::Literal(value) => value.clone(),
            Token::Word(word @ ("true" | "false")) => {
                Value::of_number(builtin::boolean(), (*word == "true").into())
            }
            Token::Word("nullptr" | "NULL") => Value::of_number(builtin::data_pointer(), 0),
            Token::Word("static_cast" | "reinterpret_cast" | "const_cast") => {
                return self.named_cast();
            }
            Token::Punctuation("(") => {
                self.at += 1;
                return self.until(")");
            }
            _ => return self.name_or_conversion(),
        };
        self.at += 1;
        Ok(Node::Literal(literal))
    }

    fn named_cast(&mut self) -> Result<Node> {
        let reinterprets = self.word() == Some("reinterpret_cast");
        self.at += 1;
        self.expect("<")?;
        let Some((ty, space)) = self.type_name()? else { return self.unexpected() };
        self.expect(">")?;
        self.expect("(")?;
        Ok(Node::Cast { ty, space, reinterprets, operand: self.until(")")?.into() })
    }

    /// A name, or `float(x)`.
    fn name_or_conversion(&mut self) -> Result<Node> {
        let start = self.at;
        if let Some(ty) = self.core_type()? {
            self.expect("(")?;
            return Ok(Node::Cast {
                ty,
                space: None,
                reinterprets: false,
                operand: self.until(")")?.into(),
            });
        }
        self.at = start;
        self.name().map_or_else(|| self.unexpected(), |name| Ok(Node::Name(name)))
    }

    /// `a::b<c>::d`. A `<` opens template arguments only if that gives a name which exists.
    fn name(&mut self) -> Option<String> {
        let mut name = String::from(if self.eat("::") { "::" } else { "" });
        loop {
            name += self.word()?;
            self.at += 1;
            if let Some(end) = self.end_of_arguments() {
                let arguments = self.text[self.tokens[self.at].0..self.tokens[end].0].trim_end();
                let whole = format!("{name}{arguments}");
                let is_type = matches!(self.names.type_named(&whole), Ok(Some(_)));
                if is_type || self.names.is_value(&whole) {
                    (name, self.at) = (whole, end);
                }
            }
            if !self.eat("::") {
                return Some(name);
            }
            name += "::";
        }
    }

    /// The token after the `>` that matches a `<` here.
    fn end_of_arguments(&self) -> Option<usize> {
        let mut depth = 0;
        for (at, (_, token)) in self.tokens.iter().enumerate().skip(self.at).take(MAX_NESTING) {
            depth += match token {
                Token::Punctuation("<") => 1,
                Token::Punctuation(">") => -1,
                Token::Punctuation(">>") => -2,
                _ => 0,
            };
            if depth <= 0 {
                return (depth == 0 && at > self.at).then_some(at + 1);
            }
        }
        None
    }

    fn bracketed_type(&mut self) -> Result<Option<(Type, Option<Space>)>> {
        let start = self.at;
        if self.eat("(")
            && let Some(ty) = self.type_name()?
            && self.eat(")")
        {
            return Ok(Some(ty));
        }
        self.at = start;
        Ok(None)
    }

    /// With the address space that it names, which belongs to the pointer nearest its core.
    fn type_name(&mut self) -> Result<Option<(Type, Option<Space>)>> {
        let before = self.qualifiers();
        let Some(mut ty) = self.core_type()? else { return Ok(None) };
        let named = self.qualifiers().or(before);
        let mut space = named;
        for _ in 0..MAX_NESTING {
            let start = self.at;
            ty = if self.eat("*") {
                self.qualifiers();
                ty.pointer_in(space.take().unwrap_or_default())
            } else if self.eat("&") {
                let space = space.take().unwrap_or_default();
                Type::new(Kind::Reference { target: ty, space, is_rvalue: false })
            } else if self.eat("(") && self.eat("*") && self.eat(")") {
                self.dimensions(ty)?.pointer_in(space.take().unwrap_or_default())
            } else {
                self.at = start;
                break;
            };
        }
        Ok(Some((self.dimensions(ty)?, named)))
    }

    fn dimensions(&mut self, element: Type) -> Result<Type> {
        let mut counts = Vec::new();
        while counts.len() < MAX_NESTING && self.eat("[") {
            let count = self.text[self.tokens[self.at].0..].split(']').next().map(str::trim);
            let Some(Ok(count)) = count.map(str::parse) else { return self.unexpected() };
            counts.push(count);
            self.at += 1;
            self.expect("]")?;
        }
        Ok(counts.into_iter().rev().fold(element, |ty, count| ty.array(count)))
    }

    fn qualifiers(&mut self) -> Option<Space> {
        let mut space = None;
        loop {
            if self.mark() == "@" {
                space = Some(match self.tokens[self.at + 1].1 {
                    Token::Word("generic" | "global" | "constant" | "managed") => Space::Generic,
                    Token::Word("local") => Space::Local,
                    Token::Word("shared") => Space::Shared,
                    Token::Word("parameter") => Space::Parameter,
                    _ => return space,
                });
                self.at += 2;
            } else if !(self.eat("const") || self.eat("volatile")) {
                return space;
            }
        }
    }

    fn core_type(&mut self) -> Result<Option<Type>> {
        let mut words = Vec::new();
        while let Some(word) = self.word().filter(|word| builtin::KEYWORDS.contains(word)) {
            words.push(word);
            self.at += 1;
        }
        if !words.is_empty() {
            let unknown = || Error::Invalid(format!("\"{}\" is not a type.", words.join(" ")));
            return builtin::spelled(&words).map(Some).ok_or_else(unknown);
        }
        let is_tagged = ["struct", "class", "union", "enum"].iter().any(|tag| self.eat(tag));
        let Some(name) = self.name() else { return Ok(None) };
        if !is_tagged && self.names.is_value(&name) {
            return Ok(None);
        }
        match self.names.type_named(&name)? {
            None if is_tagged => invalid(format!("No type named {name}.")),
            ty => Ok(ty),
        }
    }
}

fn one() -> Box<Node> {
    Node::Literal(Value::of_number(builtin::int(), 1)).into()
}
