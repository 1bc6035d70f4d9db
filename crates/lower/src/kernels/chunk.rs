//! Loops along a dense row, a vector or a scalar at a time. They touch nothing past its end.

use tensmith_ir::{DType, Dim};
use tensmith_kernel::{Emitter, Operand, Type, Val};
use tensmith_target::Machine;

use super::element;

/// A row up to this long gets code for its own last vector, since masks and branches would slow it down. Longer
/// ones share their code.
const SHORT_ROW: usize = 256;

/// How a row is walked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Scalar(DType),
    /// Vectors, which fill the row exactly.
    Whole,
    /// Vectors, of which the last may be partial.
    Ragged,
    /// The same, where a partial one is known to have so many lanes.
    Remainder(usize),
}

/// A vector's or a scalar's worth of a row.
#[derive(Clone, Copy)]
pub struct Chunk<'e> {
    /// Bytes from the row's start. For vectors, as if the elements were `f32`.
    pub offset: Val<'e>,
    pub lanes: Lanes<'e>,
}

#[derive(Clone, Copy)]
pub enum Lanes<'e> {
    Scalar(DType),
    /// So many lanes of a vector.
    Vector(Val<'e>),
}

impl Width {
    /// The widest that suits a row. The row may be cut at multiples of 16.
    pub fn of(machine: &Machine, dtype: DType, length: &Dim) -> Self {
        if dtype != DType::F32 || length.is_one() {
            Self::Scalar(dtype)
        } else {
            Self::vectors(machine, length)
        }
    }

    pub fn vectors(machine: &Machine, length: &Dim) -> Self {
        match length.as_usize() {
            _ if length.floor_div(machine.lanes) * machine.lanes == *length => Self::Whole,
            Some(length @ ..=SHORT_ROW) if !machine.masks_narrow_memory() => {
                Self::Remainder(length % machine.lanes)
            }
            _ => Self::Ragged,
        }
    }

    /// A scalar in the form that this width's chunks have.
    pub fn spread(self, value: Val<'_>) -> Val<'_> {
        if matches!(self, Self::Scalar(_)) { value } else { value.splat() }
    }

    /// Emits `body` for the chunks of a row of `length` elements.
    pub fn for_each<'e>(self, f: &'e Emitter, length: Val<'e>, body: impl Fn(Chunk<'e>)) {
        if let Self::Scalar(dtype) = self {
            let size = dtype.size();
            return f.for_range(0, length * size, size, |offset| {
                body(Chunk { offset, lanes: Lanes::Scalar(dtype) })
            });
        }
        let lanes = f.machine().lanes;
        let whole = if self == Self::Whole { length } else { length & -(lanes as i64) };
        f.for_range(0, whole * 4, 4 * lanes, |offset| {
            body(Chunk { offset, lanes: Lanes::Vector(f.index(lanes)) })
        });
        if self != Self::Whole {
            f.when(whole.ne(length), || {
                let count = if let Self::Remainder(count) = self { f.index(count) } else { length - whole };
                body(Chunk { offset: whole * 4, lanes: Lanes::Vector(count) })
            });
        }
    }

    /// Combines what `value` gives for the chunks of a row into one scalar or vector, like `neutral`.
    pub fn fold<'e>(
        self,
        length: Val<'e>,
        neutral: Val<'e>,
        combine: impl Fn(Val<'e>, Val<'e>) -> Val<'e>,
        value: impl Fn(Chunk<'e>) -> Val<'e>,
    ) -> Val<'e> {
        let f = length.emitter();
        let (lanes, total) = (f.machine().lanes, f.var(neutral));
        // Four vectors are combined among themselves first, so that the total is not waited for at each.
        let grouped = if neutral.ty().is_vector() { length & -(4 * lanes as i64) } else { f.index(0) };
        f.for_range(0, grouped * 4, 16 * lanes, |at| {
            let chunk = |number: usize| Chunk {
                offset: at + 4 * lanes * number,
                lanes: Lanes::Vector(f.index(lanes)),
            };
            let [a, b, c, d] = [0, 1, 2, 3].map(|number| value(chunk(number)));
            total.set(combine(total.get(), combine(combine(a, b), combine(c, d))));
        });
        self.for_each(f, length - grouped, |Chunk { offset, lanes }| {
            let value = value(Chunk { offset: offset + grouped * 4, lanes });
            total.set(combine(total.get(), lanes.or_else(value, neutral)));
        });
        total.get()
    }
}

