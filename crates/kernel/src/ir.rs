//! The data structure.

use smallvec::SmallVec;
use tensmith_target::Machine;

use crate::evaluate::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I32,
    I64,
    /// An integer as wide as an address. Addresses are of this type too.
    Index,
    F32,
    F64,
    /// Vectors have the machine's number of lanes.
    VecI32,
    VecF32,
    /// One `Bool` for each lane. It cannot be stored.
    Mask,
}

impl Type {
    pub fn is_vector(self) -> bool {
        matches!(self, Self::VecI32 | Self::VecF32 | Self::Mask)
    }

    /// The type of one lane, or the type itself.
    pub fn lane(self) -> Self {
        match self {
            Self::VecI32 => Self::I32,
            Self::VecF32 => Self::F32,
            Self::Mask => Self::Bool,
            scalar => scalar,
        }
    }

    /// The vector with lanes of this type.
    pub fn vector(self) -> Option<Self> {
        [Self::VecI32, Self::VecF32, Self::Mask].into_iter().find(|vector| vector.lane() == self)
    }

    pub fn is_float(self) -> bool {
        matches!(self.lane(), Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.lane(), Self::I32 | Self::I64 | Self::Index)
    }

    /// The float with as many bits as this integer, and the other way round.
    pub fn twin(self) -> Option<Self> {
        match self {
            Self::I32 => Some(Self::F32),
            Self::F32 => Some(Self::I32),
            Self::I64 => Some(Self::F64),
            Self::F64 => Some(Self::I64),
            Self::VecI32 => Some(Self::VecF32),
            Self::VecF32 => Some(Self::VecI32),
            Self::Bool | Self::Index | Self::Mask => None,
        }
    }

    /// The low bits of a number, in the form that [`ValueInfo::constant`] has.
    pub fn normalize(self, bits: i64, machine: &Machine) -> i64 {
        Scalar::of(self, machine).wrap(bits)
    }

    /// Bits in one lane.
    pub fn bits(self, machine: &Machine) -> u32 {
        match self.lane() {
            Self::Bool => 1,
            Self::I64 | Self::F64 => 64,
            Self::Index => 8 * machine.index_bytes as u32,
            _ => 32,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// Of floats and their vectors, but for `Not`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer; ties go to the even one.
    Round,
    /// Of `Bool` and `Mask`.
    Not,
}

/// Both operands and the result have one type, except in shifts. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats, or of signed scalar integers. Integer division by 0, or of the lowest value by -1, is a fault.
    Div,
    /// Of signed scalar integers, with the sign of the dividend and the faults of `Div`.
    Rem,
    /// Of scalar integers. Division by 0 is a fault.
    DivUnsigned,
    RemUnsigned,
    /// `if b < a { b } else { a }`, so `a` where either is NaN. Integers are signed.
    Min,
    /// `if a < b { b } else { a }`
    Max,
    /// Of integers, `Bool` and `Mask`.
    And,
    Or,
    Xor,
    /// The count is a scalar of the lanes' type, and is less than their bits. For vectors it is a constant.
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
}

impl Binary {
    pub fn is_shift(self) -> bool {
        matches!(self, Self::ShiftLeft | Self::ShiftRight | Self::ShiftRightUnsigned)
    }
}

/// Gives a `Bool` or a `Mask`. Only `NotEqual` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    /// Of integers.
    LessUnsigned,
}

/// What a load or store touches. Addresses need no alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// A whole value, of any type but `Bool` and `Mask`.
    Whole,
    /// The low byte of an `I32`, or of each lane of a `VecI32`, side by side in memory. Stores ignore the sign.
    Byte(Sign),
    /// Likewise, the low two bytes.
    Half(Sign),
    /// A load of one lane, into all the lanes.
    Splat,
    /// The first lanes of a vector. Their number is a last operand, an `Index` that is at least 1 and may exceed
    /// the vector's lanes. No other memory is touched, and a load clears the other lanes.
    Partial,
    /// `Byte` for the first lanes of a `VecI32`, which are counted as in `Partial`.
    PartialByte(Sign),
    PartialHalf(Sign),
    /// One or two lanes of a vector; `first` is a multiple of `count`. The address is that of the first of them.
    /// A load has a vector as its last operand, which gives the other lanes.
    Lanes {
        first: u8,
        count: u8,
    },
}

