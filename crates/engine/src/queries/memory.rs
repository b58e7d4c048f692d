//! Raw memory, as `x` shows it.

use anyhow::{Result, bail, ensure};
use debuginfo::types::FloatKind;
use expr::{Address, Place, Value, builtin};
use protocol::{Format, MemoryRow, Value as Shown};

use crate::Engine;
use crate::evaluation::View;

/// How many units, strings or instructions one request may ask for.
const MAX_COUNT: usize = 100_000;

pub(super) fn check_count(count: usize) -> Result<()> {
    ensure!(count <= MAX_COUNT, "At most {MAX_COUNT} items can be examined at once.");
    Ok(())
}

impl Engine {
    pub(crate) fn read_memory(
        &self,
        address: &str,
        count: usize,
        unit: usize,
        format: Format,
    ) -> Result<Vec<MemoryRow>> {
        let ty = match (format, unit) {
            (Format::Float, 2) => builtin::float(FloatKind::Half),
            (Format::Float, 4) => builtin::float(FloatKind::Single),
            (Format::Float, 8) => builtin::float(FloatKind::Double),
            (Format::Float, _) => bail!("No floating-point type takes {unit} bytes."),
            (_, 1 | 2 | 4 | 8) => builtin::integer(unit as u64, true),
            _ => bail!("No integer type takes {unit} bytes."),
        };
        self.rows(address, count, |at, view| {
            let value = Value { ty: ty.clone(), place: Place::Memory(at) };
            Ok((expr::inspect(&value, view, self.style(format))?, unit as u64))
        })
    }

    pub(crate) fn read_strings(&self, address: &str, count: usize) -> Result<Vec<MemoryRow>> {
        self.rows(address, count, |at, view| {
            expr::read_string(at, view, self.print_elements)
                .map(|(text, size)| (Shown::Scalar(text), size))
        })
    }

    /// `read` gives a row's value and size. A failure after the first row ends the list.
    fn rows(
        &self,
        address: &str,
        count: usize,
        read: impl Fn(Address, &View<'_>) -> expr::Result<(Shown, u64)>,
    ) -> Result<Vec<MemoryRow>> {
        check_count(count)?;
        self.with_value(address, |value, view| {
            let (mut at, mut rows) = (value?.as_address(view)?, Vec::new());
            while rows.len() < count {
                let row = |value| MemoryRow {
                    address: at.offset,
                    symbol: self.target.images.label(at.offset),
                    value,
                };
                match read(at, view) {
                    Ok((value, size)) => {
                        rows.push(row(value));
                        at = at.plus(size);
                    }
                    Err(error) if rows.is_empty() => return Err(error.into()),
                    Err(error) => {
                        rows.push(row(error.into()));
                        break;
                    }
                }
            }
            Ok(rows)
        })
    }
}
