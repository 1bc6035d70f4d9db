//! How types, ops, constants and strings are spelt, in both directions.

use tensmith_target::Heap;

use crate::{Access, Atomic, Binary, Compare, Dot, FunctionId, Import, Native, Op, Sign, Type, Unary};

pub const HEAPS: [(&str, Heap); 3] =
    [("linear", Heap::Linear), ("shared", Heap::Shared), ("libc", Heap::Libc)];

pub const TYPES: [(&str, Type); 9] = [
    ("bool", Type::Bool),
    ("i32", Type::I32),
    ("i64", Type::I64),
    ("index", Type::Index),
    ("f32", Type::F32),
    ("f64", Type::F64),
    ("i32xN", Type::VecI32),
    ("f32xN", Type::VecF32),
    ("mask", Type::Mask),
];

const BINARIES: [(&str, Binary); 15] = [
    ("add", Binary::Add),
    ("sub", Binary::Sub),
    ("mul", Binary::Mul),
    ("div", Binary::Div),
    ("rem", Binary::Rem),
    ("div_unsigned", Binary::DivUnsigned),
    ("rem_unsigned", Binary::RemUnsigned),
    ("min", Binary::Min),
    ("max", Binary::Max),
    ("and", Binary::And),
    ("or", Binary::Or),
    ("xor", Binary::Xor),
    ("shift_left", Binary::ShiftLeft),
    ("shift_right", Binary::ShiftRight),
    ("shift_right_unsigned", Binary::ShiftRightUnsigned),
];

/// These follow `load` or `store`.
const ACCESSES: [(&str, Access); 11] = [
    ("", Access::Whole),
    (".i8", Access::Byte(Sign::Signed)),
    (".u8", Access::Byte(Sign::Unsigned)),
    (".i16", Access::Half(Sign::Signed)),
    (".u16", Access::Half(Sign::Unsigned)),
    (".splat", Access::Splat),
    (".partial", Access::Partial),
    (".partial.i8", Access::PartialByte(Sign::Signed)),
    (".partial.u8", Access::PartialByte(Sign::Unsigned)),
    (".partial.i16", Access::PartialHalf(Sign::Signed)),
    (".partial.u16", Access::PartialHalf(Sign::Unsigned)),
];

const PLAIN_OPS: [(&str, Op); 48] = [
    ("neg", Op::Unary(Unary::Neg)),
    ("abs", Op::Unary(Unary::Abs)),
    ("sqrt", Op::Unary(Unary::Sqrt)),
    ("floor", Op::Unary(Unary::Floor)),
    ("ceil", Op::Unary(Unary::Ceil)),
    ("round", Op::Unary(Unary::Round)),
    ("not", Op::Unary(Unary::Not)),
    ("equal", Op::Compare(Compare::Equal)),
    ("not_equal", Op::Compare(Compare::NotEqual)),
    ("less", Op::Compare(Compare::Less)),
    ("less_or_equal", Op::Compare(Compare::LessOrEqual)),
    ("less_unsigned", Op::Compare(Compare::LessUnsigned)),
    ("mul_add", Op::MulAdd),
    ("dot_bytes", Op::Dot(Dot::Bytes)),
    ("dot_signed_bytes", Op::Dot(Dot::SignedBytes)),
    ("dot_halves", Op::Dot(Dot::Halves)),
    ("dot_pairs", Op::Dot(Dot::Pairs)),
    ("add_halves", Op::AddHalves),
    ("dot_bf16", Op::Dot(Dot::Bf16)),
    ("widen_lower", Op::WidenPair { upper: false, sign: Sign::Signed }),
    ("widen_lower_unsigned", Op::WidenPair { upper: false, sign: Sign::Unsigned }),
    ("widen_upper", Op::WidenPair { upper: true, sign: Sign::Signed }),
    ("widen_upper_unsigned", Op::WidenPair { upper: true, sign: Sign::Unsigned }),
    ("interleave_lower", Op::Interleave { upper: false }),
    ("interleave_upper", Op::Interleave { upper: true }),
    ("select", Op::Select),
    ("convert", Op::Convert(Sign::Signed)),
    ("convert_unsigned", Op::Convert(Sign::Unsigned)),
    ("bitcast", Op::Bitcast),
    ("splat", Op::Splat),
    ("any", Op::Any),
    ("prefetch", Op::Prefetch),
    ("copy", Op::Copy),
    ("fill", Op::Fill),
    ("globals", Op::Globals),
    ("allocate", Op::Import(Import::Allocate)),
    ("release", Op::Import(Import::Release)),
    ("grow", Op::Import(Import::Grow)),
    ("call_address", Op::Native(Native::Call)),
    ("atomic_load", Op::Native(Native::Atomic(Atomic::Load))),
    ("atomic_store", Op::Native(Native::Atomic(Atomic::Store))),
    ("atomic_add", Op::Native(Native::Atomic(Atomic::Add))),
    ("spin", Op::Native(Native::Spin)),
    ("xgetbv", Op::Native(Native::Xgetbv)),
    ("if", Op::If),
    ("switch", Op::Switch),
    ("loop", Op::Loop),
    ("return_if", Op::ReturnIf),
];

