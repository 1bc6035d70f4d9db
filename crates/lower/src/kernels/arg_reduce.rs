//! The positions of extremes. Floats are compared a vector at a time.

use std::slice::from_ref;

use tensmith_ir::{DType, Dim, Expr, Formula, Function, Reduction, Type as TensorType};
use tensmith_kernel::{Type, Val};

use super::chunk::Width;
use super::element;
use super::reduce::around;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS};
use crate::view::View;

struct Contest {
    reduction: Reduction,
    last: bool,
    dtype: DType,
}

impl Contest {
    /// Whether a later element, or each lane of a later vector, takes the place of the best so far.
    fn replaces<'e>(&self, later: Val<'e>, best: Val<'e>) -> Val<'e> {
        let beats = |a: Val<'e>, b: Val<'e>| {
            let ordered = if self.reduction == Reduction::Min { [a, b] } else { [b, a] };
            let is_beyond = element::apply(Function::Less, self.dtype, &ordered);
            if self.dtype.is_float() {
                is_beyond | (element::is_nan(a) & !element::is_nan(b))
            } else {
                is_beyond
            }
        };
        if self.last { !beats(best, later) } else { beats(later, best) }
    }
}

impl Planner {
    pub fn arg_reduce(
        &mut self,
        reduction: Reduction,
        view: &View,
        axis: usize,
        last: bool,
        shape: &[Dim],
    ) -> View {
        let (contest, from) = (Contest { reduction, last, dtype: view.dtype }, self.dense(view));
        let sizes = around(&view.shape, axis..axis + 1);
        if view.dtype != DType::F32 || sizes[2].is_one() || sizes[1].range().max > i32::MAX.into() {
            return self.arg_reduce_singly(&contest, &from, &sizes, shape);
        }
        let winners = self.arg_reduce_columns(&contest, &from, &sizes, shape);
        let widen = Formula { lines: vec![Expr::Operand(0), Expr::Cast(0, DType::I64)] };
        self.map(&widen, &[winners], &TensorType::new(DType::I64, shape.to_vec()), None)
    }

    /// One result after another. Along a row of floats, a vector that holds nothing better is passed over.
    fn arg_reduce_singly(
        &mut self,
        contest: &Contest,
        from: &View,
        [outer, length, inner]: &[Dim; 3],
        shape: &[Dim],
    ) -> View {
        let (dtype, to) = (contest.dtype, self.buffer(DType::I64, shape));
        let blocks = Blocks::within(&(outer * inner), ITEM_ELEMENTS, length, 1);
        self.step("arg_reduce", |step| {
            let (f, has_vectors) = (step.f, dtype == DType::F32 && inner.is_one());
            let (_, [block]) = step.split(&[], [&blocks], length * if has_vectors { 8 } else { 32 });
            let (length, inner, lanes) = (step.size(length), step.size(inner), f.machine().lanes);
            f.for_range(block.start, block.start + block.length, 1, |number| {
                let (outer, column) = number.div_rem(inner);
                let first = step.address(&from.address) + (outer * length * inner + column) * dtype.size();
                let (best, winner) = (f.var(element::load(first, 0, dtype)), f.var(f.index(0)));
                let visit = |start, end| {
                    f.for_range(start, end, 1, |at| {
                        let value = element::load(first, at * inner * dtype.size(), dtype);
                        let replaces = contest.replaces(value, best.get());
                        best.set(replaces.select(value, best.get()));
                        winner.set(replaces.select(at, winner.get()));
                    });
                };
                let whole = if has_vectors { length & -(lanes as i64) } else { f.index(0) };
                f.for_range(0, whole, lanes, |start| {
                    let vector = first.load(Type::VecF32, start * 4);
                    f.when(contest.replaces(vector, best.get().splat()).any(), || {
                        visit(start, start + lanes)
                    });
                });
                visit(whole, length);
                step.address(&to.address).store(number * 8, winner.get().to(Type::I64));
            });
        });
        to
    }

    /// A vector of columns at a time. The positions are `i32`.
    fn arg_reduce_columns(
        &mut self,
        contest: &Contest,
        from: &View,
        [outer, length, inner]: &[Dim; 3],
        shape: &[Dim],
    ) -> View {
        let (to, width) = (self.buffer(DType::I32, shape), Width::vectors(&self.machine(), inner));
        let blocks = Blocks::within(inner, ITEM_ELEMENTS, length, 16);
        self.step("arg_reduce", |step| {
            let f = step.f;
            let (position, [block]) = step.split(from_ref(outer), [&blocks], length * 8);
            let (length, row_bytes) = (step.size(length), step.size(inner * 4));
            let from = step.address(&from.address) + position[0] * length * row_bytes + block.start * 4;
            let to = step.address(&to.address) + position[0] * row_bytes + block.start * 4;
            width.for_each(f, block.length, |chunk| {
                let (best, winner) = (f.var(chunk.load(from)), f.var(f.constant(Type::VecI32, 0)));
                f.for_range(1, length, 1, |at| {
                    let value = chunk.load(from + at * row_bytes);
                    let replaces = contest.replaces(value, best.get());
                    best.set(replaces.select(value, best.get()));
                    winner.set(replaces.select(at.to(Type::I32).splat(), winner.get()));
                });
                chunk.lanes.store_of(DType::I32, to, chunk.offset, winner.get());
            });
        });
        to
    }
}
