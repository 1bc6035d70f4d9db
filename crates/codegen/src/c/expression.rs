//! Values, and the ops that are expressions.

use tensmith_kernel::{
    Access, Atomic, Binary, Compare, Dot, Function, Import, Inst, Native, Op, Sign, Type, Unary, Value,
};
use tensmith_target::Machine;

use crate::Error;

#[derive(Clone, Copy)]
pub struct Expressions<'a> {
    pub function: &'a Function,
    pub machine: &'a Machine,
}

impl Expressions<'_> {
    /// How the support's names end for a type.
    pub fn suffix(self, ty: Type) -> &'static str {
        match ty {
            Type::Bool => "bool",
            Type::I32 => "i32",
            Type::Index if self.machine.index_bytes == 4 => "i32",
            Type::I64 | Type::Index => "i64",
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::VecI32 | Type::Mask => "vi",
            Type::VecF32 => "vf",
        }
    }

    pub fn declaration(self, value: Value) -> String {
        format!("ts_{} v{}", self.suffix(self.function.ty(value)), value.0)
    }

    /// It binds at least as tightly as a cast.
    pub fn operand(self, value: Value) -> String {
        match self.function.constant(value) {
            Some(bits) => self.constant(self.function.ty(value), bits),
            None => format!("v{}", value.0),
        }
    }

    fn constant(self, ty: Type, bits: i64) -> String {
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
        match self.suffix(ty) {
            "bool" => bits.to_string(),
            "i32" => format!("{}u", bits as u32),
            "i64" => format!("(ts_i64){}u", bits as u64),
            "f32" if single.is_finite() => format!("{}f", hexadecimal(single.into())),
            "f32" => format!("ts_bitcast_i32({:#x}u)", bits as u32),
            "f64" if double.is_finite() => hexadecimal(double),
            "f64" => format!("ts_bitcast_i64({bits:#x}u)"),
            _ if ty == Type::Mask => self.constant(Type::VecI32, -bits),
            vector => format!("ts_splat_{vector}({})", self.constant(ty.lane(), bits)),
        }
    }

    pub fn of(self, inst: &Inst, operands: &[String]) -> Result<String, Error> {
        let type_of = |value: Option<&Value>| value.map_or(Type::Bool, |&value| self.function.ty(value));
        let (from, to) = (type_of(inst.operands.first()), type_of(inst.results.first()));
        let all = operands.join(", ");
        let typed = |name: &str, ty: Type| format!("ts_{name}_{}({all})", self.suffix(ty));
        let with = |name: &str, number: u8| format!("ts_{name}_{}({all}, {number})", self.suffix(from));
        Ok(match (&inst.op, operands) {
            (Op::Unary(Unary::Not), [a]) if from == Type::Bool => format!("!{a}"),
            (&Op::Unary(op), _) => typed(unary_name(op), from),
            (&Op::Binary(op), [a, b]) => match scalar_operator(op, from) {
                Some(operator) => format!("{a} {operator} {b}"),
                None => typed(binary_name(op), from),
            },
            (&Op::Compare(op), _) => typed(compare_name(op), from),
            (Op::MulAdd, _) => typed("mul_add", from),
            (Op::Dot(Dot::Halves), _) => typed("dot_halves", from),
            (Op::Dot(Dot::Pairs), _) => typed("dot_pairs", from),
            (Op::AddHalves, _) => typed("add_halves", from),
            (&Op::WidenPair { upper, sign }, _) => {
                with(&format!("widen_{}", sign_name(sign)), 16 * u8::from(upper))
            }
            (Op::Select, [condition, yes, no]) if from == Type::Bool => format!("{condition} ? {yes} : {no}"),
            (Op::Select, _) => typed("select", to),
            (Op::Convert(_), _) if from.is_vector() => typed("convert", from),
            (&Op::Convert(sign), [a]) => self.convert(a, from, to, sign),
            (Op::Bitcast, _) => typed("bitcast", from),
            (Op::Splat, _) => typed("splat", to),
            (&Op::Extract(lane), _) => with("extract", lane),
            (&Op::Insert(lane), _) => with("insert", lane),
            (&Op::Interleave { upper }, _) => with("interleave", upper.into()),
            (&Op::Across(op), _) => typed(&format!("across_{}", binary_name(op)), from),
            (Op::Any, _) => typed("any", from),
            (&Op::Load { access, offset }, _) => self.access("load", access, offset, to, operands),
            (&Op::Store { access, offset }, _) => {
                self.access("store", access, offset, self.function.ty(inst.operands[1]), operands)
            }
            (Op::Prefetch, _) => format!("ts_prefetch({all})"),
            (Op::Copy, _) => format!("ts_copy({all})"),
            (Op::Fill, _) => format!("ts_fill({all})"),
            (Op::Import(Import::Allocate), _) => format!("ts_allocate(heap, {all})"),
            (Op::Import(Import::Release), _) => format!("ts_release({all})"),
            (Op::Native(Native::Atomic(Atomic::Load)), _) => format!("ts_load_atomic({all})"),
            (Op::Native(Native::Atomic(Atomic::Store)), _) => format!("ts_store_atomic({all})"),
            (Op::Native(Native::Atomic(Atomic::Add)), _) => format!("ts_add_atomic({all})"),
            (Op::Native(Native::Spin), _) => "ts_spin()".into(),
            (op, _) => return Err(Error::Unencodable(format!("{op:?} in C"))),
        })
    }

    fn convert(self, a: &str, from: Type, to: Type, sign: Sign) -> String {
        let (source, target) = (self.suffix(from), self.suffix(to));
        if from.is_float() && !to.is_float() {
            format!("ts_{}_{target}_{source}({a})", sign_name(sign))
        } else if from.is_integer() && sign == Sign::Signed {
            format!("(ts_{target})(int{}_t){a}", from.bits(self.machine))
        } else {
            format!("(ts_{target}){a}")
        }
    }

    fn access(self, verb: &str, access: Access, offset: u32, ty: Type, operands: &[String]) -> String {
        let mut operands = operands.to_vec();
        if offset != 0 {
            operands[0] += &format!(" + {offset}u");
        }
        let kind = match access {
            Access::Splat => "_splat",
            Access::Lanes { first, count } => {
                operands.push(format!("{first}, {count}"));
                "_lanes"
            }
            _ if access.is_partial() => "_partial",
            _ => "",
        };
        let width = access.narrow().map_or(String::new(), |(bytes, sign)| {
            format!("_{}{}", if sign == Sign::Signed && verb == "load" { 's' } else { 'u' }, 8 * bytes)
        });
        format!("ts_{verb}{kind}{width}_{}({})", self.suffix(ty), operands.join(", "))
    }
}

