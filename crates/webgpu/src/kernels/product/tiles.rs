//! The loops of a product. A thread keeps a few rows by four columns in registers.
//!
//! A large product stages both operands in workgroup memory, so that each element is fetched and decoded once for a
//! whole tile. A small one has too few tiles to fill a GPU, so its threads divide the depth, and add up at the end.

use tensmith_ir::{Condition, DType, Dim};
use tensmith_lower::shared::{Tail, View};

use super::Arithmetic;
use crate::access::is_multiple;
use crate::formula::Lanes;
use crate::planner::Planner;
use crate::shader::{Shader, four, repeat};

/// From this many staged tiles on, staging is the better method.
const MANY_TILES: usize = 128;
/// The depth is divided until this many threads are at work.
const BUSY_THREADS: u64 = 1 << 16;
/// Into this many parts at most, each of about this many steps at least.
const MOST_PARTS: u64 = 32;
const LEAST_PART: u64 = 16;
/// The rows that a thread keeps.
const ROWS: usize = 4;

pub struct Product<'a> {
    pub kernel: &'static str,
    pub right: &'a View,
    pub batch: &'a [Dim],
    pub rows: Dim,
    /// In the result, from one matrix and from one row to the next.
    pub steps: [Dim; 2],
    pub arithmetic: Arithmetic,
    /// Of the left-hand side.
    pub dtype: DType,
    pub tail: Tail,
    pub result: &'a View,
}

/// The work of one workgroup.
#[derive(Clone, Copy)]
struct Tile {
    /// Threads along the columns and along the rows.
    across: usize,
    down: usize,
    /// Of one thread.
    rows: usize,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    /// This many times four steps of the depth at once.
    Staged(usize),
    /// Among this many threads.
    Divided(usize),
}

impl Tile {
    fn staged(columns: u64) -> Self {
        let across = if columns > 32 { 16 } else { 8 };
        Self { across, down: 16, rows: ROWS, method: Method::Staged(4) }
    }

    fn divided([matrices, rows, columns, depth]: [u64; 4]) -> Self {
        let within = |count: u64, most: u64| count.clamp(1, most).next_power_of_two() as usize;
        let own = within(rows, ROWS as u64);
        let (tall, wide) = (rows.div_ceil(own as u64), columns.div_ceil(4));
        let wanted = BUSY_THREADS / matrices.saturating_mul(tall).saturating_mul(wide).max(1);
        let parts = within(wanted.min(depth / LEAST_PART), MOST_PARTS);
        let threads = (8 * parts).clamp(64, 128) / parts;
        // Four threads span a panel. More are set side by side only for want of rows.
        let across = within(wide, 4).max(threads / within(tall, threads as u64));
        Self { across, down: threads / across, rows: own, method: Method::Divided(parts) }
    }

    /// How many cover the columns and the rows.
    fn counts(self, product: &Product<'_>) -> [Dim; 2] {
        [product.right.columns().ceil_div(4 * self.across), product.rows.ceil_div(self.down * self.rows)]
    }

    fn total(self, product: &Product<'_>) -> Dim {
        Dim::product(product.batch) * Dim::product(&self.counts(product))
    }
}

impl Planner<'_> {
    /// `left` defines that operand's functions. Where the sizes are open there is a step for each method.
    pub(super) fn multiply(&mut self, product: &Product<'_>, left: impl Fn(&mut Shader<'_, '_>)) {
        let Product { right, batch, .. } = product;
        let depth = Dim::product(&right.shape[batch.len()..right.rank() - 1]);
        let sizes =
            [&Dim::product(*batch), &product.rows, right.columns(), &depth].map(|dim| self.typical(dim));
        let (staged, divided) = (Tile::staged(sizes[2]), Tile::divided(sizes));
        let tiles = staged.total(product);

        let (are_many, are_few) = (
            Condition::AtMost(MANY_TILES.into(), tiles.clone()),
            Condition::AtMost(tiles, (MANY_TILES - 1).into()),
        );
        // Staging gains nothing where a tile would be mostly empty, or has hardly any depth.
        let is_thin = [(&product.rows, 16), (right.columns(), 16), (&depth, 16)]
            .iter()
            .any(|(dim, most)| dim.is_at_most(*most));
        let choices = match are_many.decide().filter(|_| !is_thin) {
            Some(true) => vec![(staged, None)],
            None if !is_thin => vec![(staged, Some(are_many)), (divided, Some(are_few))],
            _ => vec![(divided, None)],
        };
        for (tile, only_if) in choices {
            let mut shader = self.shader(product.kernel);
            shader.only_if = only_if;
            left(&mut shader);
            shader.right(right, batch, product.arithmetic);
            shader.emit(product);
            shader.tile(product, tile);
        }
    }
}

