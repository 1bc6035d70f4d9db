//! Local response normalization.

use tensmith_ir::Function::Pow;
use tensmith_ir::{Builder, Dim, Layout, Op, Reduction, Result, Value, Window};

use crate::term::of;

/// Each element is divided by `(bias + alpha * sum)^beta`, with the sum of the squares of `size` neighbours. If that
/// is even, more of them come after the element than before.
pub struct LocalResponse {
    pub axis: usize,
    pub size: usize,
    pub bias: f64,
    pub alpha: f64,
    pub beta: f64,
}

impl LocalResponse {
    pub fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let &Self { axis, size, bias, alpha, beta } = self;
        let (shape, squares) = (b.shape_of(x), (of(x) * x).build(b)?);
        // The window slides along the axis, and what follows that are channels.
        let rows = vec![Dim::product(&shape[..axis]), shape[axis].clone(), Dim::product(&shape[axis + 1..])];
        let rows = b.reshape(squares, rows)?;
        let windows = vec![Window { after: (size / 2).into(), ..Window::new(size, 1, (size - 1) / 2) }];
        let sums =
            b.push(Op::Pool { reduction: Reduction::Sum, windows, layout: Layout::ChannelsLast }, &[rows])?;
        (of(x) / (of(b.reshape(sums, shape)?) * alpha + bias).with(Pow, beta)).build(b)
    }
}
