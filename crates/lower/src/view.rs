//! Where a tensor's elements are. Transposes, slices, broadcasts and most reshapes only change a view.

use std::rc::Rc;

use tensmith_ir::{DType, Dim, Span, Tensor};

use crate::kernels::Decoded;
use crate::plan::BufferId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Buffer(BufferId),
    /// It enters the weights file when a step first uses it, in the layout which that step wants.
    Constant(Tensor),
    /// Compressed weights, seen as their `f32` values. They are only ever packed.
    Decoded(Rc<Decoded>),
    Weights,
    /// The weights that are computed at load.
    Derived,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Base,
    /// In bytes.
    pub offset: Dim,
}

/// The length of an axis, and the bytes between its elements in each of several views.
#[derive(Clone, Debug)]
pub struct Axis {
    pub length: Dim,
    pub strides: Vec<Dim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub address: Address,
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// In bytes. They may be zero or negative.
    pub strides: Vec<Dim>,
}

impl View {
    /// Row-major elements without gaps.
    pub fn dense(base: Base, dtype: DType, shape: Vec<Dim>) -> Self {
        let strides = dense_strides(&shape, dtype.size().into());
        Self { address: Address { base, offset: Dim::ZERO }, dtype, shape, strides }
    }

    pub fn constant(tensor: Tensor) -> Self {
        let ty = tensor.ty();
        Self::dense(Base::Constant(tensor), ty.dtype, ty.shape)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    pub fn bytes(&self) -> Dim {
        self.count() * self.dtype.size()
    }

    /// The length of the last axis.
    pub fn columns(&self) -> &Dim {
        &self.shape[self.rank() - 1]
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Base::Buffer(id) = self.address.base { Some(id) } else { None }
    }

    pub fn is_dense(&self) -> bool {
        let count = self.count();
        count.is_zero()
            || count.is_one()
            || self.stride_over(0..self.rank()) == Some(self.dtype.size().into())
    }

    /// The strides that a dense view of this shape has, also along axes of length 1.
    pub fn dense_strides(&self) -> Vec<Dim> {
        dense_strides(&self.shape, self.dtype.size().into())
    }

    /// Whether the last axis has no gaps.
    pub fn has_dense_rows(&self) -> bool {
        self.columns().is_one() || self.strides[self.rank() - 1] == self.dtype.size().into()
    }

    /// The stride with which these axes can be walked as one, if there is one.
    pub fn stride_over(&self, axes: std::ops::Range<usize>) -> Option<Dim> {
        match &collapse(&[self], axes)[..] {
            [] => Some(Dim::ZERO),
            [axis] => Some(axis.strides[0].clone()),
            _ => None,
        }
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        let permute = |dims: &[Dim]| order.iter().map(|&axis| dims[axis].clone()).collect();
        Self { shape: permute(&self.shape), strides: permute(&self.strides), ..self.clone() }
    }

    /// Exchanges two axes.
    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut view = self.clone();
        view.shape.swap(a, b);
        view.strides.swap(a, b);
        view
    }

    pub fn sliced(&self, axis: usize, span: &Span) -> Self {
        let mut view = self.clone();
        view.address.offset = &self.address.offset + &span.start * &self.strides[axis];
        view.shape[axis] = span.length.clone();
        if span.length.range().max > 1 {
            view.strides[axis] = &self.strides[axis] * span.step;
        }
        view
    }

    /// The concatenation of views, if each continues the one before it in a buffer.
    pub fn joined(parts: &[Self], axis: usize) -> Option<Self> {
        let (first, rest) = parts.split_first().filter(|(first, _)| first.buffer().is_some())?;
        rest.iter().try_fold(first.clone(), |mut whole, part| {
            let end = &whole.address.offset + &whole.shape[axis] * &whole.strides[axis];
            whole.shape[axis] = &whole.shape[axis] + &part.shape[axis];
            (part.buffer() == whole.buffer() && part.strides == whole.strides && part.address.offset == end)
                .then_some(whole)
        })
    }

    /// Undoes any broadcast along the first `axes` axes.
    pub fn unrepeated(&self, axes: usize) -> Self {
        let mut view = self.clone();
        (0..axes).filter(|&axis| self.strides[axis].is_zero()).for_each(|axis| view.shape[axis] = Dim::ONE);
        view
    }

    /// Only the first `axes` axes, at the start of the others.
    pub fn leading(mut self, axes: usize) -> Self {
        self.shape.truncate(axes);
        self.strides.truncate(axes);
        self
    }

    /// Repeats the axes of length 1, or a scalar, to fill `shape`.
    pub fn broadcast(&self, shape: &[Dim]) -> Self {
        let stride = |axis: usize| match self.shape.get(axis) {
            None => Dim::ZERO,
            Some(length) if length.is_one() => Dim::ZERO,
            Some(length) if *length == shape[axis] => self.strides[axis].clone(),
            Some(length) => &self.strides[axis] * (length - 1).minimum(1),
        };
        Self { shape: shape.to_vec(), strides: (0..shape.len()).map(stride).collect(), ..self.clone() }
    }

    /// The same elements in the same order under another shape, unless that needs a copy.
    pub fn reshaped(&self, shape: &[Dim]) -> Option<Self> {
        if self.is_dense() {
            let strides = dense_strides(shape, self.dtype.size().into());
            return Some(Self { shape: shape.to_vec(), strides, ..self.clone() });
        }
        let mut runs = collapse(&[self], 0..self.rank());
        let mut strides = vec![Dim::ZERO; shape.len()];
        let mut end = shape.len();
        // Each run of axes that can be walked as one must be split among whole axes of the new shape.
        while let Some(run) = runs.pop() {
            let mut starts = (0..end).rev();
            let start = if runs.is_empty() {
                0
            } else {
                starts.find(|&start| Dim::product(&shape[start..end]) == run.length)?
            };
            strides[start..end].clone_from_slice(&dense_strides(&shape[start..end], run.strides[0].clone()));
            end = start;
        }
        Some(Self { shape: shape.to_vec(), strides, ..self.clone() })
    }
}

fn dense_strides(shape: &[Dim], mut stride: Dim) -> Vec<Dim> {
    let mut strides = vec![Dim::ZERO; shape.len()];
    for axis in (0..shape.len()).rev() {
        strides[axis] = stride.clone();
        stride = stride * &shape[axis];
    }
    strides
}

/// The fewest axes that walk `axes` of views with one shape in the same order.
pub fn collapse(views: &[&View], axes: std::ops::Range<usize>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.filter(|&axis| !views[0].shape[axis].is_one()) {
        let length = &views[0].shape[axis];
        let strides: Vec<Dim> = views.iter().map(|view| view.strides[axis].clone()).collect();
        match merged.last_mut() {
            Some(outer)
                if outer.strides.iter().zip(&strides).all(|(outer, inner)| *outer == inner * length) =>
            {
                *outer = Axis { length: &outer.length * length, strides };
            }
            _ => merged.push(Axis { length: length.clone(), strides }),
        }
    }
    merged
}