impl Access {
    /// Whether a count of lanes is the last operand.
    pub fn is_partial(self) -> bool {
        self != self.for_all_lanes()
    }

    /// The same access, without a count of lanes.
    pub fn for_all_lanes(self) -> Self {
        match self {
            Self::Partial => Self::Whole,
            Self::PartialByte(sign) => Self::Byte(sign),
            Self::PartialHalf(sign) => Self::Half(sign),
            other => other,
        }
    }

    /// The bytes that a lane has in memory, and how a load extends them, if they are fewer than four.
    pub fn narrow(self) -> Option<(usize, Sign)> {
        match self.for_all_lanes() {
            Self::Byte(sign) => Some((1, sign)),
            Self::Half(sign) => Some((2, sign)),
            _ => None,
        }
    }
}

/// In each lane, a sum of the products of the operands' parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// `(a, b, sum)` of `VecI32` adds the products of `a`'s four unsigned bytes and `b`'s four signed bytes.
    /// Nothing saturates, and the sum wraps.
    Bytes,
    /// The same, where the bytes of `a` are signed too.
    SignedBytes,
    /// `(a, b)` of `VecI32` is the wrapping sum of the two products of signed halves.
    Halves,
    /// `(a, b)` of `VecI32`, on a machine that `has_pair_dot`. Each half of a lane becomes the sum of the two
    /// products of its bytes. Those of `a` must lie in `0..=127`, and those of `b` are signed.
    Pairs,
    /// `(a, b, sum)` of `VecF32`, on a machine with `bf16_dot`. A lane of `a` or `b` holds two bfloat16. It adds
    /// the product of the upper ones and then that of the lower, rounding once each time. Subnormal operands and
    /// results count as zero.
    Bf16,
}

/// What the host provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Import {
    /// `(bytes) -> address` on a `Libc` heap: memory aligned to [`ALIGNMENT`](crate::abi::ALIGNMENT), or 0.
    /// `bytes` is positive.
    Allocate,
    /// `(address)` on a `Libc` heap. The address may be 0.
    Release,
    /// `(bytes) -> address` on a `Linear` heap: adds `bytes`, a multiple of [`Import::PAGE`], to the end of the
    /// memory and gives where they start, or 0.
    Grow,
}

impl Import {
    pub const PAGE: usize = 1 << 16;
}

/// Of an aligned `Index` in memory. All are sequentially consistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// `(address) -> value`
    Load,
    /// `(address, value)`
    Store,
    /// `(address, amount) -> value before`
    Add,
}

/// What only code in a process of an operating system can do. Calls follow the system's C convention, as do
/// exported functions and those whose address is taken.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Native {
    /// The address of something outside the module: in the C library, or another module's export.
    Symbol(Box<str>),
    /// The address of an earlier function.
    Function(FunctionId),
    /// `call(address, arguments…)`, with at most [`Native::MOST_ARGUMENTS`] integers and at most one as a result.
    Call,
    Atomic(Atomic),
    /// Hints that the thread is waiting in a loop.
    Spin,
    /// `cpuid(leaf: I32, subleaf: I32) -> I32` on x86-64. The result is EAX, EBX, ECX or EDX, for 0 to 3.
    Cpuid(u8),
    /// The low `I32` of XCR0 on x86-64: which registers the system saves. CPUID must have reported OSXSAVE.
    Xgetbv,
}