/// The types of `left`, of `right` and of a row's sums.
fn types(arithmetic: Arithmetic) -> [&'static str; 3] {
    match arithmetic {
        Arithmetic::Float => ["vec4f", "mat4x4f", "vec4f"],
        Arithmetic::Bytes => ["u32", "vec4u", "vec4i"],
    }
}

impl Shader<'_, '_> {
    /// Defines `accumulate(sums, left, right)`, and `emit(matrix, row, column, sums)`, which skips what does not exist.
    fn emit(&mut self, product: &Product<'_>) {
        let [left, right, sums] = types(product.arithmetic);
        let step = match product.arithmetic {
            Arithmetic::Float => {
                (0..4).fold("sums".into(), |sum, at| format!("fma(vec4(a[{at}]), b[{at}], {sum})"))
            }
            // The dot product is of signed bytes, so 128 is taken from the left, and its share is added back.
            Arithmetic::Bytes => format!(
                "sums + vec4({}) - vec4({})",
                four(|at| format!("dot4I8Packed(a ^ 0x80808080u, b[{at}])")),
                four(|at| format!("dot4I8Packed(0x80808080u, b[{at}])"))
            ),
        };
        self.define(
            "accumulate",
            format!("fn accumulate(sums: {sums}, a: {left}, b: {right}) -> {sums} {{\nreturn {step};\n}}"),
        );

        let lanes = Lanes::four_if(is_multiple(product.right.columns(), 4));
        let dtype = if product.dtype == DType::U8 { DType::I32 } else { DType::F32 };
        self.finish(product.result, lanes, dtype, &product.tail);
        let (rows, columns) =
            (self.size("rows", &product.rows), self.size("columns", product.right.columns()));
        let (matrix, row) =
            (self.size("matrix_step", &product.steps[0]), self.size("row_step", &product.steps[1]));
        let ty = lanes.of(dtype);
        let write = match lanes {
            Lanes::Four => format!("finish(at, {ty}(sums));"),
            Lanes::One => {
                format!(
                    "for (var lane = 0; lane < min(4, {columns} - column); lane++) {{ finish(at + lane, {ty}(sums[lane])); }}"
                )
            }
        };
        let text = format!(
            "fn emit(matrix: i32, row: i32, column: i32, sums: {sums}) {{
               if row >= {rows} || column >= {columns} {{ return; }}
               let at = matrix * {matrix} + row * {row} + column;
               {write}
             }}"
        );
        self.define("emit", text);
    }

    fn tile(mut self, product: &Product<'_>, tile: Tile) {
        let (Tile { across, down, rows, .. }, types) = (tile, types(product.arithmetic));
        let [wide, tall] = tile.counts(product);
        let (wide, tall) = (self.size("tiles_across", wide), self.size("tiles_down", tall));
        let (threads, work) = match tile.method {
            Method::Staged(quads) => (across * down, self.staged(tile, quads, types)),
            Method::Divided(parts) => (across * down * parts, self.divided(tile, parts, types[2])),
        };
        let body = format!(
            "let first_column = group % {wide} * {};
             let first_row = group / {wide} % {tall} * {};
             let matrix = group / {wide} / {tall};
             let last_column = (p.columns - 1) & ~3;
             let x = thread % {across};
             let y = thread / {across} % {down};
             {}
             {work}",
            4 * across,
            down * rows,
            repeat(rows, |row| format!("var sums{row} = {}();", types[2])),
        );
        self.dispatch(threads, tile.total(product), &body);
    }

    fn divided(&mut self, Tile { across, down, rows, .. }: Tile, parts: usize, sums: &str) -> String {
        let threads = across * down;
        let work = format!(
            "let part = thread / {threads};
             let row = first_row + y * {rows};
             let column = first_column + 4 * x;
             let columns = columns_of(matrix, min(column, last_column));
             {}
             for (var k = 4 * part; k < p.depth; k += {}) {{
               let b = right(columns, k);
               {}
             }}",
            repeat(rows, |at| format!("let row{at} = row_of(matrix, min(row + {at}, p.rows - 1));")),
            4 * parts,
            repeat(rows, |at| format!("sums{at} = accumulate(sums{at}, left(row{at}, k), b);")),
        );
        if parts == 1 {
            return work + &repeat(rows, |at| format!("\nemit(matrix, row + {at}, column, sums{at});"));
        }
        self.define(
            "partial",
            format!("var<workgroup> partial: array<array<{sums}, {}>, {rows}>;", threads * parts),
        );
        format!(
            "{work}
             {}
             workgroupBarrier();
             for (var own = part; own < {rows}; own += {parts}) {{
               var total = {sums}();
               for (var other = 0; other < {parts}; other++) {{
                 total += partial[own][other * {threads} + thread % {threads}];
               }}
               emit(matrix, row + own, column, total);
             }}",
            repeat(rows, |at| format!("partial[{at}][thread] = sums{at};")),
        )
    }

    /// While one stage is multiplied, the next is already on its way into registers.
    fn staged(
        &mut self,
        Tile { across, down, rows, .. }: Tile,
        quads: usize,
        [left, right, _]: [&str; 3],
    ) -> String {
        let (threads, height, span) = (across * down, down * rows, 4 * quads);
        let (loads, pitch) = (height * quads / threads, threads / quads);
        let text = format!(
            "var<workgroup> lefts: array<array<{left}, {quads}>, {height}>;
             var<workgroup> rights: array<array<{right}, {across}>, {quads}>;"
        );
        self.define("stage", text);
        let fetch = |k: &str| {
            format!(
                "if {k} + 4 * quad < p.depth {{\n{}\n}}
                 if y < {quads} && {k} + 4 * y < p.depth {{ next_right = right(columns, {k} + 4 * y); }}",
                repeat(loads, |at| format!("next{at} = left(row{at}, {k} + 4 * quad);"))
            )
        };
        let starts = repeat(loads, |at| {
            format!(
                "let row{at} = row_of(matrix, min(first_row + line + {}, p.rows - 1));\nvar next{at} = {left}();",
                at * pitch
            )
        });
        let stores = repeat(loads, |at| {
            format!("lefts[line + {}][quad] = next{at};\nnext{at} = {left}();", at * pitch)
        });
        let products = repeat(quads, |quad| {
            let each = repeat(rows, |at| {
                format!("sums{at} = accumulate(sums{at}, lefts[y + {}][{quad}], b{quad}_);", at * down)
            });
            format!("let b{quad}_ = rights[{quad}][x];\n{each}")
        });
        format!(
            "let quad = thread % {quads};
             let line = thread / {quads};
             let column = first_column + 4 * x;
             let columns = columns_of(matrix, min(column, last_column));
             {starts}
             var next_right = {right}();
             {}
             for (var k = 0; k < p.depth; k += {span}) {{
               {stores}
               if y < {quads} {{ rights[y][x] = next_right; }}
               next_right = {right}();
               workgroupBarrier();
               {}
               {products}
               workgroupBarrier();
             }}
             {}",
            fetch("0"),
            fetch(&format!("k + {span}")),
            repeat(rows, |at| format!("emit(matrix, first_row + y + {}, column, sums{at});", at * down)),
        )
    }
}
