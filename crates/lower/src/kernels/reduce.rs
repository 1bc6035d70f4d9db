//! Reductions along axes.

use tensmith_ir::{DType, Dim, Function, Reduction, Scalar};
use tensmith_kernel::{Binary, Type, Val};

use super::chunk::Width;
use super::element;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS};
use crate::view::View;

/// Rows that are combined in registers before they join a total in memory.
const ROWS_AT_ONCE: usize = 8;
/// Elements of a row that are combined before they join its total, which keeps long sums accurate.
const RUN: usize = 1024;

/// The function that combines two elements, and the element that changes nothing.
pub fn combiner(reduction: Reduction, dtype: DType) -> (Function, Scalar) {
    match reduction {
        Reduction::Sum | Reduction::Mean => (Function::Add, Scalar::from_i64(dtype, 0)),
        Reduction::Product => (Function::Mul, Scalar::from_i64(dtype, 1)),
        Reduction::Min => (Function::Min, Scalar::highest(dtype)),
        Reduction::Max => (Function::Max, Scalar::lowest(dtype)),
    }
}

/// A shape as `[outer, middle, inner]`, where `axes` make up the middle.
pub fn around(shape: &[Dim], axes: std::ops::Range<usize>) -> [Dim; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(Dim::product)
}

/// One pass of a reduction, over a dense `[outer, length, inner]`.
struct Pass<'a> {
    function: Function,
    neutral: Scalar,
    /// What the totals are divided by, in the last pass of a mean.
    divisor: Option<&'a Dim>,
    from: &'a View,
    to: &'a View,
}

impl Planner {
    pub fn reduce(&mut self, reduction: Reduction, view: &View, axes: &[usize]) -> View {
        let (function, neutral) = combiner(reduction, view.dtype);
        let count = Dim::product(axes.iter().map(|&axis| &view.shape[axis]));
        let mut from = self.dense(view);
        for run in axes.chunk_by(|a, b| a + 1 == *b).rev() {
            let range = run[0]..run[0] + run.len();
            let mut shape = from.shape.clone();
            shape[range.clone()].fill(Dim::ONE);
            let to = self.buffer(view.dtype, &shape);
            let divisor = (reduction == Reduction::Mean && run[0] == axes[0]).then_some(&count);
            let (pass, sizes) =
                (Pass { function, neutral, divisor, from: &from, to: &to }, around(&from.shape, range));
            if sizes[2].is_one() {
                self.reduce_rows(&[pass], &sizes);
            } else {
                self.reduce_columns(&pass, &sizes);
            }
            from = to;
        }
        from
    }

    /// Two reductions along the axes from `first` on, in one pass over memory.
    pub fn reduce_last_axes(&mut self, reductions: [Reduction; 2], view: &View, first: usize) -> [View; 2] {
        let (from, mut shape) = (self.dense(view), view.shape.clone());
        shape[first..].fill(Dim::ONE);
        let (results, sizes) =
            (reductions.map(|_| self.buffer(view.dtype, &shape)), around(&from.shape, first..shape.len()));
        let passes = [0, 1].map(|number| {
            let (function, neutral) = combiner(reductions[number], view.dtype);
            let divisor = (reductions[number] == Reduction::Mean).then_some(&sizes[1]);
            Pass { function, neutral, divisor, from: &from, to: &results[number] }
        });
        self.reduce_rows(&passes, &sizes);
        results
    }

