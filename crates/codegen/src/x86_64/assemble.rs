//! The bytes of instructions, jumps and padding.

use iced_x86::Encoder;

use super::instruction::{Condition, Instruction, Operand};
use super::register::Register;
use super::{Isa, forms};
use crate::native::assemble::{Code, Encode, Referent};
use crate::{Error, Field};

/// The no-ops that the manuals recommend, by length.
const NO_OPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

impl Encode for Isa {
    const TRAP: u8 = 0xcc;
    const LOOP_ALIGNMENT: usize = 32;

    fn encode(self, instruction: &Instruction<Register>, code: &mut Code) -> Result<(), Error> {
        let (fault, mut encoder) = (|| Error::Unencodable(format!("{instruction:?}")), Encoder::new(64));
        let length = encoder
            .encode(&forms::encodable(instruction, self).ok_or_else(fault)?, 0)
            .map_err(|_| fault())?;
        let (position, mut bytes) =
            (encoder.get_constant_offsets().displacement_offset(), encoder.take_buffer());
        for operand in &instruction.operands {
            if let Operand::Memory(address, _) = operand
                && let Some(referent) = Referent::of(address.base)
            {
                bytes[position..][..4].fill(0);
                let addend = i64::from(address.displacement) - (length - position) as i64;
                code.refer(position, Field::Relative, referent, addend);
            }
        }
        code.bytes.extend(bytes);
        Ok(())
    }

    fn call(callee: usize, code: &mut Code) {
        code.refer(1, Field::Relative, Referent::Function(callee), -4);
        code.bytes.extend([0xe8, 0, 0, 0, 0]);
    }

    fn jump_length(condition: Option<Condition>, is_long: bool) -> usize {
        if is_long { 5 + usize::from(condition.is_some()) } else { 2 }
    }

    fn jump(condition: Option<Condition>, is_long: bool, distance: i64) -> Option<Vec<u8>> {
        let distance = distance - Self::jump_length(condition, is_long) as i64;
        let opcode: &[u8] = match (condition, is_long) {
            (None, false) => &[0xeb],
            (None, true) => &[0xe9],
            (Some(condition), false) => &[0x70 + condition.jump_number()],
            (Some(condition), true) => &[0x0f, 0x80 + condition.jump_number()],
        };
        Some(if is_long {
            [opcode, &i32::try_from(distance).ok()?.to_le_bytes()].concat()
        } else {
            [opcode, &i8::try_from(distance).ok()?.to_le_bytes()].concat()
        })
    }

    fn no_op(most_bytes: usize) -> &'static [u8] {
        NO_OPS[most_bytes.min(NO_OPS.len()) - 1]
    }
}
