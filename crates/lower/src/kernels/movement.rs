//! Data movement, which is made of maps that copy or fill, and the small tensors that come from shapes.

use tensmith_ir::{DType, Dim, Expr, Formula, Scalar, Span, Type as TensorType};
use tensmith_kernel::Type;

use super::element;
use super::transpose::Transposition;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS};
use crate::view::View;

impl Planner {
    /// A dense copy.
    pub fn copy(&mut self, view: &View) -> View {
        let result = self.buffer(view.dtype, &view.shape);
        self.copy_into(view, &result);
        result
    }

    /// A dense copy, as elements of another type that has the same size.
    pub fn bitcast(&mut self, view: &View, to: DType) -> View {
        let result = self.buffer(to, &view.shape);
        self.copy_into(view, &result);
        result
    }

    pub fn copy_into(&mut self, from: &View, to: &View) {
        let spread = from.broadcast(&to.shape);
        if let Some(axes) = Transposition::of(&spread, to).filter(|_| !to.count().is_zero()) {
            return self.transpose(axes, &spread, to);
        }
        // Elements move as their bits, whatever they mean.
        let dtype = match to.dtype.size() {
            1 => DType::U8,
            2 => DType::U16,
            4 => DType::F32,
            _ => DType::I64,
        };
        let [from, to] = [from, to].map(|view| View { dtype, ..view.clone() });
        self.map_into("copy", &Formula::identity(), &[from], &to);
    }

    /// The view itself if it is dense, and else a copy.
    pub fn dense(&mut self, view: &View) -> View {
        if view.is_dense() { View { strides: view.dense_strides(), ..view.clone() } } else { self.copy(view) }
    }

    pub fn reshape(&mut self, view: &View, shape: &[Dim]) -> View {
        view.reshaped(shape)
            .or_else(|| self.copy(view).reshaped(shape))
            .expect("a dense view takes any shape")
    }

    /// The view as a matrix whose rows have no gaps.
    pub fn matrix(&mut self, view: &View) -> View {
        let shape = [Dim::product(&view.shape[..view.rank() - 1]), view.columns().clone()];
        let view = self.with_dense_rows(view);
        self.reshape(&view, &shape)
    }

    pub fn with_dense_rows(&mut self, view: &View) -> View {
        if view.has_dense_rows() { view.clone() } else { self.copy(view) }
    }

    pub fn concat(&mut self, parts: &[View], axis: usize, shape: &[Dim], place: Option<&View>) -> View {
        let joined = || View::joined(parts, axis).filter(|_| place.is_none());
        if let Some(whole) = self.append_to_state(parts, axis, shape).or_else(joined) {
            return whole;
        }
        let result = self.result(place, parts[0].dtype, shape);
        self.copy_parts(parts, &result, axis, Dim::ZERO);
        result
    }

    /// Copies parts one after another into `whole`, from `start` on along an axis, unless they are there.
    pub fn copy_parts(&mut self, parts: &[View], whole: &View, axis: usize, mut start: Dim) {
        for part in parts {
            let place = whole.sliced(axis, &Span::new(&start, &part.shape[axis]));
            if *part != place {
                self.copy_into(part, &place);
            }
            start = start + &part.shape[axis];
        }
    }

    pub fn pad(&mut self, view: &View, before: &[Dim], shape: &[Dim], value: Scalar) -> View {
        let result = self.buffer(view.dtype, shape);
        let fill = Formula { lines: vec![Expr::Constant(value)] };
        let mut inside = result.clone();
        for (axis, (before, length)) in before.iter().zip(&view.shape).enumerate() {
            let end = before + length;
            for margin in [Span::new(0, before), Span::new(&end, &shape[axis] - &end)] {
                self.map_into("fill", &fill, &[], &inside.sliced(axis, &margin));
            }
            inside = inside.sliced(axis, &Span::new(before, length));
        }
        self.copy_into(view, &inside);
        result
    }

    pub fn dims(&mut self, ty: &TensorType, values: &[Dim]) -> View {
        let result = self.buffer(ty.dtype, &ty.shape);
        self.step("dims", |step| {
            let address = step.address(&result.address);
            for (position, value) in values.iter().enumerate() {
                let value = element::cast(step.integer(value), DType::I64, ty.dtype);
                element::store(address, position * ty.dtype.size(), ty.dtype, value);
            }
        });
        result
    }

    pub fn iota(&mut self, length: &Dim) -> View {
        let result = self.buffer(DType::I64, std::slice::from_ref(length));
        self.step("iota", |step| {
            let (_, [block]) = step.split(&[], [&Blocks::new(length, ITEM_ELEMENTS, 1)], 8);
            let address = step.address(&result.address);
            step.f.for_range(block.start, block.start + block.length, 1, |at| {
                address.store(at * 8, at.to(Type::I64))
            });
        });
        result
    }
}
