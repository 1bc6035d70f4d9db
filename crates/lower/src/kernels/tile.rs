//! The innermost loop of every matrix product: a tile, which is the part of the result whose sums fill the
//! registers.

use tensmith_ir::DType;
use tensmith_kernel::{Type, Val, Var};
use tensmith_target::Machine;

use super::chunk::for_each_vector;
use super::epilogue::Sink;
use super::gemm::{Product, Rows};

use crate::packing::{PANEL, PANEL_BYTES};

/// The vectors whose formulas are computed side by side.
const INTERLEAVED: usize = 4;

/// What the 32-bit words of a product's two sides hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Float,
    Bf16,
    /// Four unsigned bytes on the left, and four signed ones on the right.
    Bytes,
    /// Two 16-bit integers: the same product, for a machine that has no exact dot product of bytes.
    Halves,
}

impl Arithmetic {
    pub fn per_word(self) -> usize {
        match self {
            Self::Float => 1,
            Self::Bf16 | Self::Halves => 2,
            Self::Bytes => 4,
        }
    }

    /// The type of the sums.
    pub fn dtype(self) -> DType {
        if matches!(self, Self::Float | Self::Bf16) { DType::F32 } else { DType::I32 }
    }

    pub fn multiply_add<'e>(self, left: Val<'e>, right: Val<'e>, sum: Val<'e>) -> Val<'e> {
        match self {
            Self::Float => left.mul_add(right, sum),
            Self::Bf16 => left.dot_bf16(right, sum),
            Self::Bytes => left.bitcast().dot_bytes(right.bitcast(), sum),
            Self::Halves => left.bitcast().dot_halves(right.bitcast()) + sum,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
}

impl Shape {
    /// The largest that does not spill. It spans whole panels, which for narrow vectors leaves few rows: their
    /// addresses then fit into the general registers that a WebAssembly engine has left.
    pub fn of(machine: &Machine) -> Self {
        let vectors = (PANEL / machine.lanes).max(2);
        // Beside the sums: a row of the panel, an element of the matrix, and a product where that is not fused.
        let spare = vectors + 2;
        // Where products take lanes, each row keeps a vector of its elements too.
        let rows = ((machine.registers - spare) / (vectors + usize::from(machine.lane_operands))).min(8);
        Self { rows, columns: vectors * machine.lanes }
    }

    /// The rows that a tile needs to keep two units busy whose additions take four cycles.
    pub fn fewest_rows(machine: &Machine) -> usize {
        8 * machine.lanes / Self::of(machine).columns
    }
}

pub struct Tile<'a, 'e> {
    pub product: &'a Product<'e>,
    /// The address of each of its rows in the left-hand matrix.
    pub starts: Vec<Val<'e>>,
    /// How many columns it stores.
    pub columns: Val<'e>,
    /// See [`Product::flip_errors`].
    pub errors: &'a [Val<'e>],
    /// An address to prefetch, and the bytes that it moves on by in each turn of the loop.
    pub ahead: Option<(Var<'e>, Val<'e>)>,
}

