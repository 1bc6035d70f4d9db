//! The left-hand side of a product: the rows of a matrix, or the windows of an image, read in place.

use tensmith_lower::shared::{Conv, View};

use super::Arithmetic;
use crate::access::{Source, is_multiple};
use crate::formula::Lanes;
use crate::shader::{Shader, four};

impl Shader<'_, '_> {
    /// For a view whose axes are `batch` leading ones, those that make up the rows, and the depth.
    pub(super) fn left_matrix(&mut self, view: &View, batch: usize, arithmetic: Arithmetic) {
        let (source, last) = (self.source("left", view), view.rank() - 1);
        let (matrix, row) =
            (self.offset(&source, 0..batch, "matrix"), self.offset(&source, batch..last, "row"));
        let row_of =
            format!("fn row_of(matrix: i32, row: i32) -> vec4i {{ return vec4i({matrix} + {row}); }}");
        self.define("row_of", row_of);
        let place = format!("vec2(row.x + {}, 1)", self.times("k", "left_stride", &source.stride(last)));
        self.left(&source, &place, is_multiple(view.columns(), 4), arithmetic);
    }

    pub(super) fn left_windows(&mut self, conv: &Conv<'_>, arithmetic: Arithmetic) {
        let (source, last) = (self.source("left", conv.image), conv.image.rank() - 1);
        self.windows(&source, conv.windows, conv.wanted.shape);
        // A constant, since the innermost loop divides by it.
        let channels = conv.weights.shape[1].as_usize().expect("weights have a fixed shape").max(1);
        let group = self.times(&format!("matrix * {channels}"), "left_stride", &source.stride(last));
        let row_of = format!(
            "fn row_of(matrix: i32, row: i32) -> vec4i {{ return pixel_of(row) + vec4({group}, 0, 0, 0); }}"
        );
        self.define("row_of", row_of);
        let channel = self.times(&format!("i32(u32(k) % {channels})"), "left_stride", &source.stride(last));
        let place = format!("tap_of(row, i32(u32(k) / {channels})) + vec2({channel}, 0)");
        self.left(&source, &place, channels.is_multiple_of(4), arithmetic);
    }

    /// `place` is the offset of the element at `k` of `row`, and whether it is no padding. With `in_runs`, each four
    /// are neighbours along the last axis.
    fn left(&mut self, source: &Source, place: &str, in_runs: bool, arithmetic: Arithmetic) {
        let (last, dtype) = (source.view.rank() - 1, source.view.dtype);
        let lanes = Lanes::four_if(in_runs);
        let is_word = arithmetic == Arithmetic::Bytes && in_runs && source.has_quads(last);
        let (ty, value) = match is_word {
            true => ("u32".into(), self.word(source, "place.x")),
            false => (lanes.of(dtype), self.run(source, last, lanes, "place.x")),
        };
        let (k, exists) =
            if in_runs { ("step", "") } else { ("min(step, p.depth - 1)", " && step < p.depth") };
        let elements = match in_runs {
            true => "left_at(row, k)".into(),
            false => format!("vec4({})", four(|lane| format!("left_at(row, k + {lane})"))),
        };
        let (result, converted) = match arithmetic {
            Arithmetic::Float => ("vec4f", format!("vec4f({elements})")),
            Arithmetic::Bytes if is_word => ("u32", elements),
            Arithmetic::Bytes => ("u32", format!("pack4xU8({elements})")),
        };
        let text = format!(
            "fn left_at(row: vec4i, step: i32) -> {ty} {{
               let k = {k};
               let place = {place};
               return select({ty}(), {value}, place.y != 0{exists});
             }}
             fn left(row: vec4i, k: i32) -> {result} {{ return {converted}; }}"
        );
        self.define("left", text);
    }
}