/// A finite number, exactly.
fn hexadecimal(number: f64) -> String {
    let (bits, sign) = (number.abs().to_bits(), if number.is_sign_negative() { "-" } else { "" });
    let (exponent, fraction) = ((bits >> 52) as i32, format!("{:013x}", bits & ((1 << 52) - 1)));
    let power = if bits == 0 { 0 } else { exponent.max(1) - 1023 };
    format!("{sign}0x{}.{}p{power}", exponent.min(1), fraction.trim_end_matches('0'))
}

/// C's own operator, where that means the same for unsigned integers or floats.
fn scalar_operator(op: Binary, ty: Type) -> Option<&'static str> {
    Some(match op {
        _ if ty.is_vector() => return None,
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div if ty.is_float() => "/",
        Binary::DivUnsigned => "/",
        Binary::RemUnsigned => "%",
        Binary::And => "&",
        // Clang warns of `|` with a constant that is true.
        Binary::Or if ty == Type::Bool => "||",
        Binary::Or => "|",
        Binary::Xor => "^",
        Binary::ShiftLeft => "<<",
        Binary::ShiftRightUnsigned => ">>",
        Binary::Div | Binary::Rem | Binary::Min | Binary::Max | Binary::ShiftRight => return None,
    })
}

fn unary_name(op: Unary) -> &'static str {
    match op {
        Unary::Neg => "neg",
        Unary::Abs => "abs",
        Unary::Sqrt => "sqrt",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round",
        Unary::Not => "not",
    }
}

fn binary_name(op: Binary) -> &'static str {
    match op {
        Binary::Add => "add",
        Binary::Sub => "sub",
        Binary::Mul => "mul",
        Binary::Div | Binary::DivUnsigned => "div",
        Binary::Rem | Binary::RemUnsigned => "rem",
        Binary::Min => "min",
        Binary::Max => "max",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::ShiftLeft => "shift_left",
        Binary::ShiftRight => "shift_right",
        Binary::ShiftRightUnsigned => "shift_right_unsigned",
    }
}

fn compare_name(op: Compare) -> &'static str {
    match op {
        Compare::Equal => "equal",
        Compare::NotEqual => "unequal",
        Compare::Less => "less",
        Compare::LessOrEqual => "at_most",
        Compare::LessUnsigned => "below",
    }
}

fn sign_name(sign: Sign) -> &'static str {
    if sign == Sign::Signed { "signed" } else { "unsigned" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_written_exactly() {
        let written = [1.0, -0.0, -0.75, f64::MAX, 5e-324].map(hexadecimal);
        assert_eq!(
            written,
            ["0x1.p0", "-0x0.p0", "-0x1.8p-1", "0x1.fffffffffffffp1023", "0x0.0000000000001p-1022"]
        );
    }
}
