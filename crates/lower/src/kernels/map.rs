//! Formulas over strided views.

use tensmith_ir::{DType, Dim, Formula, Scalar, Type as TensorType};
use tensmith_kernel::{Type, Val};

use super::chunk::{Chunk, Width};
use super::element;
use super::formula::{self, Leaf};
use super::transpose::Transposition;
use crate::planner::Planner;
use crate::step::{Blocks, ITEM_ELEMENTS, StepBuilder, lengths};
use crate::view::{Axis, View, collapse};

/// An innermost axis up to this long is written out, if the formula is small too.
const UNROLLED: usize = 4;
/// Two loops that cover fewer elements than this are not worth an item.
const SMALLEST_PLANE: usize = 64;
/// The columns of a block that is read down its rows and written along them. Its lines stay in cache.
const TRANSPOSED_COLUMNS: usize = 32;

/// The loops of a map. An item is one position along `outer`, and a block of the rows and columns.
struct Nest {
    outer: Vec<Axis>,
    rows: Axis,
    columns: Axis,
    most_columns: usize,
    /// For scalars, the axis that is written out inside the other loops. Vectors have none.
    inner: Option<Axis>,
}

impl Nest {
    /// The last of the views is the result.
    fn new(views: &[&View], formula: &Formula, has_vectors: bool) -> Self {
        let mut axes = collapse(views, 0..views[0].rank());
        let unit = Axis { length: Dim::ONE, strides: vec![Dim::ZERO; views.len()] };
        let is_dense = |axis: &Axis, view: usize| axis.strides[view] == views[view].dtype.size().into();
        let is_below = |length: &Dim, limit: usize| length.as_usize().is_some_and(|length| length < limit);
        let suits_vectors = |last: &Axis| {
            let is_readable = |view: usize| is_dense(last, view) || last.strides[view].is_zero();
            is_dense(last, views.len() - 1)
                && (0..views.len()).all(is_readable)
                && !is_below(&last.length, UNROLLED)
        };
        let inner = (!has_vectors || !axes.last().is_some_and(suits_vectors)).then(|| {
            let is_small = |last: &mut Axis| is_below(&(&last.length * formula::size(formula)), 8 * UNROLLED);
            axes.pop_if(|last| is_below(&last.length, UNROLLED + 1) && is_small(last)).unwrap_or(unit.clone())
        });
        let columns = axes.pop().unwrap_or(unit.clone());

        let is_strided = !is_dense(&columns, 0) && !columns.strides[0].is_zero();
        let transposed = axes.iter().position(|axis| is_strided && is_dense(axis, 0));
        let is_small =
            axes.last().is_some_and(|rows| is_below(&(&rows.length * &columns.length), SMALLEST_PLANE));
        let longest = (0..axes.len()).max_by_key(|&axis| axes[axis].length.as_usize().unwrap_or(usize::MAX));
        let rows = transposed.or(if is_small { longest } else { axes.len().checked_sub(1) });
        let rows = rows.map_or(unit, |axis| axes.remove(axis));
        let is_tall = transposed.is_some() && !is_below(&rows.length, TRANSPOSED_COLUMNS / 2);
        let most_columns = if is_tall { TRANSPOSED_COLUMNS } else { ITEM_ELEMENTS };
        Self { outer: axes, rows, columns, most_columns, inner }
    }
}

/// Emits the work on one row. The addresses are those of the operands, and then of the result.
struct Row<'a, 'e> {
    formula: &'a Formula,
    dtypes: &'a [DType],
    addresses: Vec<Val<'e>>,
    length: Val<'e>,
}

