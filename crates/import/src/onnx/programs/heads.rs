//! What the attention operators share: heads, masks, rotary positions and caches.

use tensmith_ir::Function::{Sqrt, Tanh};
use tensmith_ir::{Builder, DType, Dim, Formula, Op, Reduction, Result, Scalar, Span, Value, ensure};

use crate::compose::{conform, floats, positions_along, reverse, scatter};
use crate::onnx::node::Node;
use crate::onnx::operands::positive;
use crate::term::{Term, of};

/// The shape of a tensor that must have `N` axes.
pub fn lengths<const N: usize>(builder: &Builder, value: Value) -> Result<[Dim; N]> {
    ensure!(builder.rank(value) == N, "{} must have {N} axes", builder.ty(value));
    Ok(std::array::from_fn(|axis| builder.length(value, axis)))
}

pub fn count(node: &Node, name: &str) -> Result<Dim> {
    Ok(positive(name, node.required_int(name)?)?.into())
}

/// A float attribute for which 0 means that there is none.
pub fn nonzero(node: &Node, name: &str) -> Result<Option<f64>> {
    Ok(node.float(name)?.map(f64::from).filter(|&number| number != 0.0))
}

/// From `[batch, length, heads * size]` to `[batch, heads, length, size]`.
pub fn split_heads(builder: &mut Builder, x: Value, heads: &Dim) -> Result<Value> {
    let [batch, length, width] = lengths(builder, x)?;
    let split = builder.reshape(x, vec![batch, length, heads.clone(), width.floor_div(heads)])?;
    exchange_heads(builder, split)
}

pub fn merge_heads(builder: &mut Builder, x: Value) -> Result<Value> {
    let exchanged = exchange_heads(builder, x)?;
    builder.merge_axes(exchanged, 2)
}

/// Exchanges the heads and the positions.
pub fn exchange_heads(builder: &mut Builder, x: Value) -> Result<Value> {
    builder.transpose(x, vec![0, 2, 1, 3])
}

/// Cuts the last axis into parts of these lengths.
pub fn cut<const N: usize>(builder: &mut Builder, x: Value, widths: [Dim; N]) -> Result<[Value; N]> {
    ensure!(builder.rank(x) > 0, "{} has no axis to cut", builder.ty(x));
    let (axis, mut start, mut parts) = (builder.rank(x) - 1, Dim::ZERO, [x; N]);
    for (part, width) in parts.iter_mut().zip(widths) {
        *part = builder.slice_axis(x, axis, Span::new(&start, &width))?;
        start = start + width;
    }
    builder.require_equal(
        &builder.length(x, axis),
        &start,
        "an axis has length {}, but its parts need {}",
    )?;
    Ok(parts)
}

/// The keys or values of earlier calls, if there are any, followed by the new ones.
pub fn after(builder: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    let Some(past) = past else { return Ok(new) };
    lengths::<4>(builder, past)?;
    builder.push(Op::Concat { axis: 2 }, &[past, new])
}

/// Replaces the positions `[batch, length]` of one axis of a cache, whose first axis is the batch.
pub fn write_positions(
    builder: &mut Builder,
    cache: Value,
    new: Value,
    positions: Value,
    axis: usize,
) -> Result<Value> {
    let (shape, [_, length]) = (builder.shape_of(cache), lengths(builder, positions)?);
    let (outer, inner) = (Dim::product(&shape[1..axis]), Dim::product(&shape[axis + 1..]));
    let (batch, capacity) = (&shape[0], &shape[axis]);
    let new = conform(
        builder,
        new,
        [&shape[..axis], std::slice::from_ref(&length), &shape[axis + 1..]].concat(),
        "the update",
    )?;
    // Looking the positions up is what ends the run if one is out of range.
    let all = builder.iota(capacity)?;
    let positions = builder.gather(all, positions, 0)?;
    let positions = builder.reshape(positions, vec![batch.clone(), Dim::ONE, length.clone()])?;
    let lines = builder.iota(&(batch * &outer))?;
    let lines = builder.reshape(lines, vec![batch.clone(), outer.clone(), Dim::ONE])?;
    let operands = [
        builder.reshape(cache, vec![batch * &outer * capacity, inner.clone()])?,
        (of(lines) * capacity + positions).build(builder)?,
        builder.reshape(new, vec![batch.clone(), outer, length, inner])?,
    ];
    let written = scatter(builder, operands, 0, None)?;
    builder.reshape(written, shape)
}

