use anyhow::{Result, ensure};
use protocol::{Format, Reply, Request, VariableKind};

use crate::render::{self, values};
use crate::session::Console;
use crate::syntax::Modifiers;

pub(super) fn print(console: &mut Console, text: &str) -> Result<()> {
    let (modifiers, expression) = Modifiers::split(text)?;
    ensure!(
        modifiers.count.is_none() && modifiers.unit.is_none(),
        "Counts and units are for `x`; to print several values, write EXPRESSION@COUNT."
    );
    let expression = if expression.is_empty() { "$" } else { expression }.to_owned();
    let request = Request::Evaluate { expression, format: modifiers.format()?, record: true };
    let (value, history) =
        ask!(console, request, Reply::Value { value, history } => (value, history));
    say!("${} = {}", history.unwrap_or(0), values::whole(&value, console.pretty));
    Ok(())
}

pub(super) fn assign(console: &mut Console, expression: &str) -> Result<()> {
    console
        .ask(Request::Evaluate {
            expression: expression.to_owned(),
            format: Format::Natural,
            record: false,
        })
        .map(drop)
}

pub(super) fn variables(console: &mut Console, kind: VariableKind) -> Result<()> {
    let variables =
        ask!(console, Request::Variables(kind), Reply::Variables(variables) => variables);
    variables.iter().for_each(|variable| say!("{}", console.variable(variable)));
    if variables.is_empty() {
        say!("No {}.", if kind == VariableKind::Locals { "locals" } else { "arguments" });
    }
    Ok(())
}

pub(super) fn registers(console: &mut Console, names: &str) -> Result<()> {
    let names =
        names.split_whitespace().map(|name| name.trim_start_matches('$').to_owned()).collect();
    for register in
        ask!(console, Request::Registers(names), Reply::Registers(registers) => registers)
    {
        say!(
            "{:<14} {:<19} {}",
            register.name,
            values::plain(&register.raw),
            values::plain(&register.natural)
        );
    }
    Ok(())
}

pub(super) fn describe(console: &mut Console, expression: &str, expand: bool) -> Result<()> {
    say!(
        "type = {}",
        ask!(console, Request::DescribeType { expression: expression.to_owned(), expand }, Reply::Type(text) => text)
    );
    Ok(())
}

pub(super) fn examine(console: &mut Console, text: &str) -> Result<()> {
    let (modifiers, address) = Modifiers::split(text)?;
    ensure!(!address.is_empty(), "Argument required (starting display address).");
    let (address, count) = (address.to_owned(), modifiers.count.unwrap_or(1));
    let (request, per_line) = match modifiers.letter {
        Some('i') => {
            for line in ask!(console, Request::Disassemble { address, count }, Reply::Instructions(all) => all)
            {
                say!(
                    "{} {}:\t{}",
                    if line.is_current { "=>" } else { "  " },
                    render::address(line.address, line.symbol.as_deref()),
                    line.text
                );
            }
            return Ok(());
        }
        Some('s') => (Request::ReadStrings { address, count }, 1),
        _ => {
            let (format, natural_unit) = match modifiers.format()? {
                Format::Natural | Format::Hex => (Format::PaddedHex, 4),
                Format::Character => (Format::Character, 1),
                Format::Address => (Format::Address, 8),
                other => (other, 4),
            };
            let unit = modifiers.unit.unwrap_or(natural_unit);
            (Request::ReadMemory { address, count, unit, format }, (16 / unit).min(8))
        }
    };
    for rows in ask!(console, request, Reply::Memory(rows) => rows).chunks(per_line) {
        let texts: Vec<_> = rows.iter().map(|row| values::plain(&row.value)).collect();
        say!(
            "{}:\t{}",
            render::address(rows[0].address, rows[0].symbol.as_deref()),
            texts.join("\t")
        );
    }
    Ok(())
}