pub fn name_in<T: PartialEq>(table: &[(&'static str, T)], item: &T) -> &'static str {
    table.iter().find(|entry| entry.1 == *item).expect("everything has a name").0
}

pub fn find_in<T: Clone>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone())
}

pub fn op_name(op: &Op) -> String {
    match *op {
        Op::Binary(op) => name_in(&BINARIES, &op).into(),
        Op::Across(op) => format!("across.{}", name_in(&BINARIES, &op)),
        Op::Extract(lane) => format!("extract.{lane}"),
        Op::Insert(lane) => format!("insert.{lane}"),
        Op::Data(position) => format!("data+{position}"),
        Op::Call(callee) => format!("call@{}", callee.0),
        Op::Native(Native::Symbol(ref name)) => format!("symbol.{name}"),
        Op::Native(Native::Function(function)) => format!("address@{}", function.0),
        Op::Native(Native::Cpuid(register)) => format!("cpuid.{register}"),
        Op::Load { access, offset } => format!("load{}", access_name(access, offset)),
        Op::Store { access, offset } => format!("store{}", access_name(access, offset)),
        _ => name_in(&PLAIN_OPS, op).into(),
    }
}

pub fn find_op(name: &str) -> Option<Op> {
    let (stem, rest) = name.split_at(name.find(['.', '+', '@']).unwrap_or(name.len()));
    Some(match stem {
        "across" => Op::Across(find_in(&BINARIES, rest.strip_prefix('.')?)?),
        "extract" => Op::Extract(rest.strip_prefix('.')?.parse().ok()?),
        "insert" => Op::Insert(rest.strip_prefix('.')?.parse().ok()?),
        "data" => Op::Data(rest.strip_prefix('+')?.parse().ok()?),
        "call" => Op::Call(FunctionId(rest.strip_prefix('@')?.parse().ok()?)),
        "symbol" => Op::Native(Native::Symbol(rest.strip_prefix('.')?.into())),
        "address" => Op::Native(Native::Function(FunctionId(rest.strip_prefix('@')?.parse().ok()?))),
        "cpuid" => Op::Native(Native::Cpuid(rest.strip_prefix('.')?.parse().ok()?)),
        "load" => find_access(rest).map(|(access, offset)| Op::Load { access, offset })?,
        "store" => find_access(rest).map(|(access, offset)| Op::Store { access, offset })?,
        _ => find_in(&BINARIES, name).map(Op::Binary).or_else(|| find_in(&PLAIN_OPS, name))?,
    })
}

fn access_name(access: Access, offset: u32) -> String {
    let name = match access {
        Access::Lanes { first, count } => format!(".lanes.{first}.{count}"),
        _ => name_in(&ACCESSES, &access).into(),
    };
    if offset == 0 { name } else { format!("{name}+{offset}") }
}

fn find_access(text: &str) -> Option<(Access, u32)> {
    let (name, offset) = text.split_once('+').unwrap_or((text, "0"));
    let access = match name.strip_prefix(".lanes.").and_then(|lanes| lanes.split_once('.')) {
        Some((first, count)) => Access::Lanes { first: first.parse().ok()?, count: count.parse().ok()? },
        None => find_in(&ACCESSES, name)?,
    };
    Some((access, offset.parse().ok()?))
}

/// A NaN is written as its bits.
pub fn constant_name(ty: Type, bits: i64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
    match ty.lane() {
        Type::F32 if !single.is_nan() => format!("{single:?}"),
        Type::F64 if !double.is_nan() => format!("{double:?}"),
        Type::F32 | Type::F64 => format!("{bits:#x}"),
        _ => bits.to_string(),
    }
}

pub fn find_constant(ty: Type, text: &str) -> Option<i64> {
    Some(match (text.strip_prefix("0x"), ty.lane()) {
        (Some(digits), _) => u64::from_str_radix(digits, 16).ok()? as i64,
        (None, Type::F32) => text.parse::<f32>().ok()?.to_bits().into(),
        (None, Type::F64) => text.parse::<f64>().ok()?.to_bits() as i64,
        (None, _) => text.parse().ok()?,
    })
}

/// A quotation mark, a percent sign or a control character is written as `%` and two hexadecimal digits.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '%' | '\0'..' ' => format!("%{:02x}", c as u8),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub fn unquote(token: &str) -> Option<String> {
    let mut pieces = token.strip_prefix('"')?.strip_suffix('"')?.split('%');
    let mut text = pieces.next()?.to_string();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        text.push(u8::from_str_radix(digits, 16).ok()?.into());
        text.push_str(rest);
    }
    Some(text)
}
