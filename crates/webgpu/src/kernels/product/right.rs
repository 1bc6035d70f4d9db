//! The right-hand side of a product. Constants are read from the CPU's panels, where compressed ones stay packed,
//! and anything else in place.

use tensmith_ir::{DType, Dim, Tensor};
use tensmith_lower::Precision;
use tensmith_lower::shared::{Base, Encoding, Header, PANEL, PANEL_BYTES, Packing, View, packing};

use super::Arithmetic;
use crate::access::{Source, is_multiple};
use crate::formula::Lanes;
use crate::shader::{Shader, four};

/// The words in one row of a panel.
const ROW: usize = PANEL_BYTES / 4;

impl Shader<'_, '_> {
    /// For a view whose axes are those of `batch`, or 1, then those that make up the depth, and the columns. Floats
    /// also get `right_row(columns, k)`.
    pub fn right(&mut self, view: &View, batch: &[Dim], arithmetic: Arithmetic) {
        // A matrix that is only repeated is packed once.
        let view = view.unrepeated(batch.len());
        let depth = Dim::product(&view.shape[batch.len()..view.rank() - 1]);
        self.size("depth", &depth);
        let body = match packing(&view, batch.len(), Precision::F32) {
            Some((tensor, packing)) => self.panels(&view, batch, &tensor, packing, arithmetic),
            None => self.in_place(&view, batch, arithmetic),
        };
        let text = if arithmetic == Arithmetic::Bytes {
            format!("fn right(columns: vec2i, k: i32) -> vec4u {{\n{body}\n}}")
        } else if is_multiple(&depth, 4) {
            format!("fn right(columns: vec2i, k: i32) -> mat4x4f {{\n{body}\n}}")
        } else {
            let rows = four(|row| format!("select(vec4f(), rows[{row}], k + {row} < p.depth)"));
            format!(
                "fn right_and_more(columns: vec2i, k: i32) -> mat4x4f {{\n{body}\n}}
                 fn right(columns: vec2i, k: i32) -> mat4x4f {{
                   let rows = right_and_more(columns, k);
                   return mat4x4f({rows});
                 }}"
            )
        };
        self.define("right", text);
    }

    /// Defines `right_row` as `value`, and returns four of them.
    fn by_rows(&mut self, ty: &str, value: &str, depth: &Dim) -> String {
        self.define(
            "right_row",
            format!("fn right_row(columns: vec2i, k: i32) -> {ty} {{ return {value}; }}"),
        );
        four(|row| match is_multiple(depth, 4) {
            true => format!("right_row(columns, k + {row})"),
            false => format!("right_row(columns, min(k + {row}, p.depth - 1))"),
        })
    }

    fn columns_of(&mut self, first: &str, second: &str) {
        let text =
            format!("fn columns_of(matrix: i32, column: i32) -> vec2i {{ return vec2({first}, {second}); }}");
        self.define("columns_of", text);
    }

    fn in_place(&mut self, view: &View, batch: &[Dim], arithmetic: Arithmetic) -> String {
        let (first, last) = (batch.len(), view.rank() - 1);
        let source = self.source("right", &view.broadcast(&[batch, &view.shape[first..]].concat()));
        let (matrix, depth) =
            (self.offset(&source, 0..first, "matrix"), Dim::product(&view.shape[first..last]));
        self.columns_of(&matrix, "column");
        let origin = format!("columns.x + {}", self.offset(&source, first..last, "k"));
        let last_column = self.size("last_column", view.columns() - 1);
        let at = |shader: &mut Self, column: &str| {
            format!("{origin} + {}", shader.times(column, "right_stride", &source.stride(last)))
        };
        let nth = |column: usize| format!("min(columns.y + {column}, {last_column})");
        let row = if is_multiple(view.columns(), 4) {
            let at = at(self, "columns.y");
            self.run(&source, last, Lanes::Four, &at)
        } else {
            let element = |column| {
                let at = at(self, &nth(column));
                self.load(&source, Lanes::One, &at)
            };
            format!("vec4({})", four(element))
        };
        if arithmetic == Arithmetic::Bytes {
            let rows = self.by_rows("vec4i", &row, &depth);
            let words = four(|at| format!("pack4xI8(vec4({}))", four(|row| format!("rows[{row}][{at}]"))));
            return format!("let rows = array({rows});\nreturn vec4({words});");
        }
        let rows = self.by_rows("vec4f", &format!("vec4f({row})"), &depth);
        // Keys are dense along the depth.
        if first + 1 == last && is_multiple(&depth, 4) && source.has_quads(first) {
            let column = |column| {
                let at = at(self, &nth(column));
                format!("vec4f({})", self.load(&source, Lanes::Four, &at))
            };
            return format!("return transpose(mat4x4f({}));", four(column));
        }
        format!("return mat4x4f({rows});")
    }

