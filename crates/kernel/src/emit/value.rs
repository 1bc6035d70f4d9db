//! Values with operators.

use super::Emitter;
use crate::evaluate::Scalar;
use crate::{Access, Binary, Compare, Dot, Op, Sign, Type, Unary, Value};

/// A value of the function that is being written.
#[derive(Clone, Copy)]
pub struct Val<'e> {
    pub(super) emitter: &'e Emitter,
    pub(super) id: Value,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand<'e>: Copy {
    fn into_val(self, emitter: &'e Emitter, ty: Type) -> Val<'e>;
}

impl<'e> Operand<'e> for Val<'e> {
    fn into_val(self, _: &'e Emitter, _: Type) -> Val<'e> {
        self
    }
}

impl<'e> Operand<'e> for f64 {
    fn into_val(self, emitter: &'e Emitter, ty: Type) -> Val<'e> {
        assert!(ty.is_float(), "{self} is not of type {ty:?}");
        emitter.bits(ty, if ty == Type::F64 { self.to_bits() as i64 } else { (self as f32).to_bits().into() })
    }
}

macro_rules! integers {
    ($($rust:ty),+) => {$(
        impl<'e> Operand<'e> for $rust {
            fn into_val(self, emitter: &'e Emitter, ty: Type) -> Val<'e> {
                if ty.is_float() { (self as f64).into_val(emitter, ty) } else { emitter.bits(ty, self as i64) }
            }
        }
    )+};
}
integers!(i32, i64, usize);

impl<'e> Val<'e> {
    pub fn emitter(self) -> &'e Emitter {
        self.emitter
    }

    pub fn ty(self) -> Type {
        self.emitter.state.borrow().values[self.id.index()].ty
    }

    /// The bits of a constant, as in [`ValueInfo`](crate::ValueInfo).
    pub fn constant(self) -> Option<i64> {
        self.emitter.state.borrow().values[self.id.index()].constant
    }

    fn integer(self) -> Option<i64> {
        self.constant().filter(|_| !self.ty().is_float())
    }

    fn scalar(self) -> Scalar {
        Scalar::of(self.ty(), self.emitter.machine())
    }

    /// A number with this value's type.
    pub fn like(self, number: impl Operand<'e>) -> Self {
        number.into_val(self.emitter, self.ty())
    }

    pub fn unary(self, op: Unary) -> Self {
        match self.integer() {
            Some(value) if op == Unary::Not => self.like(value ^ 1),
            _ => self.emitter.compute(Op::Unary(op), &[self], self.ty()),
        }
    }

    pub fn binary(self, op: Binary, other: impl Operand<'e>) -> Self {
        use Binary::*;
        let other = other.into_val(self.emitter, if op.is_shift() { self.ty().lane() } else { self.ty() });
        let constants = self.integer().zip(other.integer());
        if let Some(bits) = constants.and_then(|(a, b)| self.scalar().binary(op, a, b)) {
            return self.like(bits);
        }
        let logical = self.ty().lane() == Type::Bool;
        match (op, self.integer(), other.integer()) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightUnsigned, _, Some(0))
            | (Mul | Div | DivUnsigned, _, Some(1))
            | (Mul | And, Some(0), _) => self,
            (Add | Or | Xor, Some(0), _) | (Mul, Some(1), _) | (Mul | And, _, Some(0)) => other,
            (And, _, Some(1)) | (Or, Some(1), _) if logical => self,
            (And, Some(1), _) | (Or, _, Some(1)) if logical => other,
            (Rem | RemUnsigned, _, Some(1)) => self.like(0),
            _ => self.emitter.compute(Op::Binary(op), &[self, other], self.ty()),
        }
    }

    pub fn compare(self, op: Compare, other: impl Operand<'e>) -> Self {
        let other = self.like(other);
        let ty = if self.ty().is_vector() { Type::Mask } else { Type::Bool };
        let (Some(a), Some(b)) = (self.integer(), other.integer()) else {
            return self.emitter.compute(Op::Compare(op), &[self, other], ty);
        };
        self.emitter.bits(ty, self.scalar().compare(op, a, b).into())
    }

    pub fn eq(self, other: impl Operand<'e>) -> Self {
        self.compare(Compare::Equal, other)
    }

    pub fn ne(self, other: impl Operand<'e>) -> Self {
        self.compare(Compare::NotEqual, other)
    }

    pub fn lt(self, other: impl Operand<'e>) -> Self {
        self.compare(Compare::Less, other)
    }

    pub fn le(self, other: impl Operand<'e>) -> Self {
        self.compare(Compare::LessOrEqual, other)
    }

    pub fn gt(self, other: impl Operand<'e>) -> Self {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Operand<'e>) -> Self {
        self.like(other).le(self)
    }

    /// `self < other` without signs. So it also tests `0 <= self && self < other` for a non-negative `other`.
    pub fn below(self, other: impl Operand<'e>) -> Self {
        self.compare(Compare::LessUnsigned, other)
    }

    pub fn min(self, other: impl Operand<'e>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'e>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn abs(self) -> Self {
        if self.ty().is_float() { self.unary(Unary::Abs) } else { self.max(-self) }
    }

    /// The quotient and remainder of integers that are not negative.
    pub fn div_rem(self, divisor: impl Operand<'e>) -> (Self, Self) {
        let quotient = self.binary(Binary::DivUnsigned, divisor);
        (
            quotient,
            if self.like(divisor).integer() == Some(1) { self.like(0) } else { self - quotient * divisor },
        )
    }

    /// Division of an integer that is not negative, rounded up.
    pub fn div_ceil(self, divisor: impl Operand<'e>) -> Self {
        (self + (self.like(divisor) - 1)).binary(Binary::DivUnsigned, divisor)
    }

    /// `self * factor + addend`
    pub fn mul_add(self, factor: impl Operand<'e>, addend: impl Operand<'e>) -> Self {
        if self.ty().lane() != Type::F32 {
            return self * factor + addend;
        }
        self.emitter.compute(Op::MulAdd, &[self, self.like(factor), self.like(addend)], self.ty())
    }

    /// Adds to each lane of `sum` the products of this lane's four unsigned bytes and the signed ones of `signed`.
    pub fn dot_bytes(self, signed: Self, sum: Self) -> Self {
        self.emitter.compute(Op::Dot(Dot::Bytes), &[self, signed, sum], Type::VecI32)
    }

    /// The same, where this one's bytes are signed too.
    pub fn dot_signed_bytes(self, other: Self, sum: Self) -> Self {
        self.emitter.compute(Op::Dot(Dot::SignedBytes), &[self, other, sum], Type::VecI32)
    }

    /// In each lane, the sum of the two products of signed halves.
    pub fn dot_halves(self, other: Self) -> Self {
        self.emitter.compute(Op::Dot(Dot::Halves), &[self, other], Type::VecI32)
    }

    /// In each half, the sum of the two products of this one's bytes, of 7 bits, and the signed ones of `signed`.
    pub fn dot_pairs(self, signed: Self) -> Self {
        self.emitter.compute(Op::Dot(Dot::Pairs), &[self, signed], Type::VecI32)
    }

    pub fn add_halves(self, other: Self) -> Self {
        self.emitter.compute(Op::AddHalves, &[self, other], Type::VecI32)
    }

    /// Adds to each lane of `sum` two products of bfloat16. All three are of type `VecF32`. A machine without
    /// the instruction adds them in the same order, but keeps subnormal numbers.
    pub fn dot_bf16(self, other: Self, sum: Self) -> Self {
        if self.emitter.machine().bf16_dot {
            return self.emitter.compute(Op::Dot(Dot::Bf16), &[self, other, sum], Type::VecF32);
        }
        let upper = |pair: Self| (pair.bitcast() & -0x1_0000).bitcast();
        let lower = |pair: Self| (pair.bitcast() << 16).bitcast();
        lower(self).mul_add(lower(other), upper(self).mul_add(upper(other), sum))
    }

    /// Extends bytes 0 and 1 of each lane, or else 2 and 3, to its halves.
    pub fn widen_pair(self, upper: bool, sign: Sign) -> Self {
        self.emitter.compute(Op::WidenPair { upper, sign }, &[self], Type::VecI32)
    }

    /// `if self { yes } else { no }`, lane by lane for a mask.
    pub fn select(self, yes: Self, no: impl Operand<'e>) -> Self {
        match self.constant() {
            Some(0) => yes.like(no),
            Some(_) => yes,
            None => self.emitter.compute(Op::Select, &[self, yes, yes.like(no)], yes.ty()),
        }
    }

    /// Converts, taking integers as signed.
    pub fn to(self, ty: Type) -> Self {
        self.convert(ty, Sign::Signed)
    }

    pub fn convert(self, ty: Type, sign: Sign) -> Self {
        match self.constant() {
            _ if ty == self.ty() => self,
            Some(bits) if ty.lane() != Type::Bool && ty.is_vector() == self.ty().is_vector() => {
                let to = Scalar::of(ty, self.emitter.machine());
                self.emitter.bits(ty, self.scalar().convert(to, sign, bits))
            }
            _ => self.emitter.compute(Op::Convert(sign), &[self], ty),
        }
    }

    /// The same bits as an integer if this is a float, and the other way round.
    pub fn bitcast(self) -> Self {
        let ty = self.ty().twin().expect("a type with a twin");
        match self.constant() {
            Some(bits) => self.emitter.bits(ty, bits),
            None => self.emitter.compute(Op::Bitcast, &[self], ty),
        }
    }

    pub fn splat(self) -> Self {
        let ty = self.ty().vector().expect("a lane's type");
        match self.constant() {
            Some(bits) => self.emitter.bits(ty, bits),
            None => self.emitter.compute(Op::Splat, &[self], ty),
        }
    }

    pub fn extract(self, lane: usize) -> Self {
        self.emitter.compute(Op::Extract(lane as u8), &[self], self.ty().lane())
    }

    /// This vector with one lane replaced.
    pub fn insert(self, lane: usize, value: Self) -> Self {
        self.emitter.compute(Op::Insert(lane as u8), &[self, value], self.ty())
    }

    /// The lanes of this and of another vector in turn: first those of their lower halves, and then the upper.
    pub fn interleave(self, other: Self) -> [Self; 2] {
        [false, true]
            .map(|upper| self.emitter.compute(Op::Interleave { upper }, &[self, other], Type::VecF32))
    }

    /// Combines a vector's lanes into a scalar.
    pub fn across(self, op: Binary) -> Self {
        self.emitter.compute(Op::Across(op), &[self], self.ty().lane())
    }

    pub fn any(self) -> Self {
        self.emitter.compute(Op::Any, &[self], Type::Bool)
    }

    /// Splits `self + bytes` into an address and an offset that an instruction can hold.
    fn displace(self, bytes: impl Operand<'e>) -> (Self, u32) {
        match self.like(bytes).integer().and_then(|bytes| i32::try_from(bytes).ok()) {
            Some(offset @ 0..) => (self, offset as u32),
            _ => (self + bytes, 0),
        }
    }

    /// Loads from this address plus `bytes`.
    pub fn load(self, ty: Type, bytes: impl Operand<'e>) -> Self {
        self.load_as(Access::Whole, ty, bytes)
    }

    pub fn load_as(self, access: Access, ty: Type, bytes: impl Operand<'e>) -> Self {
        let (address, offset) = self.displace(bytes);
        self.emitter.compute(Op::Load { access, offset }, &[address], ty)
    }

    /// Loads one `f32` into every lane.
    pub fn load_splat(self, bytes: impl Operand<'e>) -> Self {
        self.load_as(Access::Splat, Type::VecF32, bytes)
    }

    /// Loads a vector of `f32`, but no more than `count` lanes of it.
    pub fn load_lanes(self, bytes: impl Operand<'e>, count: Self) -> Self {
        self.load_first(Access::Partial, Type::VecF32, bytes, count)
    }

    /// Loads a `VecI32` from an `Access::Byte` or `Access::Half` for each lane, but no more than `count` of them.
    pub fn load_narrow(self, access: Access, bytes: impl Operand<'e>, count: Self) -> Self {
        self.load_first(partial_form(access), Type::VecI32, bytes, count)
    }

    fn load_first(self, access: Access, ty: Type, bytes: impl Operand<'e>, count: Self) -> Self {
        if count.fills_a_vector() {
            return self.load_as(access.for_all_lanes(), ty, bytes);
        }
        let (address, offset) = self.displace(bytes);
        self.emitter.compute(Op::Load { access, offset }, &[address, count], ty)
    }

    /// Stores at this address plus `bytes`.
    pub fn store(self, bytes: impl Operand<'e>, value: Self) {
        self.store_as(Access::Whole, bytes, value);
    }

    pub fn store_as(self, access: Access, bytes: impl Operand<'e>, value: Self) {
        let (address, offset) = self.displace(bytes);
        self.emitter.inst(Op::Store { access, offset }, &[address, value], None);
    }

    /// Stores a vector, but no more than `count` lanes of it.
    pub fn store_lanes(self, bytes: impl Operand<'e>, count: Self, value: Self) {
        self.store_first(Access::Partial, bytes, count, value);
    }

    /// Stores the low byte or half of each lane of a `VecI32`, but no more than `count` of them.
    pub fn store_narrow(self, access: Access, bytes: impl Operand<'e>, count: Self, value: Self) {
        self.store_first(partial_form(access), bytes, count, value);
    }

    fn store_first(self, access: Access, bytes: impl Operand<'e>, count: Self, value: Self) {
        if count.fills_a_vector() {
            return self.store_as(access.for_all_lanes(), bytes, value);
        }
        let (address, offset) = self.displace(bytes);
        self.emitter.inst(Op::Store { access, offset }, &[address, value, count], None);
    }

    fn fills_a_vector(self) -> bool {
        self.integer().is_some_and(|count| count >= self.emitter.machine().lanes as i64)
    }

    pub fn prefetch(self) {
        self.emitter.inst(Op::Prefetch, &[self], None);
    }
}

fn partial_form(access: Access) -> Access {
    match access {
        Access::Byte(sign) => Access::PartialByte(sign),
        Access::Half(sign) => Access::PartialHalf(sign),
        _ => panic!("{access:?} is not of bytes or halves"),
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl<'e, T: Operand<'e>> std::ops::$trait<T> for Val<'e> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )+};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl std::ops::Neg for Val<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.ty().is_float() { self.unary(Unary::Neg) } else { self.like(0) - self }
    }
}

impl std::ops::Not for Val<'_> {
    type Output = Self;
    fn not(self) -> Self {
        if self.ty().lane() == Type::Bool { self.unary(Unary::Not) } else { self ^ -1 }
    }
}
