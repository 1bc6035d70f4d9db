//! The bytes of instructions, jumps and padding. An address that an instruction cannot hold is computed before it.

use super::Isa;
use super::forms::Mnemonic::{self, *};
use super::instruction::{Address, Instruction, Operand, constant, whole};
use super::operands::{condition, encode};
use super::register::SCRATCH;
use crate::native::assemble::{Code, Encode, Referent};
use crate::native::instruction::{Base, Condition, Extent};
use crate::native::register::Register;
use crate::{Error, Field};

const NOP: [u8; 4] = 0xd503_201f_u32.to_le_bytes();

/// Writes nothing, and gives nothing, if there is no such form.
fn put(code: &mut Code, mnemonic: Mnemonic, operands: &[Operand]) -> Option<()> {
    encode(mnemonic, operands).map(|word| code.bytes.extend(word.to_le_bytes()))
}

fn expand(instruction: &Instruction, code: &mut Code) -> Option<()> {
    let Instruction { mnemonic, ref operands, .. } = *instruction;
    if put(code, mnemonic, operands).is_some() {
        return Some(());
    }
    let (position, address, bytes) =
        operands.iter().enumerate().find_map(|(position, operand)| match *operand {
            Operand::Memory(address, Extent::Bytes(bytes)) => Some((position, address, bytes)),
            _ => None,
        })?;
    let access = |code: &mut Code, address| {
        let mut operands = operands.clone();
        operands[position] = Operand::Memory(address, Extent::Bytes(bytes));
        put(code, mnemonic, &operands)
    };
    let (scratch, displacement) = (whole(SCRATCH), i64::from(address.displacement));
    match (address.base, address.index) {
        (Base::Register(base), Some((index, scale))) if displacement == 0 => {
            put(code, Add, &[scratch, whole(base), whole(index), Operand::Immediate(scale.ilog2().into())])?;
        }
        (Base::Register(base), None) => {
            let step = if displacement < 0 { Sub } else { Add };
            if put(code, step, &[scratch, whole(base), Operand::Immediate(displacement.abs())]).is_none() {
                constant(SCRATCH, displacement).iter().try_for_each(|part| expand(part, code))?;
                // The addition below could not read the stack pointer, but what accesses the stack ends here.
                if access(code, Address { index: Some((SCRATCH, 1)), ..Address::at(base, 0) }).is_some() {
                    return Some(());
                }
                put(code, Add, &[scratch, whole(base), scratch])?;
            }
        }
        (base, _) if mnemonic == Adr => return locate(code, operands[0], Referent::of(base)?, displacement),
        (base, _) => page(code, scratch, Referent::of(base)?, displacement, bytes as u8)?,
    }
    access(code, Address::at(SCRATCH, 0))
}

/// Finds an address's page. The next instruction must add the rest, which it counts in `unit` bytes.
fn page(code: &mut Code, to: Operand, referent: Referent, addend: i64, unit: u8) -> Option<()> {
    code.refer(0, Field::Page, referent, addend);
    put(code, Adrp, &[to])?;
    code.refer(0, Field::WithinPage(unit), referent, addend);
    Some(())
}

fn locate(code: &mut Code, to: Operand, referent: Referent, addend: i64) -> Option<()> {
    if !matches!(referent, Referent::Entry(_)) {
        page(code, to, referent, addend, 1)?;
        return put(code, Add, &[to, to, Operand::Immediate(0)]);
    }
    // Where the text lies in its page is not known yet, but the entries follow all the functions.
    code.refer(0, Field::Halves, referent, addend);
    put(code, Adr, &[to])?;
    put(code, Movz, &[whole(SCRATCH), Operand::Immediate(0), Operand::Immediate(16)])?;
    put(code, Add, &[to, to, whole(SCRATCH)])
}

impl Encode for Isa {
    const TRAP: u8 = 0;
    const LOOP_ALIGNMENT: usize = 16;

    fn encode(self, instruction: &Instruction<Register>, code: &mut Code) -> Result<(), Error> {
        expand(instruction, code).ok_or_else(|| Error::Unencodable(format!("{instruction:?}")))
    }

    fn call(callee: usize, code: &mut Code) {
        code.refer(0, Field::Call, Referent::Function(callee), 0);
        put(code, Bl, &[]).expect("it has no operands");
    }

    fn jump_length(when: Option<Condition>, is_long: bool) -> usize {
        if is_long && when.is_some() { 8 } else { 4 }
    }

    fn jump(when: Option<Condition>, is_long: bool, distance: i64) -> Option<Vec<u8>> {
        let mut code = Code::default();
        match when {
            None => put(&mut code, B, &[Operand::Immediate(distance)])?,
            Some(when) if !is_long => put(&mut code, B, &[condition(when), Operand::Immediate(distance)])?,
            Some(when) => {
                put(&mut code, B, &[condition(!when), Operand::Immediate(8)])?;
                put(&mut code, B, &[Operand::Immediate(distance - 4)])?;
            }
        }
        Some(code.bytes)
    }

    fn no_op(_: usize) -> &'static [u8] {
        &NOP
    }
}