/// Rotates pairs of the first elements of each head by angles that depend on the position.
pub struct Rotary {
    /// `[batch or 1, length, pairs]`
    pub cos: Value,
    pub sin: Value,
    /// Whether a pair is two neighbours, and not one element of each half.
    pub interleaved: bool,
}

impl Rotary {
    /// Takes the rows `positions` of two tables.
    pub fn at(
        builder: &mut Builder,
        tables: [Value; 2],
        positions: Value,
        interleaved: bool,
    ) -> Result<Self> {
        let [cos, sin] = tables.map(|table| {
            lengths::<2>(builder, table)?;
            builder.gather(table, positions, 0)
        });
        Ok(Self { cos: cos?, sin: sin?, interleaved })
    }

    /// `x` is `[batch, heads, length, size]`. The work is done with the heads of a position side by side, which is
    /// how a projection leaves them.
    pub fn apply(&self, builder: &mut Builder, x: Value) -> Result<Value> {
        let ([batch, heads, length, size], [members, _, pairs]) =
            (lengths(builder, x)?, lengths(builder, self.cos)?);
        let (axis, pair) =
            if self.interleaved { (4, [pairs.clone(), 2.into()]) } else { (3, [2.into(), pairs.clone()]) };
        let [cos, sin] = [self.cos, self.sin].map(|table| {
            let table = conform(
                builder,
                table,
                vec![members.clone(), length.clone(), pairs.clone()],
                "a table of angles",
            )?;
            let table = floats(builder, table).and_then(|table| builder.insert_axis(table, 2))?;
            builder.insert_axis(table, axis)
        });
        let signs = positions_along(builder, &2.into(), axis, 5)?;
        let sin = (of(signs).equals(0.0).select(-of(sin.clone()?), sin?)).build(builder)?;

        let x = exchange_heads(builder, x)?;
        let [turned, kept] = cut(builder, x, [&pairs * 2, &size - &pairs * 2])?;
        let shape = [&[batch, length, heads][..], &pair].concat();
        let turned = floats(builder, turned).and_then(|turned| builder.reshape(turned, shape.clone()))?;
        let partners = reverse(builder, turned, axis)?;
        let turned = (of(turned) * cos? + of(partners) * sin).build(builder)?;
        let turned = builder.cast_like(turned, x)?;
        let mut all = builder.reshape(turned, [&shape[..3], &[&pairs * 2]].concat())?;
        if size != pairs * 2 {
            all = builder.push(Op::Concat { axis: 3 }, &[all, kept])?;
        }
        exchange_heads(builder, all)
    }
}

/// How far an attention operator's extra output has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Scaled,
    Capped,
    Biased,
    Weights,
}

/// Scaled dot-product attention. Each head of keys and values serves a group of consecutive heads of queries.
pub struct Attention {
    /// `[batch, heads, length, size]`, in the type that it computes in.
    queries: Value,
    keys: Value,
    values: Value,
    /// `[batch, heads, queries, keys]`
    matrix: [Dim; 4],
    scale: f64,
    pub softcap: Option<f64>,
    /// It is added to the scores, and has their shape or length 1 on each axis.
    bias: Option<Value>,
}

