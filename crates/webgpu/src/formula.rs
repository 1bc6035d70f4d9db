//! Elements in registers, and formulas over them.
//!
//! A register is 32 bits wide. A narrower integer is extended, an `f16` is an `f32` that has been rounded, and an
//! `i64`, which is only ever an index, is an `i32`.

use std::fmt::Write;

use tensmith_ir::{DType, Expr, Formula, Function, Scalar};

use crate::shader::{Shader, four};

/// How many elements an expression has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lanes {
    One = 1,
    Four = 4,
}

impl Lanes {
    pub fn four_if(condition: bool) -> Self {
        if condition { Self::Four } else { Self::One }
    }

    /// The WGSL type of that many elements.
    pub fn of(self, dtype: DType) -> String {
        if self == Self::One { register(dtype).into() } else { format!("vec4<{}>", register(dtype)) }
    }

    /// Calls a function of single elements on each lane of named values.
    pub fn call(self, function: &str, arguments: &[&str]) -> String {
        let call = |suffix: String| {
            let arguments: Vec<String> = arguments.iter().map(|name| format!("{name}{suffix}")).collect();
            format!("{function}({})", arguments.join(", "))
        };
        match self {
            Self::One => call(String::new()),
            Self::Four => format!("vec4({})", four(|lane| call(format!("[{lane}]")))),
        }
    }
}

pub fn register(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        _ if dtype.is_float() => "f32",
        _ if dtype.is_signed_integer() => "i32",
        _ => "u32",
    }
}

pub fn literal(scalar: Scalar) -> String {
    let number = scalar.to_f64() as f32;
    match register(scalar.dtype()) {
        "bool" => (scalar.bits() != 0).to_string(),
        "f32" if number.is_normal() || number.to_bits() == 0 => format!("f32({:?})", f64::from(number)),
        "f32" => format!("from_bits({:#x}u)", number.to_bits()),
        ty => format!("{ty}({})", scalar.to_i64()),
    }
}

/// Why the GPU does not compute a function of this type, if it does not.
pub fn lacks(function: Function, dtype: DType) -> Option<String> {
    use Function::*;
    match function {
        Sin | Cos | Atan => Some(format!("WGSL's {function} is not precise enough")),
        Rem if dtype.is_float() => Some("WGSL's remainder of floats is not exact".into()),
        Pow if !dtype.is_float() => Some("WGSL has no power of integers".into()),
        _ => None,
    }
}

/// Brings a register's value into the range or the precision of its type.
fn wrapped(dtype: DType, value: String) -> String {
    match dtype {
        DType::F16 => format!("from_half(to_half({value}))"),
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => {
            format!("extractBits({value}, 0, {})", 8 * dtype.size())
        }
        _ => value,
    }
}

/// A function of named values, whose last has the type `dtype`.
pub fn apply(function: Function, dtype: DType, operands: &[&str]) -> String {
    use Function::*;
    let (a, b, ty) = (operands[0], operands.get(1).copied().unwrap_or_default(), register(dtype));
    let (is_float, is_bool) = (dtype.is_float(), dtype == DType::Bool);
    let call = |name: &str| format!("{name}({})", operands.join(", "));
    let infix = |operator: &str| format!("({a} {operator} {b})");
    let value = match function {
        Equal if is_float => return format!("({a} == {b} && !is_nan({a}))"),
        Equal => return infix("=="),
        Less => return infix("<"),
        LessOrEqual => return infix("<="),
        Select => return format!("select({}, {b}, {a})", operands[2]),
        Min if is_float => return call("least"),
        Max if is_float => return call("greatest"),
        Not if is_bool => format!("!{a}"),
        Xor if is_bool => infix("!="),
        Min if is_bool => infix("&"),
        Max if is_bool => infix("|"),
        Neg if is_float => format!("-{a}"),
        Neg => format!("(0 - {a})"),
        Abs | Floor | Ceil | Round | Min | Max => call(function.name()),
        Sqrt => call("square_root"),
        Exp => call("exponential"),
        Log => call("logarithm"),
        Tanh => call("hyperbolic_tangent"),
        Erf => call("error_function"),
        Sigmoid => call("sigmoid"),
        Pow => call("raised"),
        Not => format!("~{a}"),
        Add => infix("+"),
        Sub => infix("-"),
        Mul => infix("*"),
        Div if is_float => call("quotient"),
        Div => format!("select({a} / {b}, {ty}(), {b} == 0)"),
        Rem => infix("%"),
        And => infix("&"),
        Or => infix("|"),
        Xor => infix("^"),
        ShiftRight if dtype.is_signed_integer() => format!("({a} >> min(u32({b}), 31))"),
        ShiftRight => format!("select({a} >> u32({b}), {ty}(), u32({b}) > 31)"),
        ShiftLeft => format!("select({a} << u32({b}), {ty}(), u32({b}) > 31)"),
        Sin | Cos | Atan => unreachable!("{function} is not placed on the GPU"),
    };
    wrapped(dtype, value)
}

fn cast(value: &str, from: DType, to: DType) -> String {
    let ty = register(to);
    match to {
        _ if from == to => value.into(),
        DType::Bool if from.is_float() => format!("((bitcast<u32>({value}) << 1) != 0)"),
        _ if from.is_float() && to.is_integer() => {
            let (low, high) = (Scalar::lowest(to), Scalar::highest(to));
            // The highest `i32` or `u32` is no `f32`, but the number after it is.
            let (floor, ceiling) = (low.to_f64(), high.to_f64() + 1.0);
            let inside = format!("{ty}(max({value}, {floor:?}))");
            let saturated = format!("select({inside}, {}, {value} >= {ceiling:?})", literal(high));
            format!("select({saturated}, {ty}(), is_nan({value}))")
        }
        _ => wrapped(to, format!("{ty}({value})")),
    }
}

impl Shader<'_, '_> {
    /// Defines `fn formula` of one element of each operand. Its other floats than simple ones are arguments.
    pub fn formula(&mut self, formula: &Formula, operands: &[DType]) {
        let types = formula.types(operands).expect("the graph is well typed");
        let names: Vec<String> = (0..types.len()).map(|line| format!("v{line}")).collect();
        let mut body = String::new();
        for (line, name) in formula.lines.iter().zip(&names) {
            let value = match line {
                Expr::Operand(position) => format!("x{position}"),
                Expr::Constant(it) if it.dtype() == DType::F32 && it.bits() & 0xffff != 0 => {
                    format!("bitcast<f32>({})", self.size(name, it.bits() as i32))
                }
                Expr::Constant(scalar) => literal(*scalar),
                Expr::Apply(function, at) => {
                    let operands: Vec<&str> = at.iter().map(|&line| names[line].as_str()).collect();
                    apply(*function, types[at[at.len() - 1]], &operands)
                }
                Expr::Cast(at, to) => cast(&names[*at], types[*at], *to),
            };
            let _ = writeln!(body, "let {name} = {value};");
        }
        let parameters: Vec<String> =
            operands.iter().zip(0..).map(|(&dtype, at)| format!("x{at}: {}", register(dtype))).collect();
        let (parameters, last) = (parameters.join(", "), types.len() - 1);
        let result = register(types[last]);
        self.define("formula", format!("fn formula({parameters}) -> {result} {{\n{body}return v{last};\n}}"));
    }
}
