//! The right-hand side of a matrix product, as panels of 16 columns. Constants are packed into the weights
//! file, and anything else by a step at run time.

use tensmith_ir::{DType, Dim, Tensor};
use tensmith_kernel::Type;

use super::chunk::for_each_vector;
use super::gemm::strip_columns;
use super::tile::Arithmetic;
use super::widen::{Codes, Widening};
use crate::Precision;
use crate::packing::{BF16_BLOCK, Encoding, PANEL, PANEL_BYTES, Packing, Steps};
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, lengths};
use crate::view::{Address, Axis, Base, View, collapse};

/// Matrices laid out as `[batch…][columns / 16][rows][16]`, with zeros past the last column.
pub struct Panels {
    /// Its axes are the batch's, and its elements are the matrices' first.
    pub matrices: View,
    pub columns: Dim,
    /// Bytes from one panel to the next.
    pub stride: Dim,
    pub arithmetic: Arithmetic,
    /// The rows of a panel as a tile reads it: after any widening.
    pub depth: Dim,
    pub widening: Option<Widening>,
}

impl Panels {
    pub fn address(&self) -> &Address {
        &self.matrices.address
    }

    pub fn are_constant(&self) -> bool {
        matches!(self.address().base, Base::Weights | Base::Derived)
    }
}

impl Planner {
    /// Packs a view whose axes are `batch` leading ones, those that make up the depth, and the columns. For
    /// integers the depth is a multiple of 4.
    pub fn panels(&mut self, view: &View, batch: usize) -> Panels {
        self.panels_in(Precision::F32, view, batch)
    }

    /// The same, in `precision` if the view is a constant whose innermost depth suits it.
    pub fn panels_in(&mut self, precision: Precision, view: &View, batch: usize) -> Panels {
        // A matrix that is only repeated is packed once.
        let view = view.unrepeated(batch);
        let (elements, columns) = (Dim::product(&view.shape[batch..view.rank() - 1]), view.columns().clone());
        let constant = packing(&view, batch, precision);
        let (arithmetic, widening) = match (&constant, view.dtype) {
            (_, DType::I8) if self.machine().byte_dot => (Arithmetic::Bytes, None),
            (_, DType::I8) => (Arithmetic::Halves, Some(Widening::whole(Codes::Integers, &elements))),
            (Some((_, Packing { encoding: Encoding::Bf16, .. })), _) => (Arithmetic::Bf16, None),
            (Some((_, Packing { encoding: Encoding::Scaled { bits, block, header, .. }, .. })), _) => {
                let (blocks, block) = (elements.floor_div(*block), (*block).into());
                let codes = Codes::Scaled { bits: *bits, header: *header };
                (Arithmetic::Float, Some(Widening { codes, blocks, block }))
            }
            _ => (Arithmetic::Float, None),
        };

        // A strip of open width reads all its panels.
        let unit = if columns.constant().is_some() { PANEL } else { strip_columns(&self.machine()) };
        let shape = |rows: Dim| {
            [&view.shape[..batch], &[columns.ceil_div(unit) * (unit / PANEL), rows, PANEL.into()]].concat()
        };
        let packed = if let Some((tensor, packing)) = constant {
            let mut packed = View::dense(Base::Weights, DType::F32, shape(packing.rows(&tensor).into()));
            packed.address.offset = (self.weights.add(&tensor, Some(packing)) as i64).into();
            packed
        } else {
            let source =
                self.reshape(&view, &[&view.shape[..batch], &[elements.clone(), columns.clone()]].concat());
            let source = if view.dtype == DType::I8 { self.in_words(&source) } else { source };
            let packed = self.buffer(DType::F32, &shape(source.shape[batch].clone()));
            self.pack(&source, &packed);
            packed
        };
        let (matrices, widening) = match (&view.address.base, widening) {
            (Base::Decoded(decoded), Some(widening)) if decoded.at_load => {
                (self.widen_at_load(&packed, &widening), None)
            }
            (_, widening) => (packed, widening),
        };
        let stride = &matrices.shape[batch + 1] * PANEL_BYTES;
        Panels {
            matrices: matrices.leading(batch),
            columns,
            stride,
            arithmetic,
            depth: elements.floor_div(arithmetic.per_word()),
            widening,
        }
    }

