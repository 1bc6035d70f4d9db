//! The table of ops. Each is declared once: its name, operands, attributes and type rule.

use std::ops::RangeInclusive;

use crate::attribute::{Attr, Attribute, expected, keywords, record};
use crate::infer::{self, Site};
use crate::{Condition, DType, Dim, Error, Float, Formula, Function, Interval, Result, Scalar, Tensor, Type};

keywords! {
    /// Where the channel axis of an image is. The batch axis is always first.
    pub enum Layout {
        ChannelsFirst = "channels_first",
        ChannelsLast = "channels_last",
    }
}

impl Layout {
    pub fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank - 1 }
    }

    pub fn spatial_axes(self, rank: usize) -> std::ops::Range<usize> {
        if self == Self::ChannelsFirst { 2..rank } else { 1..rank - 1 }
    }
}

keywords! {
    /// How elements are combined. NaN spreads. No elements give 0, NaN, 1, the highest and the lowest value.
    pub enum Reduction {
        Sum = "sum",
        /// The sum divided by the count, which for integers wraps and then truncates, and is 0 for no elements.
        Mean = "mean",
        Product = "product",
        Min = "min",
        Max = "max",
    }
}

record! {
    /// How a window moves along one spatial axis.
    pub struct Window {
        pub size: usize,
        pub stride: usize = 1,
        pub dilation: usize = 1,
        /// Padding, which is never negative.
        pub before: Dim = Dim::ZERO,
        pub after: Dim = Dim::ZERO,
    }
}

impl Window {
    /// An undilated window, padded equally on both sides.
    pub fn new(size: usize, stride: usize, padding: usize) -> Self {
        Self { size, stride, dilation: 1, before: padding.into(), after: padding.into() }
    }

    /// The distance from its first element to just past its last.
    pub fn extent(&self) -> Dim {
        (Dim::from(self.size) - 1) * self.dilation + 1
    }

    /// The number of places where it fits into a padded axis.
    pub fn positions(&self, length: &Dim) -> Dim {
        (length + &self.before + &self.after - self.extent()).floor_div(self.stride) + 1
    }
}

record! {
    /// The positions `start`, `start + step`, … along one axis. The step may be negative, but not 0.
    pub struct Span {
        pub start: Dim = Dim::ZERO,
        pub length: Dim,
        pub step: i64 = 1,
    }
}

impl Span {
    pub fn new(start: impl Into<Dim>, length: impl Into<Dim>) -> Self {
        Self { start: start.into(), length: length.into(), step: 1 }
    }
}

record! {
    /// A condition, and what to say if it fails: `message`, with each `{}` replaced by the next of `values`.
    pub struct Check {
        pub condition: Condition,
        pub message: String,
        pub values: Vec<Dim> = Vec::new(),
    }
}

impl Check {
    pub fn new<'a>(condition: Condition, message: &str, values: impl IntoIterator<Item = &'a Dim>) -> Self {
        Self { condition, message: message.into(), values: values.into_iter().cloned().collect() }
    }

    /// The message, with each value written by `show`.
    pub fn describe(&self, show: impl Fn(&Dim) -> String) -> String {
        self.values.iter().fold(self.message.clone(), |text, value| text.replacen("{}", &show(value), 1))
    }
}

record! {
    /// An op that the application computes.
    pub struct HostCall {
        pub op: String,
        /// A JSON object.
        pub attributes: String = "{}".into(),
        /// How many it has.
        pub results: usize,
    }
}

record! {
    pub struct HostResult {
        pub dtype: DType,
        /// A negative length is the application's to choose.
        pub shape: Vec<i64>,
    }
}

const MANY: usize = usize::MAX;

