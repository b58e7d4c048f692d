//! Call frame information, from `.eh_frame` and `.debug_frame`. A cubin's register numbers are
//! too wide for gimli's reader.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::{DwCfa, Format, Reader, constants as dw};

use crate::location::{Expression, RegisterNumber, read_register_number};
use crate::{FileAddr, Result, Slice, damaged, slice};

/// How many rows `DW_CFA_remember_state` may stack up.
const MAX_REMEMBERED: usize = 64;

/// How to find the value that a register had in the caller.
#[derive(Clone)]
pub enum Rule {
    Undefined,
    SameValue,
    AtOffset(i64),
    IsOffset(i64),
    InRegister(RegisterNumber),
    AtExpression(Expression),
    IsExpression(Expression),
}

#[derive(Clone)]
pub enum FrameAddress {
    Offset(RegisterNumber, i64),
    Expression(Expression),
}

/// The rules at one address.
#[derive(Clone)]
pub struct Rules {
    pub frame_address: FrameAddress,
    pub registers: BTreeMap<RegisterNumber, Rule>,
    pub return_address: RegisterNumber,
    /// The "caller" was interrupted, so its address is not a return address.
    pub is_signal_frame: bool,
}

pub(crate) struct Table {
    bytes: Vec<u8>,
    /// Where `.eh_frame` is loaded; `None` for `.debug_frame`.
    address: Option<u64>,
    /// The offset of each function's entry, by address.
    functions: Vec<(Range<u64>, usize)>,
}

#[derive(Clone, Copy)]
struct Common<'a> {
    code_alignment: u64,
    data_alignment: i64,
    return_address: RegisterNumber,
    pointer_encoding: u8,
    has_augmentation_data: bool,
    is_signal_frame: bool,
    instructions: Slice<'a>,
}

struct Record<'a> {
    /// The offset of the common entry, unless this is one.
    common: Option<usize>,
    body: Slice<'a>,
}

impl Table {
    /// Indexes as much as is intact.
    pub fn new(bytes: Vec<u8>, address: Option<u64>) -> Self {
        let mut table = Self { bytes, address, functions: Vec::new() };
        let mut functions = Vec::new();
        let (mut offset, mut cached) = (0, None);
        while let Ok(mut record) = table.record(offset) {
            if let Some(at) = record.common {
                if !matches!(cached, Some((cached_at, _)) if cached_at == at) {
                    cached = table.common(at).ok().map(|common| (at, common));
                }
                let range = cached.and_then(|(_, c)| table.range(&c, &mut record.body).ok());
                functions.extend(range.filter(|r| r.start != 0).map(|range| (range, offset)));
            }
            offset = table.offset_of(&record.body) + record.body.len();
        }
        functions.sort_by_key(|(range, _)| range.start);
        table.functions = functions;
        table
    }