impl Attention {
    /// The default scale is one over the root of a head's size.
    pub fn new(builder: &mut Builder, operands: [Value; 3], scale: Option<f64>) -> Result<Self> {
        let [queries, keys, values] = operands.map(|operand| floats(builder, operand));
        let (mut queries, keys, values) = (queries?, keys?, values?);
        let [batch, heads, count, size] = lengths(builder, queries)?;
        let ([_, shared, length, _], [.., width]) = (lengths(builder, keys)?, lengths::<4>(builder, values)?);
        let keys = conform(
            builder,
            keys,
            vec![batch.clone(), shared.clone(), length.clone(), size.clone()],
            "the keys",
        )?;
        let values =
            conform(builder, values, vec![batch.clone(), shared, length.clone(), width], "the values")?;
        let values = builder.cast_like(values, queries)?;
        let scale = scale.or(size.constant().map(|size| 1.0 / (size as f64).sqrt()));
        if scale.is_none() {
            queries = (of(queries) / of(size).cast(builder.dtype(queries)).apply(Sqrt)).build(builder)?;
        }
        let matrix = [batch, heads, count, length];
        Ok(Self { queries, keys, values, matrix, scale: scale.unwrap_or(1.0), softcap: None, bias: None })
    }

    pub fn matrix(&self) -> &[Dim; 4] {
        &self.matrix
    }

    /// The numbers of the queries and of the keys, on their axes of the scores.
    pub fn positions(&self, builder: &mut Builder) -> Result<[Value; 2]> {
        Ok([
            positions_along(builder, &self.matrix[2], 2, 4)?,
            positions_along(builder, &self.matrix[3], 3, 4)?,
        ])
    }

    /// Adds to the scores what broadcasts to their shape.
    pub fn add(&mut self, builder: &mut Builder, addend: Value) -> Result<()> {
        ensure!(builder.rank(addend) <= 4, "cannot add {} to attention scores", builder.ty(addend));
        let addend =
            builder.cast_like(addend, self.queries).and_then(|addend| builder.with_rank(addend, 4))?;
        let shape = builder.shape(addend).iter().zip(&self.matrix);
        let shape = shape.map(|(own, whole)| if own.is_one() { own } else { whole }.clone()).collect();
        let addend = builder.broadcast(addend, shape)?;
        self.bias = Some(self.bias.map_or(of(addend), |bias| of(bias) + addend).build(builder)?);
        Ok(())
    }

    /// Adds `penalty` to the scores where `allowed` does not hold.
    pub fn mask(&mut self, builder: &mut Builder, allowed: Term, penalty: f64) -> Result<()> {
        let addend = allowed.select(builder.scalar_like(self.queries, 0.0)?, penalty).build(builder)?;
        self.add(builder, addend)
    }

    /// Adds a key that takes a share of the weight and has no value. Its score is a scalar, or one for each head.
    pub fn add_sink(&mut self, builder: &mut Builder, score: Value) -> Result<()> {
        for operand in [&mut self.keys, &mut self.values] {
            let (before, value) = (vec![Dim::ZERO; 4], Scalar::from_i64(builder.dtype(*operand), 0));
            *operand = builder
                .push(Op::Pad { before, after: [0, 0, 1, 0].map(Dim::from).into(), value }, &[*operand])?;
        }
        let bias = self.bias.map_or_else(|| builder.scalar_like(self.queries, 0.0), Ok)?;
        let score = builder.cast_like(score, bias).and_then(|score| builder.align(score, 1, 4))?;
        let parts = [
            builder.broadcast(bias, self.matrix.to_vec())?,
            builder.broadcast(score, [&self.matrix[..3], &[Dim::ONE]].concat())?,
        ];
        self.bias = Some(builder.push(Op::Concat { axis: 3 }, &parts)?);
        self.matrix[3] = &self.matrix[3] + 1;
        Ok(())
    }