macro_rules! ops {
    ($(
        $(#[$doc:meta])*
        $variant:ident $({ $($field:ident: $ty:ty $(= $default:expr)?),+ })? = $name:literal, operands $operands:expr, rule $rule:ident;
    )+) => {
        /// What a node does. A failed `Guard`, `Bind`, `Gather` or `Scatter` ends the run.
        ///
        /// Elementwise operands have the result's rank or none, and each of their dimensions is the result's or
        /// the constant 1. [`Builder`](crate::Builder) brings them to that form.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Op { $($(#[$doc])* $variant $({ $($field: $ty),+ })?,)+ }

        impl Op {
            pub const NAMES: &[&str] = &[$($name),+];

            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $name,)+ }
            }

            pub(crate) fn operand_counts(&self) -> RangeInclusive<usize> {
                match self { $(Self::$variant { .. } => $operands,)+ }
            }

            /// Applies the type rule, which may leave checks in `site`.
            pub(crate) fn apply_rule(&self, site: &mut Site<'_>) -> Result<Vec<Type>> {
                match self { $(Self::$variant $({ $($field),+ })? => infer::$rule(site $($(, $field)+)?),)+ }
            }

            pub(crate) fn attributes(&self) -> Vec<(String, Attr)> {
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        let fields: Vec<(&str, Attr, Option<Attr>)> =
                            vec![$($((stringify!($field), $field.encode(), None$(.or(Some($default.encode())))?)),+)?];
                        let given = fields.into_iter().filter(|(_, value, default)| default.as_ref() != Some(value));
                        given.map(|(name, value, _)| (name.into(), value)).collect()
                    })+
                }
            }

            pub(crate) fn from_attributes(name: &str, attributes: &Attr) -> Result<Self> {
                match name {
                    $($name => {
                        attributes.has_only(&[$($(stringify!($field)),+)?])?;
                        Ok(Self::$variant $({ $($field: attributes.field_or(stringify!($field), None$(.or(Some($default)))?)?),+ })?)
                    })+
                    _ => Err(Error::invalid(format!("there is no op `{name}`"))),
                }
            }

            /// Visits the dimension expressions among the attributes.
            pub fn for_each_dim(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
                match self { $(Self::$variant $({ $($field),+ })? => { $($($field.visit_dims(visit);)+)? })+ }
            }
        }
    };
}

