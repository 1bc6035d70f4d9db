//! Which instruction does each op at each type. The IR has been verified and legalised.

use tensmith_kernel::{Access, Atomic, Binary, Compare, Sign, Type, Unary};
use wasm_encoder::Instruction::*;
use wasm_encoder::{MemArg, MemArgTarget, ValType};

type Instruction = wasm_encoder::Instruction<'static>;

pub fn value_type(ty: Type) -> ValType {
    match ty {
        Type::Bool | Type::I32 | Type::Index => ValType::I32,
        Type::I64 => ValType::I64,
        Type::F32 => ValType::F32,
        Type::F64 => ValType::F64,
        Type::VecI32 | Type::VecF32 | Type::Mask => ValType::V128,
    }
}

fn integer(ty: Type, narrow: Instruction, wide: Instruction) -> Instruction {
    if ty == Type::I64 { wide } else { narrow }
}

fn integer_or_vector(ty: Type, [narrow, wide, vector]: [Instruction; 3]) -> Instruction {
    if ty.is_vector() { vector } else { integer(ty, narrow, wide) }
}

fn float(ty: Type, [single, double, vector]: [Instruction; 3]) -> Instruction {
    match ty {
        Type::F32 => single,
        Type::F64 => double,
        _ => vector,
    }
}

fn number(ty: Type, integers: [Instruction; 3], floats: [Instruction; 3]) -> Instruction {
    if ty.is_float() { float(ty, floats) } else { integer_or_vector(ty, integers) }
}

pub fn unary(op: Unary, ty: Type) -> Instruction {
    match op {
        Unary::Neg => float(ty, [F32Neg, F64Neg, F32x4Neg]),
        Unary::Abs => float(ty, [F32Abs, F64Abs, F32x4Abs]),
        Unary::Sqrt => float(ty, [F32Sqrt, F64Sqrt, F32x4Sqrt]),
        Unary::Floor => float(ty, [F32Floor, F64Floor, F32x4Floor]),
        Unary::Ceil => float(ty, [F32Ceil, F64Ceil, F32x4Ceil]),
        Unary::Round => float(ty, [F32Nearest, F64Nearest, F32x4Nearest]),
        Unary::Not if ty == Type::Mask => V128Not,
        Unary::Not => I32Eqz,
    }
}

/// `Min` and `Max` are of vectors only.
pub fn binary(op: Binary, ty: Type) -> Instruction {
    match op {
        Binary::Add => number(ty, [I32Add, I64Add, I32x4Add], [F32Add, F64Add, F32x4Add]),
        Binary::Sub => number(ty, [I32Sub, I64Sub, I32x4Sub], [F32Sub, F64Sub, F32x4Sub]),
        Binary::Mul => number(ty, [I32Mul, I64Mul, I32x4Mul], [F32Mul, F64Mul, F32x4Mul]),
        Binary::Div if ty.is_float() => float(ty, [F32Div, F64Div, F32x4Div]),
        Binary::Div => integer(ty, I32DivS, I64DivS),
        Binary::Rem => integer(ty, I32RemS, I64RemS),
        Binary::DivUnsigned => integer(ty, I32DivU, I64DivU),
        Binary::RemUnsigned => integer(ty, I32RemU, I64RemU),
        Binary::Min if ty.is_float() => F32x4PMin,
        Binary::Max if ty.is_float() => F32x4PMax,
        Binary::Min => I32x4MinS,
        Binary::Max => I32x4MaxS,
        Binary::And => integer_or_vector(ty, [I32And, I64And, V128And]),
        Binary::Or => integer_or_vector(ty, [I32Or, I64Or, V128Or]),
        Binary::Xor => integer_or_vector(ty, [I32Xor, I64Xor, V128Xor]),
        Binary::ShiftLeft => integer_or_vector(ty, [I32Shl, I64Shl, I32x4Shl]),
        Binary::ShiftRight => integer_or_vector(ty, [I32ShrS, I64ShrS, I32x4ShrS]),
        Binary::ShiftRightUnsigned => integer_or_vector(ty, [I32ShrU, I64ShrU, I32x4ShrU]),
    }
}