impl Native {
    pub const MOST_ARGUMENTS: usize = 6;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `a * b + c` of `F32` or `VecF32`, rounded once or twice.
    MulAdd,
    Dot(Dot),
    /// Adds two `VecI32` in halves of 16 bits, each of which wraps.
    AddHalves,
    /// Extends the two lower or upper bytes of each lane of a `VecI32` to the lane's two halves.
    WidenPair {
        upper: bool,
        sign: Sign,
    },
    /// `select(condition, if_true, if_false)`. The condition is a `Bool`, or a `Mask` for vectors.
    Select,
    /// The same number in the result's type; between scalars, or `VecI32` and `VecF32`, which are signed.
    /// The sign is that of the integer involved, or of the narrower one. Integers wrap. Floats truncate and
    /// saturate to integers, and NaN becomes 0. A `Bool` becomes 0 or 1; nothing converts to `Bool`.
    Convert(Sign),
    /// The same bits: between `I32` and `F32`, `I64` and `F64`, or their vectors.
    Bitcast,
    /// An `I32` or `F32` in every lane.
    Splat,
    /// One lane of a `VecI32` or `VecF32`.
    Extract(u8),
    /// `insert(vector, scalar)` replaces one lane.
    Insert(u8),
    /// The lanes of the lower or upper halves of two `VecF32`, taken in turn. Their bits do not change.
    Interleave {
        upper: bool,
    },
    /// Combines the lanes of a `VecF32` by `Add`, `Mul`, `Min` or `Max`: the lower half with the upper, and so on.
    Across(Binary),
    /// Whether any lane of a `Mask` is set.
    Any,
    /// `load(address)`. The address must be a true one by itself: adding `offset` does not wrap.
    Load {
        access: Access,
        offset: u32,
    },
    /// `store(address, value)`
    Store {
        access: Access,
        offset: u32,
    },
    /// `prefetch(address)` hints that it will be read soon. Any address is allowed.
    Prefetch,
    /// `copy(to, from, bytes)`. The ranges do not overlap.
    Copy,
    /// `fill(to, byte: I32, bytes)`
    Fill,
    /// The address of a position in [`Module::data`].
    Data(u32),
    /// The address of the module's mutable state.
    Globals,
    Call(FunctionId),
    Import(Import),
    /// Only on a machine with a `Libc` heap.
    Native(Native),
    /// `if(condition)` runs the first or the second block, and has its results.
    If,
    /// `switch(I32)` runs the block with that number, or else the last, and has its results.
    Switch,
    /// `loop(values…)` runs its block at least once. The block takes the values, and gives a `Bool` and the next
    /// values. While that is true it runs again. The last values are the results.
    Loop,
    /// `return_if(condition, result?)` leaves the function.
    ReturnIf,
}

impl Op {
    /// Whether it must run even if nothing uses its results. Its blocks may have effects of their own.
    pub fn has_effect(&self) -> bool {
        use Op::*;
        match self {
            Native(op) => !matches!(op, self::Native::Symbol(_) | self::Native::Function(_)),
            _ => matches!(self, Store { .. } | Prefetch | Copy | Fill | Call(_) | Import(_) | ReturnIf),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueInfo {
    pub ty: Type,
    /// A constant belongs to no block: a back end makes it wherever it is used. This is the integer extended by
    /// its sign, 0 or 1 for a `Bool`, or the float's bits. A constant vector has it in every lane.
    pub constant: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub operands: SmallVec<[Value; 3]>,
    pub results: SmallVec<[Value; 1]>,
    pub blocks: Vec<Block>,
}

/// Instructions in order. They may use the values of enclosing blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub parameters: Vec<Value>,
    pub insts: Vec<Inst>,
    pub results: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// It takes scalars, and returns at most one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// For people. It need not be unique.
    pub name: String,
    pub values: Vec<ValueInfo>,
    pub body: Block,
}

impl Function {
    pub fn ty(&self, value: Value) -> Type {
        self.values[value.index()].ty
    }

    pub fn constant(&self, value: Value) -> Option<i64> {
        self.values[value.index()].constant
    }

    pub fn result_type(&self) -> Option<Type> {
        self.body.results.first().map(|&result| self.ty(result))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub machine: Machine,
    /// A function calls only earlier ones.
    pub functions: Vec<Function>,
    /// Read-only bytes, aligned to [`ALIGNMENT`](crate::abi::ALIGNMENT).
    pub data: Vec<u8>,
    /// Bytes of mutable state, which start as zeros. Only a `Linear` heap's allocator has any.
    pub globals: usize,
    pub exports: Vec<(String, FunctionId)>,
}

impl Module {
    pub fn new(machine: Machine) -> Self {
        Self { machine, functions: Vec::new(), data: Vec::new(), globals: 0, exports: Vec::new() }
    }
}

impl std::ops::Index<FunctionId> for Module {
    type Output = Function;
    fn index(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }
}