    /// Gives an operand an axis for the heads of a group, unless each head is on its own.
    fn grouped(&self, builder: &mut Builder, operand: Value) -> Result<Value> {
        let (shared, [batch, heads, rows, columns]) =
            (builder.length(self.keys, 1), lengths(builder, operand)?);
        if shared == self.matrix[1] {
            return Ok(operand);
        }
        let heads = if heads == self.matrix[1] {
            [shared.clone(), heads.floor_div(shared)]
        } else {
            [heads, Dim::ONE]
        };
        builder.reshape(operand, [&[batch][..], &heads, &[rows, columns]].concat())
    }

    fn ungrouped(&self, builder: &mut Builder, result: Value) -> Result<Value> {
        let columns = builder.length(result, builder.rank(result) - 1);
        builder.reshape(result, [&self.matrix[..3], &[columns]].concat())
    }

    fn scores(&self, products: Value, stage: Stage) -> Term {
        match self.softcap.filter(|_| stage >= Stage::Capped) {
            Some(cap) => (of(products) * (self.scale / cap)).apply(Tanh) * cap,
            None => of(products) * self.scale,
        }
    }

    /// `[batch, heads, queries, size]`
    pub fn result(&self, builder: &mut Builder) -> Result<Value> {
        let dtype = builder.dtype(self.queries);
        let scores = match self.bias {
            Some(_) => Term::formula(dtype, |[products, bias]| self.scores(products, Stage::Capped) + bias)?,
            None => Term::formula(dtype, |[products]| self.scores(products, Stage::Capped))?,
        };
        let operands = [self.queries, self.keys, self.values].into_iter().chain(self.bias);
        let operands: Vec<Value> =
            operands.map(|operand| self.grouped(builder, operand)).collect::<Result<_>>()?;
        let result = builder
            .push(Op::Attention { scores, weights: Formula::identity(), rounded: false }, &operands)?;
        self.ungrouped(builder, result)
    }

    /// The matrix of scores or weights.
    pub fn stage(&self, builder: &mut Builder, stage: Stage) -> Result<Value> {
        let (queries, keys) = (self.grouped(builder, self.queries)?, self.grouped(builder, self.keys)?);
        let keys = builder.transpose_matrices(keys)?;
        let products = builder.push(Op::MatMul, &[queries, keys])?;
        let mut scores = self.scores(self.ungrouped(builder, products)?, stage);
        if let Some(bias) = self.bias.filter(|_| stage >= Stage::Biased) {
            scores = scores + bias;
        }
        let scores = scores.build(builder)?;
        if stage == Stage::Weights { builder.push(Op::Softmax { axis: 3 }, &[scores]) } else { Ok(scores) }
    }

    /// The result for these weights.
    pub fn weighted(&self, builder: &mut Builder, weights: Value) -> Result<Value> {
        let weights = conform(builder, weights, self.matrix.to_vec(), "the weights")?;
        let factors = [self.grouped(builder, weights)?, self.grouped(builder, self.values)?];
        let result = builder.push(Op::MatMul, &factors)?;
        self.ungrouped(builder, result)
    }

    /// Puts zeros into the rows of the queries that may attend to no key.
    pub fn without_blind_rows(&self, builder: &mut Builder, rows: Value) -> Result<Value> {
        let Some(bias) = self.bias else { return Ok(rows) };
        let best = builder.reduce(Reduction::Max, bias, vec![3])?;
        of(best).equals(f64::NEG_INFINITY).select(0.0, rows).build(builder)
    }
}

/// Integers that say something of each member of the batch, lined up with the first of `rank` axes.
pub fn per_member(builder: &mut Builder, numbers: Value, batch: &Dim, rank: usize) -> Result<Value> {
    ensure!(builder.dtype(numbers).is_integer(), "expected integers, but found {}", builder.ty(numbers));
    let numbers = builder.cast(numbers, DType::I64)?;
    let numbers = builder.reshape(numbers, vec![batch.clone()])?;
    builder.align(numbers, 0, rank)
}