impl<'e> Tile<'_, 'e> {
    /// `sink` is at the tile's first row.
    pub fn emit(&self, sink: &Sink<'e>) {
        let (f, product) = (self.columns.emitter(), self.product);
        let vector_bytes = f.machine().vector_bytes();
        let width =
            self.columns.constant().map_or(Shape::of(f.machine()).columns, |columns| columns as usize);
        let vectors = width.div_ceil(f.machine().lanes);
        let biases: Vec<_> = (0..vectors).map(|_| f.var(sink.zeros())).collect();
        for_each_vector(self.columns, width, |vector, lanes| {
            biases[vector].set(sink.bias(vector * vector_bytes, lanes));
        });
        biases.iter().zip(self.errors).for_each(|(bias, &error)| bias.set(bias.get() - error));
        let sums: Vec<Vec<_>> =
            self.starts.iter().map(|_| biases.iter().map(|bias| f.var(bias.get())).collect()).collect();

        if product.form.prefetches_operands {
            (0..self.starts.len()).fold(sink.clone(), |sink, _| {
                sink.prefetch_operands(width);
                sink.moved(1, 0)
            });
        }
        let (panel, panels) = (f.var(product.panel), 0..width.div_ceil(PANEL));
        self.along_depth(|offset, steps| {
            if let Some((ahead, pace)) = self.ahead.filter(|_| steps == product.form.unroll) {
                let address = ahead.advance(pace);
                for address in panels.clone().map(|number| address + product.panel_stride * number) {
                    (0..product.form.prefetched_lines)
                        .for_each(|line| (address + line * PANEL_BYTES).prefetch());
                }
            }
            let rows: Vec<_> =
                self.starts.iter().map(|&start| product.elements(start + offset, steps)).collect();
            let panels: Vec<Val<'e>> =
                panels.clone().map(|number| panel.get() + product.panel_stride * number).collect();
            (0..steps).for_each(|step| self.step(step, &rows, &panels, &sums));
            panel.advance(steps * PANEL_BYTES);
        });
        self.store(sink, &sums, width);
    }

    /// Where registers allow, several vectors go through the sink's formula side by side, and share its loads.
    fn store(&self, sink: &Sink<'e>, sums: &[Vec<Var<'e>>], width: usize) {
        let f = self.columns.emitter();
        let (vector_bytes, vectors) = (f.machine().vector_bytes(), width.div_ceil(f.machine().lanes));
        let is_interleaved = f.machine().registers >= 32 && self.columns.constant().is_some();
        let mut sink = sink.clone();
        for rows in sums.chunks(if is_interleaved { INTERLEAVED.div_ceil(vectors) } else { 1 }) {
            let mut stores = Vec::new();
            for sums in rows {
                for_each_vector(self.columns, width, |vector, lanes| {
                    let (sink, sum) = (sink.clone(), sums[vector].get());
                    let store = move || sink.store(vector * vector_bytes, lanes, sum);
                    if is_interleaved { stores.push(store) } else { store() }
                });
                sink = sink.moved(1, 0);
            }
            f.interleave(stores, |store| store());
        }
    }

    /// Adds the outer product of one column of the rows and one row of the panels.
    fn step(
        &self,
        step: usize,
        rows: &[impl Fn(usize) -> Val<'e>],
        panels: &[Val<'e>],
        sums: &[Vec<Var<'e>>],
    ) {
        let vector_bytes = self.columns.emitter().machine().vector_bytes();
        let element = |row: usize| rows[row](step);
        let weight = |vector: usize| {
            let bytes = vector * vector_bytes;
            panels[bytes / PANEL_BYTES].load(Type::VecF32, step * PANEL_BYTES + bytes % PANEL_BYTES)
        };
        let add = |sum: Var<'e>, element: Val<'e>, weight: Val<'e>| {
            sum.set(self.product.multiply_add(element, weight, sum.get()));
        };
        // Whichever side has fewer vectors stays in registers, while the other passes through one.
        let vectors = 0..sums[0].len();
        if vectors.len() <= rows.len() {
            let weights: Vec<_> = vectors.map(weight).collect();
            for (sums, element) in sums.iter().zip((0..rows.len()).map(element)) {
                sums.iter().zip(&weights).for_each(|(&sum, &weight)| add(sum, element, weight));
            }
        } else {
            let elements: Vec<_> = (0..rows.len()).map(element).collect();
            for (vector, weight) in vectors.map(weight).enumerate() {
                sums.iter().zip(&elements).for_each(|(sums, &element)| add(sums[vector], element, weight));
            }
        }
    }

    /// The loop along the depth. `body` gets the offset from the rows' addresses, and how many steps to take.
    fn along_depth(&self, body: impl Fn(Val<'e>, usize)) {
        let (f, Product { form, a, run_bytes, .. }) = (self.columns.emitter(), self.product);
        let along_run = |start: Val<'e>| {
            let (offset, end) = (f.var(start), start + *run_bytes);
            let until = |end, steps| {
                f.repeat(|| {
                    body(offset.get(), steps);
                    offset.advance(4 * steps);
                    offset.get().ne(end)
                })
            };
            if !form.has_rest {
                return until(end, form.unroll);
            }
            for (end, steps) in [(end - (*run_bytes & (4 * form.unroll - 1)), form.unroll), (end, 1)] {
                f.when(offset.get().ne(end), || until(end, steps));
            }
        };
        f.when(if form.may_be_empty { run_bytes.ne(0) } else { f.boolean(true) }, || match *a {
            Rows::Strided(_) => along_run(f.index(0)),
            Rows::Indirect { runs, runs_end, .. } => {
                let run = f.var(runs);
                f.repeat(|| {
                    along_run(run.advance(f.machine().index_bytes).load(Type::Index, 0));
                    run.get().ne(runs_end)
                });
            }
        });
    }
}