pub fn compare(op: Compare, ty: Type) -> Instruction {
    match op {
        Compare::Equal => number(ty, [I32Eq, I64Eq, I32x4Eq], [F32Eq, F64Eq, F32x4Eq]),
        Compare::NotEqual => number(ty, [I32Ne, I64Ne, I32x4Ne], [F32Ne, F64Ne, F32x4Ne]),
        Compare::Less => number(ty, [I32LtS, I64LtS, I32x4LtS], [F32Lt, F64Lt, F32x4Lt]),
        Compare::LessOrEqual => number(ty, [I32LeS, I64LeS, I32x4LeS], [F32Le, F64Le, F32x4Le]),
        Compare::LessUnsigned => integer_or_vector(ty, [I32LtU, I64LtU, I32x4LtU]),
    }
}

/// The comparison that takes its operands in the other order.
pub fn compare_swapped(op: Compare, ty: Type) -> Instruction {
    match op {
        Compare::Equal | Compare::NotEqual => compare(op, ty),
        Compare::Less => number(ty, [I32GtS, I64GtS, I32x4GtS], [F32Gt, F64Gt, F32x4Gt]),
        Compare::LessOrEqual => number(ty, [I32GeS, I64GeS, I32x4GeS], [F32Ge, F64Ge, F32x4Ge]),
        Compare::LessUnsigned => integer_or_vector(ty, [I32GtU, I64GtU, I32x4GtU]),
    }
}

/// `None` if the bits stay as they are.
pub fn convert(sign: Sign, from: Type, to: Type) -> Option<Instruction> {
    use ValType::{F32, F64, I32, I64, V128};
    let [signed, unsigned] = match (value_type(from), value_type(to)) {
        (V128, _) => return Some(if to.is_float() { F32x4ConvertI32x4S } else { I32x4TruncSatF32x4S }),
        (I64, I32) => return Some(I32WrapI64),
        (F32, F64) => return Some(F64PromoteF32),
        (F64, F32) => return Some(F32DemoteF64),
        (I32, I64) => [I64ExtendI32S, I64ExtendI32U],
        (I32, F32) => [F32ConvertI32S, F32ConvertI32U],
        (I32, F64) => [F64ConvertI32S, F64ConvertI32U],
        (I64, F32) => [F32ConvertI64S, F32ConvertI64U],
        (I64, F64) => [F64ConvertI64S, F64ConvertI64U],
        (F32, I32) => [I32TruncSatF32S, I32TruncSatF32U],
        (F32, I64) => [I64TruncSatF32S, I64TruncSatF32U],
        (F64, I32) => [I32TruncSatF64S, I32TruncSatF64U],
        (F64, I64) => [I64TruncSatF64S, I64TruncSatF64U],
        _ => return None,
    };
    Some(if sign == Sign::Signed { signed } else { unsigned })
}

/// `None` if the two types are one to WebAssembly.
pub fn bitcast(to: Type) -> Option<Instruction> {
    match to {
        Type::I32 => Some(I32ReinterpretF32),
        Type::I64 => Some(I64ReinterpretF64),
        Type::F32 => Some(F32ReinterpretI32),
        Type::F64 => Some(F64ReinterpretI64),
        _ => None,
    }
}

/// A shuffle that moves each lane down by so many places, and the lowest ones round to the top.
pub fn rotate_lanes(places: u8) -> Instruction {
    I8x16Shuffle(std::array::from_fn(|byte| (byte as u8 + 4 * places) % 16))
}

/// Loads one or two bytes for each lane, and extends them.
pub fn load_narrow(bytes: usize, sign: Sign, memarg: MemArg) -> Vec<Instruction> {
    match (bytes, sign) {
        (1, Sign::Signed) => vec![V128Load32Zero(memarg), I16x8ExtendLowI8x16S, I32x4ExtendLowI16x8S],
        (1, Sign::Unsigned) => vec![V128Load32Zero(memarg), I16x8ExtendLowI8x16U, I32x4ExtendLowI16x8U],
        (_, Sign::Signed) => vec![V128Load16x4S(memarg)],
        (_, Sign::Unsigned) => vec![V128Load16x4U(memarg)],
    }
}

