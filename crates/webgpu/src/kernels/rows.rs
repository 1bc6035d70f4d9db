//! Reductions, softmax and normalization. A team of threads shares each row, and combines in workgroup memory.

use tensmith_ir::{DType, Dim, Formula, Function, Reduction, Scalar};
use tensmith_lower::shared::{Tail, View};

use crate::formula::{Lanes, apply, literal, register};
use crate::planner::Planner;
use crate::shader::{MOST_THREADS, Shader};

/// With this many threads at work, larger teams gain nothing.
const BUSY_THREADS: u64 = 1 << 16;

struct Teams {
    rows: Dim,
    size: usize,
    threads: usize,
    /// Whether neighbouring threads take neighbouring rows, since those are closer in memory than a row's elements.
    are_across: bool,
    /// The element at `k` of the row.
    element: String,
}

impl Teams {
    /// For a view whose rows are its axes from `first` on.
    fn new(shader: &mut Shader<'_, '_>, view: &View, first: usize) -> Self {
        let (rows, length) = (Dim::product(&view.shape[..first]), Dim::product(&view.shape[first..]));
        let (count, elements) = (shader.planner.typical(&rows).max(1), shader.planner.typical(&length));
        let are_across = view.stride_over(first..view.rank()) != Some(view.dtype.size().into());
        let wanted = (BUSY_THREADS / count).max(if are_across { 1 } else { 8 }).min(elements.div_ceil(4));
        let size = wanted.next_power_of_two().min(MOST_THREADS as u64) as usize;
        shader.size("rows", &rows);
        shader.size("length", length);
        let source = shader.source("x", view);
        let origin = shader.offset(&source, 0..first, "row");
        shader.define("origin_of", format!("fn origin_of(row: i32) -> i32 {{ return {origin}; }}"));
        let at = format!("origin + {}", shader.offset(&source, first..view.rank(), "k"));
        let threads = if are_across { MOST_THREADS } else { size.max(64) };
        Self { rows, size, threads, are_across, element: shader.load(&source, Lanes::One, &at) }
    }

    /// A loop over this thread's share of the row, each element of which is `x` in turn.
    fn each(&self, body: &str) -> String {
        let Self { size, element, .. } = self;
        format!("for (var k = member; k < p.length; k += {size}) {{\nlet x = {element};\n{body}\n}}")
    }

    /// Lines that leave in `name` the combination of `term` over the row. `combine` is an expression in `a` and `b`.
    fn fold(
        &self,
        shader: &mut Shader<'_, '_>,
        name: &str,
        [ty, start, combine]: [&str; 3],
        term: &str,
    ) -> String {
        let Self { size, threads, .. } = self;
        let pitch = if self.are_across { threads / size } else { 1 };
        shader.define(
            name,
            format!(
                "var<workgroup> {name}_parts: array<{ty}, {threads}>;
                 fn {name}_of(a: {ty}, b: {ty}) -> {ty} {{ return {combine}; }}"
            ),
        );
        let own =
            format!("var {name} = {start};\n{}", self.each(&format!("{name} = {name}_of({name}, {term});")));
        if *size == 1 {
            return own;
        }
        format!(
            "{own}
             {name}_parts[thread] = {name};
             workgroupBarrier();
             for (var apart = {size} / 2; apart > 0; apart /= 2) {{
               if member < apart {{
                 {name}_parts[thread] = {name}_of({name}_parts[thread], {name}_parts[thread + apart * {pitch}]);
               }}
               workgroupBarrier();
             }}
             {name} = {name}_parts[thread - member * {pitch}];"
        )
    }

    fn sum(&self, shader: &mut Shader<'_, '_>, name: &str, term: &str) -> String {
        self.fold(shader, name, ["f32", "0.0", "a + b"], term)
    }

    /// Every thread does `together`. A team past the last row repeats that, and does not `write`.
    fn dispatch(self, shader: Shader<'_, '_>, together: &str, write: &str) {
        let Self { size, threads, .. } = self;
        let teams = threads / size;
        let (member, team) = if self.are_across {
            (format!("/ {teams}"), format!("% {teams}"))
        } else {
            (format!("% {size}"), format!("/ {size}"))
        };
        let body = format!(
            "let member = thread {member};
             let row = group * {teams} + thread {team};
             let origin = origin_of(min(row, p.rows - 1));
             {together}
             if row < p.rows {{\n{write}\n}}"
        );
        shader.dispatch(threads, self.rows.ceil_div(teams), &body);
    }
}

