//! What a tuned kernel does with a vector that it has computed: it applies the fused formula, and stores it.
//!
//! The result is seen as a matrix whose columns are its last axis. So are the formula's other operands. An offset
//! within a row is always given as it would be for `f32`, whatever the elements' size.

use std::rc::Rc;

use tensmith_ir::{DType, Dim, Expr, Formula, Function, Tensor};
use tensmith_kernel::{Operand, Val};

use super::chunk::{Lanes, scaled};
use super::element;
use super::formula::{Leaf, evaluate_after_sum, parameters};
use crate::planner::Planner;
use crate::step::{Outline, StepBuilder};
use crate::view::{Address, View};

/// A formula whose first operand is a kernel's result, and its other operands.
pub struct Tail {
    pub formula: Formula,
    pub operands: Vec<View>,
}

impl Default for Tail {
    fn default() -> Self {
        Self { formula: Formula::identity(), operands: Vec::new() }
    }
}

/// What is asked of a kernel's result.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub bias: Option<&'a View>,
    pub tail: &'a Tail,
    pub shape: &'a [Dim],
    /// See [`Planner::result`].
    pub place: Option<&'a View>,
}

/// A position in a matrix.
#[derive(Clone, Copy)]
pub struct Cursor<'e> {
    pub address: Val<'e>,
    pub row_stride: Val<'e>,
    dtype: DType,
    /// If not, one element stands for its whole row.
    has_columns: bool,
}

impl<'e> Cursor<'e> {
    /// In a matrix of `f32`.
    pub fn new(address: Val<'e>, row_stride: Val<'e>) -> Self {
        Self { address, row_stride, dtype: DType::F32, has_columns: true }
    }

    /// At `address` in a view, whose rows are this far apart.
    pub fn in_view(step: &StepBuilder<'e>, address: Val<'e>, view: &View, row_stride: &Dim) -> Self {
        let has_columns = !view.strides[view.rank() - 1].is_zero();
        Self { address, row_stride: step.stride(row_stride), dtype: view.dtype, has_columns }
    }

    /// Moved by whole rows, and by an offset within the row.
    pub fn moved(self, rows: impl Operand<'e>, offset: impl Operand<'e>) -> Self {
        let (row, offset) = (self.address + self.row_stride * rows, self.address.like(offset));
        Self { address: if self.has_columns { row + scaled(offset, self.dtype) } else { row }, ..self }
    }

    /// Whether each row has elements of its own.
    fn has_rows(self) -> bool {
        self.has_columns && self.row_stride.constant() != Some(0)
    }

    fn load(self, offset: Val<'e>, lanes: Lanes<'e>) -> Val<'e> {
        if self.has_columns {
            lanes.load_of(self.dtype, self.address, offset)
        } else {
            element::load_splat(self.address, self.dtype)
        }
    }

    fn taken<'g>(self, outline: &Outline<'e, 'g>) -> Cursor<'g> {
        let (address, row_stride) = (outline.take(self.address), outline.take(self.row_stride));
        Cursor { address, row_stride, dtype: self.dtype, has_columns: self.has_columns }
    }
}

/// A formula over vectors, at a position in its other operands.
#[derive(Clone)]
pub struct Applier<'e> {
    formula: Rc<Formula>,
    /// The type of its first operand.
    dtype: DType,
    operands: Vec<Cursor<'e>>,
    /// The address of the formula's parameters, if it has any.
    parameters: Option<Val<'e>>,
}

impl<'e> Applier<'e> {
    pub fn identity() -> Self {
        Self {
            formula: Rc::new(Formula::identity()),
            dtype: DType::F32,
            operands: Vec::new(),
            parameters: None,
        }
    }

    pub fn new(step: &StepBuilder<'e>, formula: &Formula, dtype: DType, operands: Vec<Cursor<'e>>) -> Self {
        let values: Vec<f32> =
            parameters(formula).iter().map(|(_, value)| f32::from_bits(value.bits() as u32)).collect();
        let parameters =
            (!values.is_empty()).then(|| step.address(&View::constant(Tensor::vector(values)).address));
        Self { formula: Rc::new(formula.clone()), dtype, operands, parameters }
    }