impl<'e> Row<'_, 'e> {
    fn vectors(&self, columns: &Axis, parameters: &[(usize, Val<'e>)]) {
        let (f, Self { formula, dtypes, addresses, length }) = (self.length.emitter(), self);
        let last = dtypes.len() - 1;
        let shared =
            |at: usize| columns.strides[at].is_zero().then(|| element::load_splat(addresses[at], dtypes[at]));
        let shared: Vec<_> = (0..last).map(shared).collect();
        Width::vectors(f.machine(), &columns.length).for_each(f, *length, |Chunk { offset, lanes }| {
            let value = formula::evaluate(formula, &dtypes[..last], |leaf| match leaf {
                Leaf::Operand(at) => {
                    shared[at].unwrap_or_else(|| lanes.load_of(dtypes[at], addresses[at], offset))
                }
                Leaf::Constant(line, scalar) => {
                    let passed = parameters.iter().find(|each| each.0 == line);
                    passed.map_or_else(|| element::constant(f, scalar).splat(), |each| each.1)
                }
            });
            lanes.store_of(dtypes[last], addresses[last], offset, value);
        });
    }

    fn scalars(&self, column_strides: &[Val<'e>], inner: usize, inner_strides: &[Val<'e>]) {
        let (f, Self { formula, dtypes, addresses, length }) = (self.length.emitter(), self);
        let (last, cursors) =
            (dtypes.len() - 1, addresses.iter().map(|&start| f.var(start)).collect::<Vec<_>>());
        f.for_each(*length, |_| {
            let mut places: Vec<_> =
                cursors.iter().zip(column_strides).map(|(at, &by)| at.advance(by)).collect();
            for _ in 0..inner {
                let value = formula::evaluate(formula, &dtypes[..last], |leaf| match leaf {
                    Leaf::Operand(at) => element::load(places[at], 0, dtypes[at]),
                    Leaf::Constant(_, scalar) => element::constant(f, scalar),
                });
                element::store(places[last], 0, dtypes[last], value);
                places.iter_mut().zip(inner_strides).for_each(|(place, &by)| *place = *place + by);
            }
        });
    }
}

fn strides<'e>(step: &StepBuilder<'e>, axis: &Axis) -> Vec<Val<'e>> {
    axis.strides.iter().map(|stride| step.stride(stride)).collect()
}

impl Planner {
    pub fn map(
        &mut self,
        formula: &Formula,
        operands: &[View],
        ty: &TensorType,
        place: Option<&View>,
    ) -> View {
        let result = self.result(place, ty.dtype, &ty.shape);
        let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
        // Turning an operand first costs less than computing the formula an element at a time.
        let turned = |operand: &View| {
            let dense = View { strides: operand.dense_strides(), ..operand.clone() };
            let is_worth_it = operand.shape == ty.shape
                && Transposition::of(operand, &dense).is_some()
                && formula::is_vectorizable(formula, &dtypes);
            if is_worth_it { self.copy(operand) } else { operand.clone() }
        };
        let operands: Vec<View> = operands.iter().map(turned).collect();
        self.map_into("map", formula, &operands, &result);
        result
    }

    pub fn map_into(&mut self, name: &'static str, formula: &Formula, operands: &[View], result: &View) {
        if result.count().is_zero() {
            return;
        }
        let spread: Vec<View> = operands.iter().map(|operand| operand.broadcast(&result.shape)).collect();
        // The result comes last, so that the operands keep their numbers.
        let views: Vec<&View> = spread.iter().chain([result]).collect();
        let dtypes: Vec<DType> = views.iter().map(|view| view.dtype).collect();
        let has_vectors = formula::is_vectorizable(formula, &dtypes[..operands.len()]);
        let Nest { outer, rows, columns, most_columns, inner } = Nest::new(&views, formula, has_vectors);
        let unrolled = inner.as_ref().and_then(|axis| axis.length.as_usize());
        let column_blocks = Blocks::new(&columns.length, most_columns, 16);
        let row_blocks = Blocks::within(&rows.length, ITEM_ELEMENTS, &column_blocks.longest(), 1);
        let cost = (8 + formula::size(formula)) * unrolled.map_or(1, |count| 4 * count);

        self.step_in_place(name, Some((result, &spread)), |step| {
            let (position, [row_block, column_block]) =
                step.split(&lengths(&outer), [&row_blocks, &column_blocks], cost);
            let (row_strides, column_strides) = (strides(step, &rows), strides(step, &columns));
            let inner_strides = inner.as_ref().map_or(Vec::new(), |axis| strides(step, axis));
            let start = |(number, view): (usize, &&View)| {
                let offset =
                    row_block.start * row_strides[number] + column_block.start * column_strides[number];
                step.f.var(step.address_at(&view.address, &outer, number, &position) + offset)
            };
            let starts: Vec<_> = views.iter().enumerate().map(start).collect();
            let passed = |(line, scalar): (usize, Scalar)| {
                (line, step.integer(scalar.bits() as i32).to(Type::I32).bitcast().splat())
            };
            let parameters = formula::parameters(formula).into_iter().filter(|_| inner.is_none());
            let parameters: Vec<_> = parameters.map(passed).collect();
            step.f.for_each(row_block.length, |_| {
                let addresses =
                    starts.iter().zip(&row_strides).map(|(start, &by)| start.advance(by)).collect();
                let row = Row { formula, dtypes: &dtypes, addresses, length: column_block.length };
                match unrolled {
                    Some(count) => row.scalars(&column_strides, count, &inner_strides),
                    None => row.vectors(&columns, &parameters),
                }
            });
        });
    }
}