/// The order of axes that puts these last.
fn moved_last(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

/// The function that combines a reduction's elements, as an expression in `a` and `b`, and the value to start from.
pub fn monoid(reduction: Reduction, dtype: DType) -> (String, String) {
    let (function, start) = match reduction {
        Reduction::Sum | Reduction::Mean => (Function::Add, Scalar::from_i64(dtype, 0)),
        Reduction::Product => (Function::Mul, Scalar::from_i64(dtype, 1)),
        Reduction::Min => (Function::Min, Scalar::highest(dtype)),
        Reduction::Max => (Function::Max, Scalar::lowest(dtype)),
    };
    (apply(function, dtype, &["a", "b"]), literal(start))
}

impl Planner<'_> {
    pub fn reduce(&mut self, reduction: Reduction, view: &View, axes: &[usize], shape: &[Dim]) -> View {
        let (result, rank) = (self.buffer(view.dtype, shape), view.rank());
        let mut shader = self.shader("reduce");
        let teams = Teams::new(&mut shader, &view.transposed(&moved_last(rank, axes)), rank - axes.len());
        let (combine, start) = monoid(reduction, view.dtype);
        let together = teams.fold(&mut shader, "total", [register(view.dtype), &start, &combine], "x");
        let mean = "select(quotient(total, f32(p.length)), from_bits(0x7fc00000u), p.length == 0)";
        let value = if reduction == Reduction::Mean { mean } else { "total" };
        shader.store(&result, Lanes::One);
        teams.dispatch(shader, &together, &format!("if member == 0 {{ store(row, {value}); }}"));
        result
    }

    pub fn arg_reduce(
        &mut self,
        reduction: Reduction,
        view: &View,
        axis: usize,
        last: bool,
        shape: &[Dim],
    ) -> View {
        let (result, rank) = (self.buffer(DType::I64, shape), view.rank());
        let mut shader = self.shader("arg_reduce");
        let teams = Teams::new(&mut shader, &view.transposed(&moved_last(rank, &[axis])), rank - 1);
        // The best element has the highest pair of its value, as bits that keep the order, and its position.
        let flip = if reduction == Reduction::Min { "~" } else { "" };
        let key = match register(view.dtype) {
            "f32" => {
                let bits = "bitcast<u32>(x)";
                let ordered = format!("select({bits} | 0x80000000u, ~{bits}, {bits} > 0x80000000u)");
                format!("select({flip}{ordered}, 0xffffffffu, is_nan(x))")
            }
            "i32" => format!("{flip}(u32(x) ^ 0x80000000u)"),
            _ => format!("{flip}x"),
        };
        let tie = if last { "" } else { "~" };
        let better = "select(a, b, b.x > a.x || (b.x == a.x && b.y > a.y))";
        let pair = format!("vec2({key}, {tie}u32(k))");
        let together = teams.fold(&mut shader, "best", ["vec2u", "vec2u()", better], &pair);
        shader.store(&result, Lanes::One);
        teams.dispatch(shader, &together, &format!("if member == 0 {{ store(row, i32({tie}best.y)); }}"));
        result
    }

    /// `after` is a formula of each share.
    pub fn softmax(&mut self, view: &View, axis: usize, after: &Formula) -> View {
        let order = moved_last(view.rank(), &[axis]);
        let rows = view.transposed(&order);
        let result = self.buffer(DType::F32, &rows.shape);
        let mut shader = self.shader("softmax");
        let teams = Teams::new(&mut shader, &rows, view.rank() - 1);
        // A NaN spreads through the sum.
        let peak = teams.fold(&mut shader, "peak", ["f32", "-0x1.fffffep127f", "max(a, b)"], "x");
        let total = teams.sum(&mut shader, "total", "exponential(x - peak)");
        shader.finish(
            &result,
            Lanes::One,
            DType::F32,
            &Tail { formula: after.clone(), operands: Vec::new() },
        );
        let share = "select(exponential(x - peak) / total, from_bits(0x7fc00000u), total == 0.0)";
        let write = teams.each(&format!("finish(row * p.length + k, {share});"));
        teams.dispatch(shader, &format!("{peak}\n{total}"), &write);
        let mut back = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
        result.transposed(&back)
    }

    /// `layer_norm` if there is a bias, and else `rms_norm`.
    pub fn normalize(&mut self, inputs: &[View], epsilon: f32) -> View {
        let (view, bias) = (&inputs[0], inputs.get(2));
        let result = self.buffer(DType::F32, &view.shape);
        let mut shader = self.shader("normalize");
        let teams = Teams::new(&mut shader, view, view.rank() - 1);
        let mean = match bias {
            Some(_) => teams.sum(&mut shader, "total", "x") + "\nlet mean = total / f32(p.length);",
            None => "let mean = 0.0;".into(),
        };
        let squares = teams.sum(&mut shader, "squares", "(x - mean) * (x - mean)");
        let epsilon = shader.size("epsilon", epsilon.to_bits().cast_signed());
        let scale = shader.flat("scale", &inputs[1], Lanes::One, "k");
        let bias =
            bias.map_or(String::new(), |bias| format!(" + {}", shader.flat("bias", bias, Lanes::One, "k")));
        shader.store(&result, Lanes::One);
        let write = format!(
            "let deviation = square_root(squares / f32(p.length) + bitcast<f32>({epsilon}));\n{}",
            teams.each(&format!("store(row * p.length + k, (x - mean) / deviation * {scale}{bias});"))
        );
        teams.dispatch(shader, &format!("{mean}\n{squares}"), &write);
        result
    }
}