    pub fn rules(&self, address: FileAddr) -> Result<Option<Rules>> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address.0);
        let function = self.functions[..after].last().filter(|(r, _)| r.contains(&address.0));
        let Some(&(_, offset)) = function else { return Ok(None) };
        let Record { common, mut body } = self.record(offset)?;
        let common = self.common(common.unwrap_or(offset))?;
        let start = self.range(&common, &mut body)?.start;
        if common.has_augmentation_data {
            let size = body.read_uleb128()? as usize;
            body.skip(size)?;
        }
        let mut rules = Rules {
            frame_address: FrameAddress::Offset(0, 0),
            registers: BTreeMap::new(),
            return_address: common.return_address,
            is_signal_frame: common.is_signal_frame,
        };
        run(&common, common.instructions, &mut rules, u64::MAX)?;
        run(&common, body, &mut rules, address.0 - start)?;
        Ok(Some(rules))
    }

    fn offset_of(&self, part: &Slice<'_>) -> usize {
        part.offset_from(slice(&self.bytes))
    }

    fn record(&self, offset: usize) -> Result<Record<'_>> {
        let mut rest = slice(&self.bytes);
        rest.skip(offset)?;
        let (length, format) = rest.read_initial_length()?;
        let mut body = rest.split(length)?;
        let id_offset = self.offset_of(&body);
        let common = match (self.address, format) {
            (Some(_), _) => match body.read_u32()? {
                0 => None,
                distance => Some(id_offset.wrapping_sub(distance as usize)),
            },
            (None, Format::Dwarf32) => {
                Some(body.read_u32()?).filter(|&id| id != !0).map(|id| id as usize)
            }
            (None, Format::Dwarf64) => {
                Some(body.read_u64()?).filter(|&id| id != !0).map(|id| id as usize)
            }
        };
        Ok(Record { common, body })
    }

    fn common(&self, offset: usize) -> Result<Common<'_>> {
        let Record { common: None, mut body } = self.record(offset)? else {
            return Err(damaged("a call frame has no common entry"));
        };
        let version = body.read_u8()?;
        let augmentation = body.read_null_terminated_slice()?;
        if version >= 4 {
            body.skip(2)?;
        }
        let mut common = Common {
            code_alignment: body.read_uleb128()?,
            data_alignment: body.read_sleb128()?,
            return_address: match version {
                1 => body.read_u8()?.into(),
                _ => read_register_number(&mut body)?,
            },
            pointer_encoding: 0,
            has_augmentation_data: augmentation.first() == Some(&b'z'),
            is_signal_frame: augmentation.contains(&b'S'),
            instructions: body,
        };
        if common.has_augmentation_data {
            let size = common.instructions.read_uleb128()? as usize;
            let mut data = common.instructions.split(size)?;
            for letter in augmentation.iter() {
                match letter {
                    b'R' => common.pointer_encoding = data.read_u8()?,
                    b'L' => data.skip(1)?,
                    b'P' => {
                        let encoding = data.read_u8()?;
                        read_encoded(&mut data, encoding)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(common)
    }

    fn range(&self, common: &Common<'_>, body: &mut Slice<'_>) -> Result<Range<u64>> {
        let is_relative = common.pointer_encoding & 0x70 == dw::DW_EH_PE_pcrel.0;
        let here = self.address.unwrap_or(0).wrapping_add(self.offset_of(body) as u64);
        let start = read_encoded(body, common.pointer_encoding)?;
        let start = if is_relative { here.wrapping_add(start) } else { start };
        Ok(start..start.saturating_add(read_encoded(body, common.pointer_encoding)?))
    }
}

fn read_encoded(data: &mut Slice<'_>, encoding: u8) -> Result<u64> {
    Ok(match gimli::DwEhPe(encoding & 0x0f) {
        dw::DW_EH_PE_absptr | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => data.read_u64()?,
        dw::DW_EH_PE_uleb128 => data.read_uleb128()?,
        dw::DW_EH_PE_sleb128 => data.read_sleb128()? as u64,
        dw::DW_EH_PE_udata2 => data.read_u16()?.into(),
        dw::DW_EH_PE_sdata2 => data.read_i16()? as u64,
        dw::DW_EH_PE_udata4 => data.read_u32()?.into(),
        dw::DW_EH_PE_sdata4 => data.read_i32()? as u64,
        _ => return Err(damaged("a call frame's pointer has an unknown encoding")),
    })
}

/// Applies the instructions that cover the first `distance` bytes of a function.
fn run(common: &Common<'_>, mut code: Slice<'_>, rules: &mut Rules, distance: u64) -> Result<()> {
    let initial = rules.registers.clone();
    let (mut reached, mut remembered) = (0u64, Vec::new());
    while !code.is_empty() {
        let byte = code.read_u8()?;
        let (operation, operand) = match byte & 0xc0 {
            0 => (DwCfa(byte), 0),
            high => (DwCfa(high), byte & 0x3f),
        };
        let mut advance = 0;
        match operation {
            dw::DW_CFA_nop | dw::DW_CFA_AARCH64_negate_ra_state => {}
            dw::DW_CFA_GNU_args_size => code.skip_leb128()?,
            dw::DW_CFA_advance_loc => advance = operand.into(),
            dw::DW_CFA_advance_loc1 => advance = code.read_u8()?.into(),
            dw::DW_CFA_advance_loc2 => advance = code.read_u16()?.into(),
            dw::DW_CFA_advance_loc4 => advance = code.read_u32()?.into(),
            dw::DW_CFA_remember_state if remembered.len() < MAX_REMEMBERED => {
                remembered.push(rules.clone());
            }
            dw::DW_CFA_restore_state => {
                *rules = remembered.pop().ok_or_else(|| damaged("no call frame to restore"))?;
            }
            dw::DW_CFA_def_cfa_expression => {
                rules.frame_address = FrameAddress::Expression(read_expression(&mut code)?);
            }
            dw::DW_CFA_def_cfa
            | dw::DW_CFA_def_cfa_register
            | dw::DW_CFA_def_cfa_offset
            | dw::DW_CFA_def_cfa_sf
            | dw::DW_CFA_def_cfa_offset_sf => {
                rules.frame_address = frame_address(common, operation, &mut code, rules)?;
            }
            _ => {
                let register = match operation {
                    dw::DW_CFA_offset | dw::DW_CFA_restore => operand.into(),
                    _ => read_register_number(&mut code)?,
                };
                let rule = match operation {
                    dw::DW_CFA_restore | dw::DW_CFA_restore_extended => {
                        initial.get(&register).cloned()
                    }
                    _ => Some(register_rule(common, operation, &mut code)?),
                };
                match rule {
                    Some(rule) => rules.registers.insert(register, rule),
                    None => rules.registers.remove(&register),
                };
            }
        }
        reached = reached.saturating_add(common.code_alignment.saturating_mul(advance));
        if reached > distance {
            break;
        }
    }
    Ok(())
}

fn frame_address(
    common: &Common<'_>,
    operation: DwCfa,
    code: &mut Slice<'_>,
    rules: &Rules,
) -> Result<FrameAddress> {
    let (mut register, mut offset) = match rules.frame_address {
        FrameAddress::Offset(register, offset) => (register, offset),
        FrameAddress::Expression(_) => (0, 0),
    };
    if !matches!(operation, dw::DW_CFA_def_cfa_offset | dw::DW_CFA_def_cfa_offset_sf) {
        register = read_register_number(code)?;
    }
    match operation {
        dw::DW_CFA_def_cfa | dw::DW_CFA_def_cfa_offset => offset = code.read_uleb128()? as i64,
        dw::DW_CFA_def_cfa_register => {}
        _ => offset = code.read_sleb128()?.wrapping_mul(common.data_alignment),
    }
    Ok(FrameAddress::Offset(register, offset))
}

fn register_rule(common: &Common<'_>, operation: DwCfa, code: &mut Slice<'_>) -> Result<Rule> {
    let scaled = |factor: i64| factor.wrapping_mul(common.data_alignment);
    Ok(match operation {
        dw::DW_CFA_undefined => Rule::Undefined,
        dw::DW_CFA_same_value => Rule::SameValue,
        dw::DW_CFA_offset | dw::DW_CFA_offset_extended => {
            Rule::AtOffset(scaled(code.read_uleb128()? as i64))
        }
        dw::DW_CFA_offset_extended_sf => Rule::AtOffset(scaled(code.read_sleb128()?)),
        dw::DW_CFA_val_offset => Rule::IsOffset(scaled(code.read_uleb128()? as i64)),
        dw::DW_CFA_val_offset_sf => Rule::IsOffset(scaled(code.read_sleb128()?)),
        dw::DW_CFA_register => Rule::InRegister(read_register_number(code)?),
        dw::DW_CFA_expression => Rule::AtExpression(read_expression(code)?),
        dw::DW_CFA_val_expression => Rule::IsExpression(read_expression(code)?),
        _ => return Err(damaged("a call frame has an unknown instruction")),
    })
}

fn read_expression(code: &mut Slice<'_>) -> Result<Expression> {
    let size = code.read_uleb128()? as usize;
    Ok(Expression::standalone(&code.split(size)?))
}

#[cfg(test)]
mod tests {
    use gimli::UnwindSection;

    use super::*;
    use crate::elf::Elf;

    #[test]
    fn agrees_with_gimli_on_this_executable() {
        let elf = Elf::open(&std::env::current_exe().unwrap()).unwrap();
        let address = elf.section(".eh_frame").unwrap().addresses.start;
        let table = Table::new(elf.data(".eh_frame").unwrap(), Some(address));
        let oracle = gimli::EhFrame::new(&table.bytes, gimli::LittleEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(address);
        let mut context = gimli::UnwindContext::new();
        assert!(table.functions.len() > 100);
        for (_, offset) in &table.functions {
            let offset = gimli::EhFrameOffset(*offset);
            let function = oracle.fde_from_offset(&bases, offset, gimli::EhFrame::cie_from_offset);
            let mut rows = function.unwrap().rows(&oracle, &bases, &mut context).unwrap();
            while let Some(row) = rows.next_row().unwrap() {
                if row.start_address() == row.end_address() {
                    continue;
                }
                let ours = table.rules(FileAddr(row.start_address())).unwrap().unwrap();
                if let gimli::CfaRule::RegisterAndOffset { register, offset } = row.cfa() {
                    let expected = (register.0.into(), *offset);
                    assert!(
                        matches!(ours.frame_address, FrameAddress::Offset(r, o) if (r, o) == expected)
                    );
                }
                for (register, rule) in row.registers() {
                    if let gimli::RegisterRule::Offset(offset) = rule {
                        assert!(
                            matches!(ours.registers[&register.0.into()], Rule::AtOffset(o) if o == *offset)
                        );
                    }
                }
            }
        }
    }
}