ops! {
    // Sources

    Constant { value: Tensor } = "constant", operands 0..=0, rule constant;
    /// A small `i32`, `i64` or `bool` tensor whose elements are dimension expressions. Those of a `bool` must be
    /// 0 or 1, and one that does not fit into an `i32` ends the run.
    Dims { dtype: DType, shape: Vec<usize>, values: Vec<Dim> } = "dims", operands 0..=0, rule dims;
    /// The `i64` vector 0, 1, …, `length - 1`.
    Iota { length: Dim } = "iota", operands 0..=0, rule iota;

    // Elementwise

    Apply { function: Function } = "apply", operands 1..=3, rule apply;
    /// Converts as [`Scalar::cast`] does.
    Cast { to: DType } = "cast", operands 1..=1, rule cast;

    // Data movement

    /// The same bits as another type of number, which has the same size.
    Bitcast { to: DType } = "bitcast", operands 1..=1, rule bitcast;
    Reshape { shape: Vec<Dim> } = "reshape", operands 1..=1, rule reshape;
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Transpose { order: Vec<usize> } = "transpose", operands 1..=1, rule transpose;
    /// Repeats the axes whose length is 1, also where that is known only at run time. The rank stays.
    Broadcast { shape: Vec<Dim> } = "broadcast", operands 1..=1, rule broadcast;
    /// Takes one span of each axis.
    Slice { spans: Vec<Span> } = "slice", operands 1..=1, rule slice;
    Concat { axis: usize } = "concat", operands 1..=MANY, rule concat;
    /// Adds elements of `value` on both sides of each axis. The amounts are not negative.
    Pad { before: Vec<Dim>, after: Vec<Dim>, value: Scalar } = "pad", operands 1..=1, rule pad;
    /// `gather(data, indices)` replaces `axis` with the axes of the `i32` or `i64` indices. A negative index
    /// counts from the end. One out of range ends the run, but may go unnoticed if the result is empty.
    Gather { axis: usize } = "gather", operands 2..=2, rule gather;
    /// `scatter(data, indices, updates)` changes the elements that `gather(data, indices)` would take, whose shape
    /// the updates have. Each becomes `combine(element, update)`, in the order of the indices.
    Scatter { axis: usize, combine: Formula } = "scatter", operands 3..=3, rule scatter;
    /// The coordinates of the elements that are not zero, as `i64[rank, count]`. It defines `count`.
    NonZero = "nonzero", operands 1..=1, rule non_zero;

    // Reductions. The reduced axes stay, with length 1.

    /// `axes` ascend.
    Reduce { reduction: Reduction, axes: Vec<usize> } = "reduce", operands 1..=1, rule reduce;
    /// The `i64` position of the first or last `Min` or `Max`. NaN beats every number.
    ArgReduce { reduction: Reduction, axis: usize, last: bool } = "arg_reduce", operands 1..=1, rule arg_reduce;
    /// The `Sum` or `Max` of each window. Padding takes no part.
    Pool { reduction: Reduction, windows: Vec<Window>, layout: Layout } = "pool", operands 1..=1, rule pool;

    // Order

    /// Keeps the first element along `axis`, and makes each later one `combine(the result before it, element)`.
    Scan { axis: usize, combine: Formula } = "scan", operands 1..=1, rule scan;
    /// The `i64` positions along the last axis of its `count` lowest or highest elements, in that order. Equal
    /// elements keep their order, and NaN is above every number.
    Sort { descending: bool, count: Dim } = "sort", operands 1..=1, rule sort;
    /// `suppress(boxes[n, 4], groups[n], overlap, limit)` says, as `bool[n]`, which boxes are kept. A box is its
    /// two lower and its two upper `f32` bounds, and a run of equal `i64` groups is considered by itself, in order.
    /// A box is kept unless `limit` are already, or its intersection over union with one of them exceeds `overlap`.
    Suppress = "suppress", operands 4..=4, rule suppress;

    // Linear maps

    /// `matmul(a[…, m, k], b[…, k, n], bias[n]?)`. Either `b` is a matrix, or the ranks are equal and each pair
    /// of leading dimensions is equal or holds the constant 1. The operands have one element type, except that
    /// `u8` times `i8`, with an `i32` bias, gives `i32` sums, which wrap.
    MatMul = "matmul", operands 2..=3, rule matmul;
    /// `conv(image, weights[outputs, inputs / groups, window…], bias[outputs]?)`, with zeros as padding.
    /// The weights have that layout whatever the image's. The operands are floats, or integers as for `MatMul`:
    /// `u8`, `i8` and `i32`.
    Conv { windows: Vec<Window>, groups: usize, layout: Layout } = "conv", operands 2..=3, rule conv;
    /// The adjoint of `Conv`, with `weights[inputs, outputs / groups, window…]`. An axis grows to
    /// `(length - 1) * stride + extent`, and then loses its padding. Padding may be negative here, and adds
    /// positions that hold only the bias.
    ConvTranspose { windows: Vec<Window>, groups: usize, layout: Layout }
        = "conv_transpose", operands 2..=3, rule conv_transpose;
    /// `resample(data, indices[n, taps], weights[n, taps])`: position `i` of `axis` becomes the sum over `t` of
    /// `weights[i, t] * data[indices[i, t]]`. The `i64` indices are clamped to the axis.
    Resample { axis: usize } = "resample", operands 3..=3, rule resample;

    // Shapes at run time, and control

    /// Ends the run with an error unless its condition holds.
    Guard { check: Check } = "guard", operands 0..=0, rule guard;
    /// Defines a symbol as the value of an `i64` scalar. A value outside `range` ends the run.
    Bind { range: Interval } = "bind", operands 1..=1, rule bind;
    /// Runs its first region if the `bool` scalar is true, and else its second. It defines a symbol for each
    /// dimension of its results on which they do not agree.
    If = "if", operands 1..=1, rule control;
    /// `while(condition, values…)` runs its region as long as the `bool` scalar is true. The region takes the
    /// values and yields the next condition and values. A dimension that changes is one symbol in the region's
    /// parameters and another in the results, and the node defines both.
    While = "while", operands 1..=MANY, rule control;

    // Calls to the application. Each of these takes the `bool` scalar of the one before, whose value means nothing.

    /// Hands over the operands.
    Send { call: HostCall } = "send", operands 0..=MANY, rule send;
    /// Waits for the results, and checks them. It is in the region of its `Send`, and before any other.
    Wait { results: Vec<HostResult> } = "wait", operands 1..=1, rule wait;
    /// One of those. It defines a symbol for each length that the application chooses.
    Receive { position: usize, result: HostResult } = "receive", operands 1..=1, rule receive;

    // Composites: `composite.rs` defines each in terms of the ops above.

    /// A formula of its elementwise operands.
    Map { formula: Formula } = "map", operands 1..=MANY, rule map;
    /// `producer` of the first `arity` operands, and then `epilogue` of its result and the other operands.
    /// The epilogue may change the element type, but not the shape.
    Fused { producer: Box<Op>, arity: usize, epilogue: Formula } = "fused", operands 1..=MANY, rule fused;
    /// Casts an `f32` to `f16`, where the model does not ask for that rounding. So a reader may get the `f32`.
    Narrow = "narrow", operands 1..=1, rule narrow;
    /// `x * Φ(x)`, or its approximation through tanh.
    Gelu { approximate: bool } = "gelu", operands 1..=1, rule gelu;
    /// `x * clamp(x / 6 + 0.5, 0, 1)`
    HardSwish = "hard_swish", operands 1..=1, rule activation;
    /// `quantize(x, scale, zero_point)` is `round(x / scale) + zero_point`, saturated to the zero point's type,
    /// which has 8 or 16 bits. It is elementwise in all its operands, and computes in `f32`.
    Quantize = "quantize", operands 3..=3, rule quantize;
    /// `dequantize(q, scale, zero_point)` is `(q - zero_point) * scale`, for integers of at most 32 bits. It is
    /// elementwise in all its operands, and computes in `f32`.
    Dequantize = "dequantize", operands 3..=3, rule dequantize;
    /// `decode(codes, scales)` stands for weights that stay compressed: constant `i8` or `f16` codes, each times
    /// the constant `f32` scale of its block. The ranks are equal, and each dimension of the scales divides that
    /// of the codes. With `four_bits` the codes lie in `-8..=7`. With `at_load` they are widened once, when the
    /// model is loaded. A third operand, like the scales, has zero points that are first taken from the codes.
    Decode { four_bits: bool, at_load: bool } = "decode", operands 2..=3, rule decode;
    /// Rounds each run of [`Op::ROUNDED_BLOCK`] elements along the last axis to multiples of 1/127 of its largest
    /// magnitude. A product of the result with four-bit weights can then be computed in integers.
    RoundBlocks = "round_blocks", operands 1..=1, rule round_blocks;
    Softmax { axis: usize } = "softmax", operands 1..=1, rule softmax;
    /// `layer_norm(x, scale[n], bias[n])` over the last axis, whose length is `n`.
    LayerNorm { epsilon: Float } = "layer_norm", operands 3..=3, rule layer_norm;
    /// `rms_norm(x, scale[n])` is `x / sqrt(mean(x²) + epsilon) * scale` over the last axis, whose length is `n`.
    RmsNorm { epsilon: Float } = "rms_norm", operands 2..=2, rule layer_norm;
    /// `attention(q[…, m, d], k[…, n, d], v[…, n, e], extra…)` is `weights(softmax(scores(q·kᵀ, extra…)))·v`.
    /// The leading dimensions of `k` and `v` are those of `q` or the constant 1. `scores` scales and masks; its
    /// extra operands are elementwise ones of `[…, m, n]`. `weights` has one operand. If it is `rounded`, a kernel
    /// may round the factors of both products to 16-bit integers.
    Attention { scores: Formula, weights: Formula, rounded: bool = false }
        = "attention", operands 3..=MANY, rule attention;
    /// `resample_pixels(pixels[…, channels], starts[n], weights[n, taps])` is a `Resample` of `u8` in fixed point,
    /// along any axis but the last. Position `i` is made of the `taps` neighbours from `starts[i]` on, an `i64` that
    /// is clamped so that all lie inside. The `i32` weights have [`Op::WEIGHT_BITS`] after the point. A sum wraps,
    /// is rounded half up, and saturates.
    ResamplePixels { axis: usize } = "resample_pixels", operands 3..=3, rule resample_pixels;
}