    pub fn is_identity(&self) -> bool {
        self.formula.is_identity()
    }

    pub fn moved(&self, rows: impl Operand<'e>, offset: impl Operand<'e>) -> Self {
        Self {
            operands: self.operands.iter().map(|operand| operand.moved(rows, offset)).collect(),
            ..self.clone()
        }
    }

    fn taken<'g>(&self, outline: &Outline<'e, 'g>) -> Applier<'g> {
        let operands = self.operands.iter().map(|operand| operand.taken(outline)).collect();
        let parameters = self.parameters.map(|address| outline.take(address));
        Applier { formula: self.formula.clone(), dtype: self.dtype, operands, parameters }
    }

    /// Applies the formula to a value, and to the lanes at `offset` in the other operands.
    pub fn apply(&self, value: Val<'e>, offset: Val<'e>, lanes: Lanes<'e>) -> Val<'e> {
        let dtypes: Vec<DType> =
            [self.dtype].into_iter().chain(self.operands.iter().map(|operand| operand.dtype)).collect();
        let passed = parameters(&self.formula);
        evaluate_after_sum(&self.formula, &dtypes, |leaf| match leaf {
            Leaf::Operand(0) => value,
            Leaf::Operand(number) => self.operands[number - 1].load(offset, lanes),
            Leaf::Constant(line, scalar) => {
                match passed.iter().position(|each| each.0 == line).zip(self.parameters) {
                    Some((number, address)) => address.load_splat(4 * number),
                    None => element::constant(value.emitter(), scalar).splat(),
                }
            }
        })
    }
}

/// The result of a step that is being planned, with its bias and its tail.
pub struct Epilogue {
    pub result: View,
    /// Of the kernel's own values, and of the bias.
    dtype: DType,
    bias: Option<Address>,
    formula: Formula,
    /// With the result's shape.
    operands: Vec<View>,
}

impl Planner {
    /// An operand of an [`Applier`], spread over `shape`. It is dense or constant along its rows.
    pub fn vector_operand(&mut self, operand: &View, shape: &[Dim]) -> View {
        let is_spread = operand.rank() == 0 || operand.strides[operand.rank() - 1].is_zero();
        if is_spread { operand.broadcast(shape) } else { self.with_dense_rows(operand).broadcast(shape) }
    }

    /// For a kernel that computes values of `dtype`.
    pub fn epilogue(&mut self, dtype: DType, Wanted { bias, tail, shape, place }: Wanted<'_>) -> Epilogue {
        let bias = bias.map(|bias| self.dense(bias).address);
        let operand = |operand: &View| {
            let operand = self.vector_operand(operand, shape);
            if operand.stride_over(0..shape.len() - 1).is_some() { operand } else { self.copy(&operand) }
        };
        let operands: Vec<View> = tail.operands.iter().map(operand).collect();
        let dtypes: Vec<DType> =
            [dtype].into_iter().chain(operands.iter().map(|operand| operand.dtype)).collect();
        let result_dtype = tail.formula.result(&dtypes).expect("the graph is well typed");
        let result = self.result(place, result_dtype, shape);
        Epilogue { result, dtype, bias, formula: tail.formula.clone(), operands }
    }
}

impl Epilogue {
    /// For [`Planner::step_in_place`], if the kernel computes each element just once.
    pub fn in_place(&self) -> Option<(&View, &[View])> {
        Some((&self.result, &self.operands))
    }

    /// At the result's first element.
    pub fn sink<'e>(&self, step: &StepBuilder<'e>) -> Sink<'e> {
        let result = &self.result;
        let row_stride = &result.strides[result.rank() - 2];
        self.sink_into(step, Cursor::in_view(step, step.address(&result.address), result, row_stride))
    }

    /// The same, but what it stores goes elsewhere.
    pub fn sink_into<'e>(&self, step: &StepBuilder<'e>, result: Cursor<'e>) -> Sink<'e> {
        let cursor = |view: &View| {
            let row_stride = view.stride_over(0..view.rank() - 1).expect("its rows are evenly spaced");
            Cursor::in_view(step, step.address(&view.address), view, &row_stride)
        };
        let tail = Applier::new(step, &self.formula, self.dtype, self.operands.iter().map(cursor).collect());
        Sink { result, bias: self.bias.as_ref().map(|bias| step.address(bias)), tail }
    }
}