    /// Matrices of bytes, with every four rows as one row of words.
    fn in_words(&mut self, bytes: &View) -> View {
        let (batch, words) = (bytes.rank() - 2, bytes.shape[bytes.rank() - 2].floor_div(4));
        let split = self
            .reshape(bytes, &[&bytes.shape[..batch], &[words, 4.into(), bytes.columns().clone()]].concat());
        let grouped = self.copy(&split.swapped(batch + 1, batch + 2));
        View::dense(grouped.address.base, DType::F32, grouped.shape[..batch + 2].to_vec())
    }

    fn pack(&mut self, source: &View, packed: &View) {
        let batch = source.rank() - 2;
        let outer = collapse(&[source, packed], 0..batch);
        let grid = [lengths(&outer), vec![packed.shape[batch].clone()]].concat();
        let blocks = Blocks::new(&source.shape[batch], ITEM_ELEMENTS / PANEL, 1);
        self.step("pack", |step| {
            let f = step.f;
            let (position, [rows]) = step.split(&grid, [&blocks], 16 * PANEL);
            let [row_stride, column_stride] = [batch, batch + 1].map(|axis| step.size(&source.strides[axis]));
            let first = position[outer.len()] * PANEL;
            let columns = (step.size(source.columns()) - first).min(PANEL);
            let from = step.address_at(&source.address, &outer, 0, &position)
                + first * column_stride
                + rows.start * row_stride;
            let to = step.address_at(&packed.address, &outer, 1, &position)
                + position[outer.len()] * step.size(&packed.strides[batch])
                + rows.start * PANEL_BYTES;
            f.when(columns.lt(PANEL), || f.fill(to, 0, rows.length * PANEL_BYTES));
            let vector = f.machine().vector_bytes();
            if source.has_dense_rows() {
                let copy = |columns| {
                    f.for_each(rows.length, |row| {
                        let (from, to) = (from + row * row_stride, to + row * PANEL_BYTES);
                        for_each_vector(columns, PANEL, |at, lanes| {
                            to.store(at * vector, lanes.load(from, at * vector))
                        });
                    });
                };
                f.if_else(columns.eq(PANEL), || copy(f.index(PANEL)), || copy(columns));
            } else {
                let column = f.var(f.index(0));
                for count in [4, 1] {
                    f.while_loop(
                        || (column.get() + count).le(columns),
                        || {
                            let first = column.advance(count);
                            let starts: Vec<_> =
                                (0..count).map(|next| from + (first + next) * column_stride).collect();
                            let (offset, to) = (f.var(f.index(0)), to + first * 4);
                            f.for_range(0, rows.length * PANEL_BYTES, PANEL_BYTES, |at| {
                                let (offset, to) = (offset.advance(row_stride), to + at);
                                for (next, start) in starts.iter().enumerate() {
                                    to.store(4 * next, start.load(Type::I32, offset));
                                }
                            });
                        },
                    );
                }
            }
        });
    }
}

/// The tensor behind a view and how to pack it at compile time, if it is constant and its shape is fixed.
pub fn packing(view: &View, batch: usize, precision: Precision) -> Option<(Tensor, Packing)> {
    let (last, size) = (view.rank() - 1, view.dtype.size() as i64);
    let in_blocks = view.shape[last - 1].as_usize()?.is_multiple_of(BF16_BLOCK);
    let (tensor, encoding) = match &view.address.base {
        Base::Constant(tensor) if precision == Precision::Bf16 && view.dtype == DType::F32 && in_blocks => {
            (tensor, Encoding::Bf16)
        }
        Base::Constant(tensor) => (tensor, Encoding::Plain),
        Base::Decoded(decoded) => (&decoded.codes, decoded.encoding.clone()),
        _ => return None,
    };
    // A broadcast constant could fill any amount of the file.
    view.count().as_usize().filter(|&count| count <= tensor.len())?;
    let steps = |axes: std::ops::Range<usize>| -> Option<Vec<Steps>> {
        let fixed = |axis: Axis| Some((axis.length.as_usize()?, axis.strides[0].constant()? / size));
        collapse(&[view], axes).into_iter().map(fixed).collect()
    };
    let (offset, columns) =
        (view.address.offset.constant()? / size, steps(last..last + 1)?.pop().unwrap_or((1, 0)));
    Some((
        tensor.clone(),
        Packing { offset, batch: steps(0..batch)?, depth: steps(batch..last)?, columns, encoding },
    ))
}