    /// The passes all read one view.
    fn reduce_rows(&mut self, passes: &[Pass<'_>], [outer, length, _]: &[Dim; 3]) {
        let View { address, dtype, .. } = passes[0].from;
        let (size, width) = (dtype.size(), Width::of(&self.machine(), *dtype, length));
        let blocks = Blocks::within(outer, ITEM_ELEMENTS, length, 1);
        self.step("reduce", |step| {
            let f = step.f;
            let (_, [block]) = step.split(&[], [&blocks], (length * 8 + 32) * passes.len());
            let (length, neutral) =
                (step.size(length), |pass: &Pass<'_>| width.spread(element::constant(f, pass.neutral)));
            f.for_range(block.start, block.start + block.length, 1, |row| {
                let from = step.address(address) + row * length * size;
                let totals: Vec<_> = passes.iter().map(|pass| (pass, f.var(neutral(pass)))).collect();
                f.for_range(0, length, RUN, |start| {
                    for (pass, total) in &totals {
                        let part =
                            pass.run(from + start * size, (length - start).min(RUN), width, neutral(pass));
                        total.set(pass.combine(total.get(), part));
                    }
                });
                for (pass, total) in totals {
                    let total =
                        pass.finish(pass.across(total.get()), pass.divisor.map(|count| step.integer(count)));
                    element::store(step.address(&pass.to.address), row * size, *dtype, total);
                }
            });
        });
    }

    fn reduce_columns(&mut self, pass: &Pass<'_>, [outer, length, inner]: &[Dim; 3]) {
        let (size, width) = (pass.from.dtype.size(), Width::of(&self.machine(), pass.from.dtype, inner));
        let blocks =
            Blocks::new(inner, Dim::from(ITEM_ELEMENTS).floor_div(length).maximum(128).minimum(1024), 16);
        self.step("reduce", |step| {
            let f = step.f;
            let (position, [block]) = step.split(std::slice::from_ref(outer), [&blocks], length * 4 + 8);
            let (length, row_bytes) = (step.size(length), step.size(inner * size));
            let from =
                step.address(&pass.from.address) + position[0] * length * row_bytes + block.start * size;
            let to = step.address(&pass.to.address) + position[0] * row_bytes + block.start * size;
            width.for_each(f, block.length, |chunk| {
                chunk.store(to, width.spread(element::constant(f, pass.neutral)))
            });
            let row = f.var(f.index(0));
            for count in [ROWS_AT_ONCE, 1] {
                f.while_loop(
                    || (row.get() + count).le(length),
                    || {
                        let first = from + row.advance(count) * row_bytes;
                        width.for_each(f, block.length, |chunk| {
                            let at = f.var(first + chunk.offset);
                            let rows = (0..count).map(|_| chunk.lanes.load(at.advance(row_bytes), 0));
                            let part = rows.reduce(|a, b| pass.combine(a, b)).expect("there is a row");
                            chunk.store(to, pass.combine(chunk.load(to), part));
                        });
                    },
                );
            }
            if let Some(count) = pass.divisor.map(|count| step.integer(count)) {
                width.for_each(f, block.length, |chunk| {
                    chunk.store(to, pass.finish(chunk.load(to), Some(count)))
                });
            }
        });
    }
}

impl Pass<'_> {
    fn combine<'e>(&self, a: Val<'e>, b: Val<'e>) -> Val<'e> {
        element::apply(self.function, self.from.dtype, &[a, b])
    }

    /// Combines `length` adjacent elements into one scalar or vector.
    fn run<'e>(&self, from: Val<'e>, length: Val<'e>, width: Width, neutral: Val<'e>) -> Val<'e> {
        width.fold(length, neutral, |a, b| self.combine(a, b), |chunk| chunk.load(from))
    }

    /// Combines the lanes, if there are any.
    fn across<'e>(&self, total: Val<'e>) -> Val<'e> {
        let extreme = |op| {
            element::is_nan(total)
                .any()
                .select(total.emitter().constant(Type::F32, f64::NAN), total.across(op))
        };
        match self.function {
            _ if !total.ty().is_vector() => total,
            Function::Min => extreme(Binary::Min),
            Function::Max => extreme(Binary::Max),
            Function::Mul => total.across(Binary::Mul),
            _ => total.across(Binary::Add),
        }
    }

    /// Divides by an `I64` count, if there is one.
    fn finish<'e>(&self, total: Val<'e>, count: Option<Val<'e>>) -> Val<'e> {
        let (dtype, Some(count)) = (self.from.dtype, count) else { return total };
        if dtype.is_float() {
            let count = element::cast(count, DType::I64, dtype);
            return total / if total.ty().is_vector() { count.splat() } else { count };
        }
        // The count need not fit into a narrow element.
        let wide = if dtype == DType::U64 { DType::U64 } else { DType::I64 };
        element::cast(
            element::apply(Function::Div, wide, &[element::cast(total, dtype, wide), count]),
            wide,
            dtype,
        )
    }
}