/// A position in a kernel's result, and the same position in its bias and its tail's operands.
#[derive(Clone)]
pub struct Sink<'e> {
    result: Cursor<'e>,
    bias: Option<Val<'e>>,
    tail: Applier<'e>,
}

impl<'e> Sink<'e> {
    /// One that only stores.
    pub fn plain(result: Cursor<'e>) -> Self {
        Self::of_sums(result, DType::F32)
    }

    /// The same for sums of `f32` or `i32`.
    pub fn of_sums(result: Cursor<'e>, dtype: DType) -> Self {
        Self {
            result: Cursor { dtype, ..result },
            bias: None,
            tail: Applier { dtype, ..Applier::identity() },
        }
    }

    /// One that stores `i32` sums as floats, times a factor for each row and one for each column.
    pub fn scaling(result: Cursor<'e>, rows: Val<'e>, columns: Val<'e>) -> Self {
        let product = |a, b| Expr::Apply(Function::Mul, [a, b].into_iter().collect());
        let lines = vec![
            Expr::Operand(0),
            Expr::Cast(0, DType::F32),
            Expr::Operand(1),
            product(1, 2),
            Expr::Operand(2),
            product(3, 4),
        ];
        let operands = vec![
            Cursor { has_columns: false, ..Cursor::new(rows, rows.like(4)) },
            Cursor::new(columns, columns.like(0)),
        ];
        let tail =
            Applier { formula: Rc::new(Formula { lines }), dtype: DType::I32, operands, parameters: None };
        Self { result, bias: None, tail }
    }

    /// Moved by whole rows, and by an offset within the row.
    pub fn moved(&self, rows: impl Operand<'e>, offset: impl Operand<'e>) -> Self {
        let bias = self.bias.map(|bias| bias + offset);
        Self { result: self.result.moved(rows, offset), bias, tail: self.tail.moved(rows, offset) }
    }

    /// The same, inside an outlined function.
    pub fn taken<'g>(&self, outline: &Outline<'e, 'g>) -> Sink<'g> {
        let (result, bias) = (self.result.taken(outline), self.bias.map(|bias| outline.take(bias)));
        Sink { result, bias, tail: self.tail.taken(outline) }
    }

    /// Whether its formula reads another matrix, such as a residual.
    pub fn reads_rows(&self) -> bool {
        self.tail.operands.iter().any(|operand| operand.has_rows())
    }

    /// Prefetches the next columns of this row in those matrices.
    pub fn prefetch_operands(&self, columns: usize) {
        for operand in self.tail.operands.iter().filter(|operand| operand.has_rows()) {
            (0..columns * operand.dtype.size()).step_by(64).for_each(|at| (operand.address + at).prefetch());
        }
    }

    /// A vector of sums that are all zero.
    pub fn zeros(&self) -> Val<'e> {
        element::constant(self.result.address.emitter(), tensmith_ir::Scalar::from_i64(self.tail.dtype, 0))
            .splat()
    }

    /// What the sum at `offset` starts from.
    pub fn bias(&self, offset: impl Operand<'e>, lanes: Lanes<'e>) -> Val<'e> {
        self.bias.map_or(self.zeros(), |bias| lanes.load_of(self.tail.dtype, bias, bias.like(offset)))
    }

    /// Finishes the vector that belongs at `offset`.
    pub fn store(&self, offset: impl Operand<'e>, lanes: Lanes<'e>, value: Val<'e>) {
        let Cursor { address, dtype, .. } = self.result;
        let offset = address.like(offset);
        lanes.store_of(dtype, address, offset, self.tail.apply(value, offset, lanes));
    }
}
