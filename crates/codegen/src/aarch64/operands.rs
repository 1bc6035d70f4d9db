//! Puts operands into the holes of a form.
//!
//! A register's hole is two letters. The first is what it takes: `W`, `X`, `S`, `D` or `Q`; `R` for `W` or `X`, `F`
//! for `S` or `D` and `T` for any, whose size is then encoded too; `V` for any vector register, and `L` for a low one.
//! The second is its field.

use super::forms::{FORMS, Mnemonic};
use super::instruction::{Address, Operand};
use super::register::{D, LOW_VECTORS, Q, S, W, X, number};
use crate::native::instruction::{Base, Condition, Extent};
use crate::native::register::{Class, Register, Width};

/// There is none if no form takes these operands.
pub fn encode(mnemonic: Mnemonic, operands: &[Operand]) -> Option<u32> {
    FORMS[mnemonic as usize].iter().find_map(|&(bits, text)| Some(bits | fill(text, operands)?))
}

pub fn holes(text: &str) -> impl Iterator<Item = &str> {
    text.split(['<', '>']).skip(1).step_by(2)
}

/// An operand in memory goes to its hole wherever it stands.
pub fn fill(text: &str, operands: &[Operand]) -> Option<u32> {
    let is_memory = |operand: &&Operand| matches!(operand, Operand::Memory(..));
    let mut operands = operands.iter().filter(|it| !is_memory(it)).chain(operands.iter().filter(is_memory));
    let mut bits = 0;
    for hole in holes(text).filter(|&hole| hole != "linked") {
        bits |= match *operands.next()? {
            Operand::Register(register, width) => in_register(hole, register, width)?,
            Operand::Immediate(value) => immediate(hole, value, if bits >> 31 == 1 { 64 } else { 32 })?,
            Operand::Memory(address, Extent::Bytes(bytes)) => in_memory(hole, address, bytes as i64)?,
            Operand::Memory(_, Extent::Broadcast) => return None,
        };
    }
    operands.next().is_none().then_some(bits)
}

/// As an operand.
pub fn condition<R>(condition: Condition) -> crate::native::instruction::Operand<R> {
    crate::native::instruction::Operand::Immediate(
        [3, 2, 0, 1, 9, 8, 6, 7, 11, 10, 13, 12][condition as usize],
    )
}

fn in_register(hole: &str, register: Register, width: Width) -> Option<u32> {
    let &[kind, field] = hole.as_bytes() else { return None };
    let size = match (kind, width) {
        (b'R' | b'W', W) | (b'X', X) | (b'F' | b'S', S) | (b'D', D) | (b'Q', Q) => 0,
        (b'V', _) if width.class() == Class::Vector => 0,
        (b'L', _) if LOW_VECTORS.contains(register) => 0,
        (b'R', X) | (b'T', W) => 0x8000_0000,
        (b'F', D) => 0x0040_0000,
        (b'T', X) => 0xc000_0000,
        (b'T', S) => 0x8400_0000,
        (b'T', D) => 0xc400_0000,
        (b'T', Q) => 0x0480_0000,
        _ => return None,
    };
    let number = number(register);
    let placed = match field {
        b'd' | b't' => number,
        b'n' => number << 5,
        b'u' => number << 10,
        b'm' => number << 16,
        b'b' => number << 5 | number << 16,
        _ => return None,
    };
    Some(size | placed)
}

fn unsigned(value: i64, bits: u32) -> Option<u32> {
    (value >> bits == 0).then_some(value as u32)
}

fn signed(value: i64, bits: u32) -> Option<u32> {
    matches!(value >> (bits - 1), 0 | -1).then_some(value as u32 & ((1 << bits) - 1))
}

fn in_units(value: i64, unit: i64) -> Option<i64> {
    (value % unit == 0).then_some(value / unit)
}

/// `size` is the bits of the instruction's general registers.
fn immediate(hole: &str, value: i64, size: u32) -> Option<u32> {
    let count = || unsigned(value, size.ilog2());
    // The fields of a bitfield move.
    let bitfield = |rotation: u32, last: u32| (size / 64) << 22 | rotation << 16 | last << 10;
    Some(match hole {
        "imm12" => unsigned(value, 12)? << 10,
        "pages" => unsigned(in_units(value, 1 << 12)?, 12)? << 10,
        "imm16" => unsigned(value, 16)? << 5,
        "quarter" => (count().filter(|count| count % 16 == 0)? / 16) << 21,
        "bitmask" => bitmask(value as u64, size)? << 10,
        "shift" => count()? << 10,
        "left" => bitfield((size - count()?) % size, size - 1 - count()?),
        "right" => bitfield(count()?, size - 1),
        "lanes_left" => unsigned(value, 5)? << 16,
        "lanes_right" => unsigned(32_i64.checked_sub(value)?, 5)? << 16,
        "lane" => unsigned(value, 2)? << 19,
        "pair" => unsigned(value, 1)? << 20,
        "factor" => unsigned(value, 2).map(|lane| lane >> 1 << 11 | (lane & 1) << 21)?,
        "half_factor" => unsigned(value, 3).map(|lane| lane >> 2 << 11 | (lane & 3) << 20)?,
        "cond" => unsigned(value, 4)? << 12,
        "opposite" => unsigned(value ^ 1, 4)? << 12,
        "jump_cond" => unsigned(value, 4)?,
        "near" => signed(in_units(value, 4)?, 19)? << 5,
        "far" => signed(in_units(value, 4)?, 26)?,
        _ => return None,
    })
}

/// A logical instruction takes a run of ones that is rotated within an element, which is repeated.
fn bitmask(value: u64, size: u32) -> Option<u32> {
    let value = if size == 32 { (value & 0xffff_ffff) * 0x1_0000_0001 } else { value };
    let element = [2, 4, 8, 16, 32, 64].into_iter().find(|&bits| value.rotate_left(bits) == value)?;
    // The bits at which runs begin.
    let starts = value & !value.rotate_left(1);
    if starts.count_ones() != 64 / element {
        return None;
    }
    let (ones, rotation) = (value.count_ones() * element / 64, (element - starts.trailing_zeros()) % element);
    Some((element / 64) << 12 | rotation << 6 | (!(2 * element - 1) & 0x3f) | (ones - 1))
}

fn in_memory(hole: &str, address: Address, bytes: i64) -> Option<u32> {
    let Base::Register(base) = address.base else { return None };
    let displacement = i64::from(address.displacement);
    let mode = match (hole, address.index) {
        ("base", None) if displacement == 0 => 0,
        ("pair_address", None) => signed(in_units(displacement, bytes)?, 7)? << 15,
        ("address", None) => match in_units(displacement, bytes).and_then(|units| unsigned(units, 12)) {
            Some(units) => 1 << 24 | units << 10,
            None => signed(displacement, 9)? << 12,
        },
        ("address", Some((index, scale))) if displacement == 0 && [1, bytes].contains(&scale.into()) => {
            0x0020_6800 | number(index) << 16 | u32::from(scale > 1) << 12
        }
        _ => return None,
    };
    Some(mode | number(base) << 5)
}
