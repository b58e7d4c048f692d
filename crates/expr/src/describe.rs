//! A type's definition, as `ptype` shows it.

use debuginfo::types::{Enum, Kind, MemberPosition, Record, Type};

/// Anonymous members are shown in full down to this depth.
const MAX_DEPTH: usize = 8;

pub fn definition(ty: &Type) -> String {
    declaration(ty, "", 0)
}

fn declaration(ty: &Type, name: &str, depth: usize) -> String {
    let ty = if depth == 0 { without_aliases(ty) } else { ty.clone() };
    let expands = |name: &str| depth == 0 || name.is_empty() && depth < MAX_DEPTH;
    ty.declare(name, &|leaf| match leaf.declared() {
        Kind::Record(record) if expands(&record.name) => record_definition(record, depth),
        Kind::Enum(enumeration) if expands(&enumeration.name) => enum_definition(enumeration),
        _ => leaf.to_string(),
    })
}

fn without_aliases(ty: &Type) -> Type {
    match ty.declared() {
        Kind::Alias { target, .. } => without_aliases(target),
        Kind::Pointer { target, space } => without_aliases(target).pointer_in(*space),
        Kind::Array { element, count } => {
            Type::new(Kind::Array { element: without_aliases(element), count: *count })
        }
        Kind::Qualified { qualifier, target } => {
            Type::new(Kind::Qualified { qualifier, target: without_aliases(target) })
        }
        _ => ty.clone(),
    }
}

fn record_definition(record: &Record, depth: usize) -> String {
    let indent = "    ".repeat(depth);
    let (mut bases, mut lines) = (Vec::new(), Vec::new());
    match record.members() {
        Err(error) => lines.push(format!("<{error}>")),
        Ok(None) => lines.push("<incomplete type>".to_owned()),
        Ok(Some(members)) => {
            for member in members {
                let declared = declaration(&member.ty, &member.name, depth + 1);
                match member.position {
                    MemberPosition::Virtual { .. } => {
                        bases.push(format!("virtual {}", member.name))
                    }
                    _ if member.is_base => bases.push(member.name.clone()),
                    MemberPosition::Bits { width, .. } => {
                        lines.push(format!("{declared} : {width};"))
                    }
                    MemberPosition::Bytes(_) => lines.push(format!("{declared};")),
                }
            }
        }
    }
    let head = format!("{} {}", record.keyword, record.name);
    let bases = if bases.is_empty() { String::new() } else { format!(" : {}", bases.join(", ")) };
    let body: String = lines.iter().map(|line| format!("{indent}    {line}\n")).collect();
    format!("{}{bases} {{\n{body}{indent}}}", head.trim_end())
}

fn enum_definition(enumeration: &Enum) -> String {
    let mut expected = 0;
    let enumerators = enumeration.enumerators.iter().map(|(name, value)| {
        let is_implied = std::mem::replace(&mut expected, value.wrapping_add(1)) == *value;
        if is_implied { name.clone() } else { format!("{name} = {value}") }
    });
    let list = enumerators.collect::<Vec<_>>().join(", ");
    format!("{} {{{list}}}", format!("enum {}", enumeration.name).trim_end())
}