impl<'e> Chunk<'e> {
    /// Loads this chunk of the row at `address`.
    pub fn load(self, address: Val<'e>) -> Val<'e> {
        self.lanes.load(address, self.offset)
    }

    pub fn store(self, address: Val<'e>, value: Val<'e>) {
        self.lanes.store(address, self.offset, value);
    }
}

impl<'e> Lanes<'e> {
    pub fn load(self, address: Val<'e>, offset: impl Operand<'e>) -> Val<'e> {
        match self {
            Self::Scalar(dtype) => element::load(address, offset, dtype),
            Self::Vector(count) => address.load_lanes(offset, count),
        }
    }

    pub fn store(self, address: Val<'e>, offset: impl Operand<'e>, value: Val<'e>) {
        match self {
            Self::Scalar(dtype) => element::store(address, offset, dtype, value),
            Self::Vector(count) => address.store_lanes(offset, count, value),
        }
    }

    /// Loads elements of any type that has vectors. The offset is as it would be for `f32`.
    pub fn load_of(self, dtype: DType, address: Val<'e>, offset: Val<'e>) -> Val<'e> {
        let (Self::Vector(count), false) = (self, dtype == DType::F32) else {
            return self.load(address, offset);
        };
        if dtype == DType::I32 {
            return self.load(address, offset).bitcast();
        }
        element::from_stored(
            address.load_narrow(element::storage(dtype).0, scaled(offset, dtype), count),
            dtype,
        )
    }

    pub fn store_of(self, dtype: DType, address: Val<'e>, offset: Val<'e>, value: Val<'e>) {
        let (Self::Vector(count), false) = (self, dtype == DType::F32) else {
            return self.store(address, offset, value);
        };
        if dtype == DType::I32 {
            return self.store(address, offset, value.bitcast());
        }
        let bytes = element::to_stored(value, dtype);
        address.store_narrow(element::storage(dtype).0, scaled(offset, dtype), count, bytes);
    }

    /// The value, with `neutral` in the lanes that lie past the row's end.
    pub fn or_else(self, value: Val<'e>, neutral: impl Operand<'e>) -> Val<'e> {
        let (f, Self::Vector(count)) = (value.emitter(), self) else { return value };
        let lanes = f.machine().lanes;
        if count.constant().is_some_and(|count| count >= lanes as i64) {
            return value;
        }
        let numbers: Vec<u8> = (0..lanes as i32).flat_map(i32::to_le_bytes).collect();
        f.data(&numbers, 4 * lanes)
            .load(Type::VecI32, 0)
            .lt(count.to(Type::I32).splat())
            .select(value, neutral)
    }
}

/// An offset among elements of `f32`, as one among those of a type that has vectors.
pub fn scaled(offset: Val<'_>, dtype: DType) -> Val<'_> {
    match offset.constant() {
        _ if dtype.size() == 4 => offset,
        Some(bytes) => offset.like(bytes / 4 * dtype.size() as i64),
        None => offset >> (4 / dtype.size()).ilog2() as usize,
    }
}

/// Splits a run of `columns` elements into vectors, and emits `body` for each with its number. If the length is
/// known only at run time, `most` bounds it.
pub fn for_each_vector<'e>(columns: Val<'e>, most: usize, mut body: impl FnMut(usize, Lanes<'e>)) {
    let f = columns.emitter();
    let lanes = f.machine().lanes;
    for vector in 0..most.div_ceil(lanes) {
        let left = columns - vector * lanes;
        f.when(left.gt(0), || body(vector, Lanes::Vector(left)));
    }
}
