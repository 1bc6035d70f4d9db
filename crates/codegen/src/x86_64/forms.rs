//! Chooses an instruction's encoding from the encoder's own tables, which also tell where an operand may be memory.

use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Mnemonic, OpCodeInfo, OpCodeOperandKind as Kind, OpKind};
use rustc_hash::FxHashMap;

use super::Isa;
use super::instruction::{Base, Extent, Instruction, Operand, Prefix};
use super::register::{Register, Width};

/// The shorter ones are first.
static FORMS: LazyLock<FxHashMap<Mnemonic, Vec<&'static OpCodeInfo>>> = LazyLock::new(|| {
    // No operand tells the 16-bit return from the usual one.
    let codes = Code::values().filter(|&code| code != Code::Retnw);
    let mut forms: Vec<_> = codes.map(Code::op_code).filter(|form| form.mode64()).collect();
    forms.sort_by_key(|form| {
        let immediate = form.op_kinds().iter().find_map(|&kind| immediate(kind));
        (form.encoding() == EncodingKind::EVEX, immediate.map(|(_, bits, _)| bits))
    });
    let mut table: FxHashMap<_, Vec<_>> = FxHashMap::default();
    forms.into_iter().for_each(|form| table.entry(form.mnemonic()).or_default().push(form));
    table
});

/// An immediate's kind and bits, and whether it is extended by its sign.
fn immediate(kind: Kind) -> Option<(OpKind, u32, bool)> {
    Some(match kind {
        Kind::imm8 => (OpKind::Immediate8, 8, false),
        Kind::imm8sex32 => (OpKind::Immediate8to32, 8, true),
        Kind::imm8sex64 => (OpKind::Immediate8to64, 8, true),
        Kind::imm16 => (OpKind::Immediate16, 16, false),
        Kind::imm32 => (OpKind::Immediate32, 32, false),
        Kind::imm32sex64 => (OpKind::Immediate32to64, 32, true),
        Kind::imm64 => (OpKind::Immediate64, 64, true),
        _ => return None,
    })
}

fn accepts<R>(form: &OpCodeInfo, kind: Kind, operand: &Operand<R>) -> bool {
    use Kind::*;
    match *operand {
        Operand::Register(_, width) => match width {
            Width::Byte => matches!(kind, r8_or_mem | r8_reg | cl),
            Width::Word => matches!(kind, r16_or_mem | r16_reg),
            Width::Dword => matches!(kind, r32_or_mem | r32_reg | r32_rm | r32_opcode),
            Width::Qword => matches!(kind, r64_or_mem | r64_reg | r64_rm | r64_opcode),
            Width::Single | Width::Double | Width::Xmm => {
                matches!(kind, xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv)
            }
            Width::Ymm => matches!(kind, ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4),
            Width::Zmm => matches!(kind, zmm_or_mem | zmm_reg | zmm_rm | zmm_vvvv),
            Width::Mask => matches!(kind, k_or_mem | k_reg | k_rm | k_vvvv),
        },
        Operand::Memory(_, extent) => {
            let general = matches!(kind, mem | r8_or_mem | r16_or_mem | r32_or_mem | r64_or_mem);
            (general || matches!(kind, xmm_or_mem | ymm_or_mem | zmm_or_mem | k_or_mem))
                && match extent {
                    Extent::Bytes(bytes) => form.memory_size().size() == bytes,
                    Extent::Broadcast => form.can_broadcast() && form.broadcast_memory_size().size() == 4,
                }
        }
        Operand::Immediate(number) => immediate(kind).is_some_and(|(_, bits, is_signed)| {
            matches!(number >> (bits - 1), 0 | -1) || !is_signed && number >> bits == 0
        }),
    }
}

fn find<R: Copy>(instruction: &Instruction<R>, isa: Isa, needs_evex: bool) -> Option<&'static OpCodeInfo> {
    FORMS.get(&instruction.mnemonic)?.iter().copied().find(|form| {
        let is_allowed = match form.encoding() {
            EncodingKind::Legacy => !needs_evex,
            // A processor may have this in either encoding without the other.
            EncodingKind::VEX if matches!(instruction.mnemonic, Mnemonic::Vpdpbusd | Mnemonic::Vpdpwssd) => {
                isa == Isa::AvxVnni
            }
            EncodingKind::VEX => !needs_evex && isa >= Isa::Avx2,
            EncodingKind::EVEX => isa.has_avx512(),
            _ => false,
        };
        is_allowed
            && form.op_kinds().len() == instruction.operands.len()
            && form
                .op_kinds()
                .iter()
                .zip(&instruction.operands)
                .all(|(&kind, operand)| accepts(form, kind, operand))
    })
}

pub fn exists<R: Copy>(instruction: &Instruction<R>, isa: Isa) -> bool {
    find(instruction, isa, instruction.mask().is_some()).is_some()
}

/// A base that is not a register becomes the instruction pointer, with a displacement that is yet to be set.
pub fn encodable(instruction: &Instruction<Register>, isa: Isa) -> Option<iced_x86::Instruction> {
    let needs_evex = instruction.mask().is_some() || instruction.registers(0).any(Register::is_extended);
    let form = find(instruction, isa, needs_evex)?;
    let mut result = iced_x86::Instruction::default();
    result.set_code(form.code());
    for (position, (&operand, &kind)) in (0..).zip(instruction.operands.iter().zip(form.op_kinds())) {
        match operand {
            Operand::Register(register, width) => result.set_op_register(position, register.named(width)),
            Operand::Immediate(number) => {
                result.set_op_kind(position, immediate(kind)?.0);
                result.set_immediate_i64(position, number);
            }
            Operand::Memory(address, extent) => {
                result.set_op_kind(position, OpKind::Memory);
                result.set_is_broadcast(extent == Extent::Broadcast);
                let Base::Register(base) = address.base else {
                    result.set_memory_base(iced_x86::Register::RIP);
                    result.set_memory_displ_size(8);
                    continue;
                };
                result.set_memory_base(base.named(Width::Qword));
                result.set_memory_displacement64(i64::from(address.displacement) as u64);
                // The encoder widens a displacement that does not fit in a byte.
                result.set_memory_displ_size(u32::from(address.displacement != 0));
                if let Some((index, scale)) = address.index {
                    result.set_memory_index(index.named(Width::Qword));
                    result.set_memory_index_scale(scale.into());
                }
            }
        }
    }
    result.set_has_lock_prefix(instruction.prefix == Prefix::Lock);
    result.set_zeroing_masking(matches!(instruction.prefix, Prefix::ZeroingMask(_)));
    if let Some(mask) = instruction.mask() {
        result.set_op_mask(mask.named(Width::Mask));
    }
    Some(result)
}