/// `source` tells where each byte comes from, or gives 0 by a number with its top bit set. V8 builds a shuffle's
/// control afresh each time, but may keep a swizzle's out of a loop.
fn swizzle(source: impl Fn(usize) -> usize) -> Vec<Instruction> {
    vec![V128Const(i128::from_le_bytes(std::array::from_fn(|byte| source(byte) as u8))), I8x16Swizzle]
}

/// Puts the low bytes of the lanes side by side, and stores them.
pub fn store_narrow(bytes: usize, memarg: MemArg) -> Vec<Instruction> {
    let mut code = swizzle(|byte| (byte / bytes * 4 + byte % bytes) % 16);
    let lane = 0;
    code.push(if bytes == 1 { V128Store32Lane { memarg, lane } } else { V128Store64Lane { memarg, lane } });
    code
}

/// A signed byte goes to the top of its half, and a shift brings it down.
pub fn widen_pair(upper: bool, sign: Sign) -> Vec<Instruction> {
    let source = |byte: usize| byte / 4 * 4 + 2 * usize::from(upper) + byte % 4 / 2;
    match sign {
        Sign::Unsigned => swizzle(|byte| if byte % 2 == 0 { source(byte) } else { 0x80 }),
        Sign::Signed => [swizzle(source), vec![I32Const(8), I16x8ShrS]].concat(),
    }
}

pub fn interleave(upper: bool) -> Instruction {
    let source = |byte: u8| byte / 4 % 2 * 16 + 8 * u8::from(upper) + byte / 8 * 4 + byte % 4;
    I8x16Shuffle(std::array::from_fn(|byte| source(byte as u8)))
}

/// It promises no alignment, which costs nothing on the processors that matter.
pub fn memory(offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, target: MemArgTarget::Memory(0), ordering: None }
}

pub fn atomic(op: Atomic) -> Instruction {
    let aligned = MemArg { align: 2, ..memory(0) };
    match op {
        Atomic::Load => I32AtomicLoad(aligned),
        Atomic::Store => I32AtomicStore(aligned),
        Atomic::Add => I32AtomicRmwAdd(aligned),
    }
}

pub fn load(access: Access, ty: Type, memarg: MemArg) -> Instruction {
    match access {
        Access::Whole => number(
            ty,
            [I32Load(memarg), I64Load(memarg), V128Load(memarg)],
            [F32Load(memarg), F64Load(memarg), V128Load(memarg)],
        ),
        Access::Byte(Sign::Signed) => I32Load8S(memarg),
        Access::Byte(Sign::Unsigned) => I32Load8U(memarg),
        Access::Half(Sign::Signed) => I32Load16S(memarg),
        Access::Half(Sign::Unsigned) => I32Load16U(memarg),
        Access::Splat => V128Load32Splat(memarg),
        Access::Lanes { first, count: 1 } => V128Load32Lane { memarg, lane: first },
        Access::Lanes { first, .. } => V128Load64Lane { memarg, lane: first / 2 },
        Access::Partial | Access::PartialByte(_) | Access::PartialHalf(_) => unreachable!("legalised"),
    }
}

pub fn store(access: Access, ty: Type, memarg: MemArg) -> Instruction {
    match access {
        Access::Whole => number(
            ty,
            [I32Store(memarg), I64Store(memarg), V128Store(memarg)],
            [F32Store(memarg), F64Store(memarg), V128Store(memarg)],
        ),
        Access::Byte(_) => I32Store8(memarg),
        Access::Half(_) => I32Store16(memarg),
        Access::Lanes { first, count: 1 } => V128Store32Lane { memarg, lane: first },
        Access::Lanes { first, .. } => V128Store64Lane { memarg, lane: first / 2 },
        _ => unreachable!("verified and legalised"),
    }
}
