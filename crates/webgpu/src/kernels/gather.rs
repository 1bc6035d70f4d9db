//! Ops whose addresses depend on data: `gather` and `resample`.

use tensmith_ir::{DType, Dim};
use tensmith_lower::shared::{Tail, View};

use super::product::Arithmetic;
use crate::access::is_multiple;
use crate::formula::Lanes;
use crate::plan::Resource;
use crate::planner::Planner;
use crate::shader::{Shader, Unit};

impl Shader<'_, '_> {
    /// Lines that take the position `at` in a tensor `[outer, count, inner]` apart, into `outer`, `row` and `inner`.
    fn around(&mut self, count: &Dim, inner: &Dim) -> String {
        let (count, inner) = (self.size("rows", count), self.size("inner", inner));
        format!(
            "let inner = at % {inner};\nlet row = at / {inner} % {count};\nlet outer = at / {inner} / {count};"
        )
    }

    /// Lines that define `index` from the one at `row`. One out of range leaves the run to the CPU, whose code has
    /// the message.
    fn checked_index(&mut self, indices: &View, length: &Dim, zero: &str) -> String {
        let (given, length) = (self.flat("indices", indices, Lanes::One, "row"), self.size("length", length));
        let status = self.bind(Resource::Status, Unit::Atomic, true);
        format!(
            "let given = {given};
             let index = select(given, given + {length}, given < 0);
             if u32(index) >= u32({length}) {{
               atomicStore(&b{status}[1], 1);
               return {zero}();
             }}"
        )
    }
}

impl Planner<'_> {
    pub fn gather(&mut self, data: &View, indices: &View, axis: usize, shape: &[Dim]) -> View {
        let (result, inner) = (self.buffer(data.dtype, shape), Dim::product(&data.shape[axis + 1..]));
        let lanes = Lanes::four_if(is_multiple(&inner, 4));
        let mut shader = self.shader("gather");
        // The data's positions must fit into an `i32` too, also where it is a broadcast.
        shader.size("data_count", data.count());
        let body = format!(
            "{}\n{}\nreturn {};",
            shader.around(&indices.count(), &inner),
            shader.checked_index(indices, &data.shape[axis], &lanes.of(data.dtype)),
            shader.flat("x", data, lanes, "(outer * p.length + index) * p.inner + inner"),
        );
        shader.for_each_element(&result, lanes, data.dtype, &Tail::default(), &body);
        result
    }

    /// Columns of a matrix that is stored in panels, for a product. Each becomes a row of the result.
    pub fn gather_columns(&mut self, matrix: &View, indices: &View) -> View {
        let depth = &matrix.shape[0];
        let result = self.buffer(DType::F32, &[&indices.shape[..], std::slice::from_ref(depth)].concat());
        let lanes = Lanes::four_if(is_multiple(depth, 4));
        let mut shader = self.shader("gather_columns");
        shader.right(matrix, &[], Arithmetic::Float);
        let body = format!(
            "{}\n{}\nreturn transpose(right(columns_of(0, index & ~3), inner & ~3))[index & 3]{};",
            shader.around(&indices.count(), depth),
            shader.checked_index(indices, matrix.columns(), &lanes.of(DType::F32)),
            if lanes == Lanes::One { "[inner & 3]" } else { "" },
        );
        shader.for_each_element(&result, lanes, DType::F32, &Tail::default(), &body);
        result
    }

    pub fn resample(&mut self, inputs: &[View], axis: usize, shape: &[Dim]) -> View {
        let (result, inner) = (self.buffer(DType::F32, shape), Dim::product(&shape[axis + 1..]));
        let lanes = Lanes::four_if(is_multiple(&inner, 4));
        let mut shader = self.shader("resample");
        shader.size("data_count", inputs[0].count());
        let (taps, length) =
            (shader.size("taps", inputs[1].columns()), shader.size("length", &inputs[0].shape[axis]));
        let body = format!(
            "{}
             var sum = {}();
             for (var tap = row * {taps}; tap < (row + 1) * {taps}; tap++) {{
               let index = clamp({}, 0, {length} - 1);
               sum += {} * {};
             }}
             return sum;",
            shader.around(&shape[axis], &inner),
            lanes.of(DType::F32),
            shader.flat("indices", &inputs[1], Lanes::One, "tap"),
            shader.flat("weights", &inputs[2], Lanes::One, "tap"),
            shader.flat("x", &inputs[0], lanes, "(outer * p.length + index) * p.inner + inner"),
        );
        shader.for_each_element(&result, lanes, DType::F32, &Tail::default(), &body);
        result
    }
}
