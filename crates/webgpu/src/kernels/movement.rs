//! Maps, and the data movement that is more than a view. Each thread finds where its own elements come from.

use tensmith_ir::{DType, Dim, Formula, Op, Scalar};
use tensmith_lower::shared::{Tail, View};

use crate::access::is_multiple;
use crate::formula::{Lanes, literal};
use crate::planner::Planner;
use crate::shader::{MOST_BINDINGS, repeat};

impl Planner<'_> {
    pub fn map(&mut self, formula: &Formula, operands: &[View], dtype: DType, shape: &[Dim]) -> View {
        let result = self.buffer(dtype, shape);
        let mut shader = self.shader("map");
        let first = shader.flat("x", &operands[0].broadcast(shape), Lanes::Four, "at");
        let tail = Tail { formula: formula.clone(), operands: operands[1..].to_vec() };
        shader.for_each_element(&result, Lanes::Four, operands[0].dtype, &tail, &format!("return {first};"));
        result
    }

    /// A dense copy, as elements of a type that has the same size.
    pub fn copy(&mut self, view: &View, to: DType) -> View {
        // Elements move as their bits, whatever they mean.
        let dtype = [DType::U8, DType::U16, DType::U32][to.size() / 2];
        let bits = View { dtype, ..view.clone() };
        View { dtype: to, ..self.map(&Formula::identity(), &[bits], dtype, &view.shape) }
    }

    pub fn reshape(&mut self, view: &View, shape: &[Dim]) -> View {
        let reshaped = view.reshaped(shape).or_else(|| self.copy(view, view.dtype).reshaped(shape));
        reshaped.expect("a dense view takes any shape")
    }

    pub fn concat(&mut self, parts: &[View], axis: usize) -> View {
        if parts.len() >= MOST_BINDINGS {
            let groups: Vec<View> = parts.chunks(MOST_BINDINGS - 1).map(|it| self.concat(it, axis)).collect();
            return self.concat(&groups, axis);
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().fold(Dim::ZERO, |sum, part| sum + &part.shape[axis]);
        let result = self.buffer(parts[0].dtype, &shape);
        let widths: Vec<Dim> = parts.iter().map(|part| Dim::product(&part.shape[axis..])).collect();
        let lanes = Lanes::four_if(widths.iter().all(|width| is_multiple(width, 4)));
        let mut shader = self.shader("concat");
        let choices = repeat(parts.len(), |at| {
            let width = shader.size(&format!("width{at}"), &widths[at]);
            let value =
                shader.flat(&format!("part{at}"), &parts[at], lanes, &format!("row * {width} + column"));
            if at + 1 == parts.len() {
                return format!("return {value};");
            }
            format!("if column < {width} {{ return {value}; }}\ncolumn -= {width};")
        });
        let width = shader.size("width", Dim::product(&shape[axis..]));
        let body = format!("let row = at / {width};\nvar column = at % {width};\n{choices}");
        shader.for_each_element(&result, lanes, result.dtype, &Tail::default(), &body);
        result
    }

    pub fn pad(&mut self, view: &View, before: &[Dim], shape: &[Dim], value: Scalar) -> View {
        let (result, last) = (self.buffer(view.dtype, shape), shape.len() - 1);
        let lanes =
            Lanes::four_if([&before[last], &shape[last], view.columns()].iter().all(|it| is_multiple(it, 4)));
        let mut shader = self.shader("pad");
        let (source, fill) =
            (shader.source("x", view), format!("{}({})", lanes.of(view.dtype), literal(value)));
        let axes = repeat(shape.len(), |turn| {
            let axis = last - turn;
            let length = shader.size(&format!("length{axis}"), &shape[axis]);
            let before = shader.size(&format!("before{axis}"), &before[axis]);
            let inside = shader.size(&format!("inside{axis}"), &view.shape[axis]);
            let offset = shader.times(&format!("c{axis}"), &format!("stride{axis}"), &source.stride(axis));
            format!(
                "let c{axis} = rest % {length} - {before};
                 if u32(c{axis}) >= u32({inside}) {{ return {fill}; }}
                 offset += {offset};
                 rest /= {length};"
            )
        });
        let value = shader.run(&source, last, lanes, "offset");
        let body = format!("var rest = at;\nvar offset = 0;\n{axes}\nreturn {value};");
        shader.for_each_element(&result, lanes, view.dtype, &Tail::default(), &body);
        result
    }

    pub fn round_blocks(&mut self, view: &View) -> View {
        let result = self.buffer(DType::F32, &view.shape);
        let mut shader = self.shader("round_blocks");
        let [each, own] = ["each", "at"].map(|position| shader.flat("x", view, Lanes::Four, position));
        let (block, least) = (Op::ROUNDED_BLOCK, Op::LEAST_PEAK);
        let body = format!(
            "var peak = {least:e}f;
             for (var each = at - at % {block}; each / {block} == at / {block}; each += 4) {{
               let size = abs({each});
               peak = greatest(peak, greatest(greatest(size.x, size.y), greatest(size.z, size.w)));
             }}
             let unit = vec4(peak * (1.0 / 127.0));
             let own = {own};
             return round({}) * unit;",
            Lanes::Four.call("quotient", &["own", "unit"])
        );
        shader.for_each_element(&result, Lanes::Four, DType::F32, &Tail::default(), &body);
        result
    }
}