impl Op {
    /// The elements that `RoundBlocks` gives one scale, and the least that it takes their largest magnitude to be.
    pub const ROUNDED_BLOCK: usize = 32;
    pub const LEAST_PEAK: f64 = 1e-30;
    /// With bytes, and a filter that overshoots, that fills an `i32`.
    pub const WEIGHT_BITS: usize = 22;

    /// The dimension expressions among the attributes.
    pub fn dims(&self) -> Vec<Dim> {
        let mut dims = Vec::new();
        self.clone().for_each_dim(&mut |dim| dims.push(dim.clone()));
        dims
    }

    /// Whether it must run, once and in its place among such ops, even if nothing reads its result.
    pub fn has_effects(&self) -> bool {
        matches!(self, Self::Guard { .. } | Self::Send { .. } | Self::Wait { .. })
    }

    /// Takes the padding out of a convolution. Gives what came before and after each of its image's axes.
    pub fn take_padding(&mut self, rank: usize) -> (Vec<Dim>, Vec<Dim>) {
        let (mut before, mut after) = (vec![Dim::ZERO; rank], vec![Dim::ZERO; rank]);
        if let Self::Conv { windows, layout, .. } = self {
            for (axis, window) in layout.spatial_axes(rank).zip(windows) {
                before[axis] = std::mem::replace(&mut window.before, Dim::ZERO);
                after[axis] = std::mem::replace(&mut window.after, Dim::ZERO);
            }
        }
        (before, after)
    }

    /// The op without its epilogue, if it has one.
    pub fn unfused(&self) -> &Self {
        if let Self::Fused { producer, .. } = self { producer } else { self }
    }

    /// Whether each element of the result depends only on the operands' elements at the same position.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Apply { .. }
                | Cast { .. }
                | Map { .. }
                | Narrow
                | Gelu { .. }
                | HardSwish
                | Quantize
                | Dequantize
        )
    }
}

impl From<Function> for Op {
    fn from(function: Function) -> Self {
        Self::Apply { function }
    }
}

impl Attribute for Op {
    fn encode(&self) -> Attr {
        Attr::Call(self.name().into(), vec![Attr::Record(self.attributes())])
    }
    fn decode(attr: &Attr) -> Result<Self> {
        match attr {
            Attr::Call(name, attributes) if attributes.len() == 1 => {
                Self::from_attributes(name, &attributes[0])
            }
            Attr::Word(name) => Self::from_attributes(name, &Attr::Record(Vec::new())),
            _ => Err(expected("an op with its attributes")),
        }
    }
    fn visit_dims(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        self.for_each_dim(visit);
    }
}