    fn panels(
        &mut self,
        view: &View,
        batch: &[Dim],
        tensor: &Tensor,
        packing: Packing,
        arithmetic: Arithmetic,
    ) -> String {
        let (first, encoding) = (batch.len(), packing.encoding.clone());
        let (panels, words) = (view.columns().ceil_div(PANEL), Dim::from(packing.rows(tensor) * ROW));
        let stored =
            View::dense(Base::Weights, DType::U32, [&view.shape[..first], &[&panels * &words]].concat());
        let home = self.planner.resident(tensor, Some(packing));
        let source = Source::new("right", &stored.broadcast(&[batch, &stored.shape[first..]].concat()), home);
        let (matrix, words) = (self.offset(&source, 0..first, "matrix"), self.size("panel_words", words));
        self.columns_of(
            &format!("{matrix} + (column >> {}) * {words}", PANEL.ilog2()),
            &format!("column & {}", PANEL - 1),
        );
        let depth = Dim::product(&view.shape[first..view.rank() - 1]);
        match encoding {
            Encoding::Scaled { bits, block, header, .. } => self.scaled(&source, bits, block, header, &depth),
            _ if view.dtype == DType::F32 => {
                let row = self.load(&source, Lanes::Four, &format!("columns.x + columns.y + k * {ROW}"));
                format!(
                    "return mat4x4f({});",
                    self.by_rows("vec4f", &format!("bitcast<vec4f>({row})"), &depth)
                )
            }
            _ => {
                let words =
                    self.load(&source, Lanes::Four, &format!("columns.x + columns.y + k * {}", ROW / 4));
                match arithmetic {
                    Arithmetic::Bytes => format!("return {words};"),
                    Arithmetic::Float => {
                        format!("let words = {words};\nreturn mat4x4f({});", four(signed_byte))
                    }
                }
            }
        }
    }

    /// Codes of 4, 8 or 16 bits, in blocks that each begin with their scales.
    fn scaled(&mut self, source: &Source, bits: usize, block: usize, header: Header, depth: &Dim) -> String {
        let (fields, header_words) = (32 / bits, header.bytes() / 4);
        let place = if *depth == block.into() {
            "let block = columns.x;\nlet step = k;".into()
        } else {
            let words = header_words + block / fields * ROW;
            format!(
                "let block = columns.x + i32(u32(k) / {block}) * {words};\nlet step = i32(u32(k) % {block});"
            )
        };
        let mut numbers = |name: &str, start: usize, bytes: usize| match bytes {
            0 => format!("let {name} = vec4f();"),
            2 => format!(
                "let {name}_pairs = {};
                 let {name}_own = select({name}_pairs.xxyy, {name}_pairs.zzww, (columns.y & 4) != 0);
                 let {name} = bitcast<vec4f>(({name}_own << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000));",
                self.load(source, Lanes::Four, &format!("block + {start} + (columns.y & 8) / 2"))
            ),
            _ => format!(
                "let {name} = bitcast<vec4f>({});",
                self.load(source, Lanes::Four, &format!("block + {start} + columns.y"))
            ),
        };
        let (scale, zero) =
            (numbers("scale", 0, header.scale), numbers("zero", header.scale * PANEL / 4, header.zero_point));
        let mut row = |step: &str| {
            let at = format!("block + {header_words} + columns.y + ({step} >> {}) * {ROW}", fields.ilog2());
            self.load(source, Lanes::Four, &at)
        };
        let words = match bits {
            4 => format!("let words = {} >> vec4(u32(step & 4));", row("step")),
            8 => format!("let words = {};", row("step")),
            _ => format!(
                "let pairs = array({}, {});",
                row("step"),
                row(&format!("min(step + 2, {})", block - 1))
            ),
        };
        let code = |at: usize| match bits {
            4 => format!("(vec4f(extractBits(words, {}, 4)) - 8.0)", 8 * at),
            8 => signed_byte(at),
            _ => format!(
                "vec4({})",
                four(|lane| format!("unpack2x16float(pairs[{}][{lane}])[{}]", at / 2, at % 2))
            ),
        };
        let rows = four(|at| match header.zero_point {
            0 => format!("{} * scale", code(at)),
            _ => format!("({} - zero) * scale", code(at)),
        });
        format!("{place}\n{scale}\n{zero}\n{words}\nreturn mat4x4f({rows});")
    }
}

/// One byte of each of `words`.
fn signed_byte(at: usize) -> String {
    format!("vec4f(extractBits(vec4i(words), {}, 8))", 8 * at)
}
