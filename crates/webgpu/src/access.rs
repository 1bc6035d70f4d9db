//! Reading views and writing results. Tensors lie as they do on the CPU, so narrow elements share a word.

use std::ops::Range;

use tensmith_ir::{DType, Dim, Expr, Formula, Function};
use tensmith_lower::shared::{Base, Tail, View, collapse};

use crate::formula::Lanes;
use crate::plan::Resource;
use crate::shader::{Shader, Unit, four, repeat};

/// The threads in a workgroup whose threads share nothing.
const THREADS: usize = 64;

/// Whether a dimension is a multiple of `unit` for all values of its symbols.
pub fn is_multiple(dim: &Dim, unit: usize) -> bool {
    let coefficients = dim.terms().iter().map(|term| term.coefficient);
    dim.is_valid() && coefficients.chain([dim.offset()]).all(|each| each % unit as i64 == 0)
}

/// A view that a shader reads. Its offsets count elements from its first.
pub struct Source {
    pub name: String,
    pub view: View,
    resource: Resource,
}

impl Source {
    /// `offset` is where the view's base is in the resource.
    pub fn new(name: &str, view: &View, (resource, offset): (Resource, u64)) -> Self {
        let mut view = view.clone();
        view.address.offset = &view.address.offset + offset as i64;
        Self { name: name.into(), view, resource }
    }

    pub fn stride(&self, axis: usize) -> Dim {
        self.view.strides[axis].floor_div(self.view.dtype.size())
    }

    /// Whether four elements along an axis, from a multiple of four on, can be loaded at once.
    pub fn has_quads(&self, axis: usize) -> bool {
        let Self { view, .. } = self;
        let is_aligned = |bytes: &Dim| is_multiple(bytes, 4 * view.dtype.size());
        let mut others = (0..view.rank()).filter(|&other| other != axis && !view.shape[other].is_one());
        self.stride(axis).is_one()
            && is_aligned(&view.address.offset)
            && others.all(|other| is_aligned(&view.strides[other]))
    }
}

impl Shader<'_, '_> {
    pub fn source(&mut self, name: &str, view: &View) -> Source {
        let home = match &view.address.base {
            Base::Buffer(id) => (Resource::Buffer(id.0), 0),
            Base::Constant(tensor) => self.planner.resident(tensor, None),
            _ => unreachable!("compressed weights are read as panels"),
        };
        Source::new(name, view, home)
    }

    /// The offset of a row-major position among some of the axes.
    pub fn offset(&mut self, source: &Source, axes: Range<usize>, position: &str) -> String {
        let name = format!("{}_axes{}to{}", source.name, axes.start, axes.end);
        let (axes, mut lines) = (collapse(&[&source.view], axes), String::new());
        let stride = |at: usize| axes[at].strides[0].floor_div(source.view.dtype.size());
        // Outer axes that only repeat need no coordinate.
        let Some(first) = (0..axes.len()).find(|&at| !stride(at).is_zero()) else { return "0".into() };
        for at in (first..axes.len()).rev() {
            let length = (at > 0).then(|| self.size(&format!("{name}_length{at}"), &axes[at].length));
            let coordinate = length.as_ref().map_or("rest".into(), |length| format!("rest % {length}"));
            let term = self.times(&coordinate, &format!("{name}_stride{at}"), &stride(at));
            if axes.len() == 1 {
                return term.replacen("rest", &format!("({position})"), 1);
            }
            lines += &format!("offset += i32({term});\n");
            lines.extend(length.filter(|_| at > first).map(|length| format!("rest /= {length};\n")));
        }
        let text = format!(
            "fn {name}(position: i32) -> i32 {{\nvar rest = position;\nvar offset = 0;\n{lines}return offset;\n}}"
        );
        self.define(&name, text);
        format!("{name}({position})")
    }

    /// The offset in its buffer of the element at `at`.
    fn located(&mut self, source: &Source, at: &str) -> String {
        let start = source.view.address.offset.floor_div(source.view.dtype.size());
        if start.is_zero() && matches!(source.resource, Resource::Buffer(_)) {
            return at.into();
        }
        format!("{at} + {}", self.size(&format!("{}_start", source.name), start))
    }

    /// The word that holds four bytes, of a source that [has quads](Source::has_quads).
    pub fn word(&mut self, source: &Source, at: &str) -> String {
        format!("word{}(({}) >> 2)", self.bind(source.resource, Unit::Word, false), self.located(source, at))
    }

    /// Consecutive elements. Four must be aligned.
    pub fn load(&mut self, source: &Source, lanes: Lanes, at: &str) -> String {
        let (dtype, name) = (source.view.dtype, format!("{}_load{}", source.name, lanes as usize));
        let unit = if lanes == Lanes::Four && dtype.size() == 4 { Unit::Quad } else { Unit::Word };
        let (n, width) = (self.bind(source.resource, unit, false), 8 * dtype.size());
        let bits = match (lanes, width) {
            (Lanes::One, 8) => format!("(word{n}(at >> 2) >> u32(8 * (at & 3))) & 0xff"),
            (Lanes::One, 16) => format!("(word{n}(at >> 1) >> u32(16 * (at & 1))) & 0xffff"),
            (Lanes::One, 32) => format!("word{n}(at)"),
            (Lanes::One, _) => format!("narrowed(word{n}(2 * at), word{n}(2 * at + 1))"),
            (Lanes::Four, 8) => format!("(vec4(word{n}(at >> 2)) >> vec4u(0, 8, 16, 24)) & vec4u(0xff)"),
            (Lanes::Four, 16) => format!(
                "(vec2(word{n}(at >> 1), word{n}((at >> 1) + 1)).xxyy >> vec4u(0, 16, 0, 16)) & vec4u(0xffff)"
            ),
            (Lanes::Four, _) => format!("quad{n}(at)"),
        };
        let (ty, start) = (lanes.of(dtype), self.located(source, "offset"));
        let value = match dtype {
            DType::Bool => format!("{ty}(bits)"),
            DType::F16 => lanes.call("from_half", &["bits"]),
            DType::I8 | DType::I16 => format!("extractBits(bitcast<{ty}>(bits), 0, {width})"),
            _ => format!("bitcast<{ty}>(bits)"),
        };
        let body = format!("let at = {start};\nlet bits = {bits};\nreturn {value};");
        self.define(&name, format!("fn {name}(offset: i32) -> {ty} {{\n{body}\n}}"));
        format!("{name}({at})")
    }

    /// Elements along an axis, from the offset `at` on. Four begin at a multiple of four, and all exist.
    pub fn run(&mut self, source: &Source, axis: usize, lanes: Lanes, at: &str) -> String {
        if lanes == Lanes::One || source.has_quads(axis) {
            return self.load(source, lanes, at);
        }
        if source.stride(axis).is_zero() {
            return format!("vec4({})", self.load(source, Lanes::One, at));
        }
        let step = self.size(&format!("{}_step{axis}", source.name), source.stride(axis));
        format!("vec4({})", four(|lane| self.load(source, Lanes::One, &format!("{at} + {lane} * {step}"))))
    }

    /// Elements by their row-major position. Four begin at a multiple of four, and any past the end are arbitrary.
    pub fn flat(&mut self, name: &str, view: &View, lanes: Lanes, position: &str) -> String {
        let axes = collapse(&[view], 0..view.rank());
        let (shape, strides) = axes.into_iter().map(|mut axis| (axis.length, axis.strides.remove(0))).unzip();
        let source = self.source(name, &View { shape, strides, ..view.clone() });
        let rank = source.view.rank();
        if source.view.strides.iter().all(Dim::is_zero) {
            return format!("{}({})", lanes.of(view.dtype), self.load(&source, Lanes::One, "0"));
        }
        let is_whole = is_multiple(source.view.columns(), 4) || (rank == 1 && source.has_quads(0));
        if lanes == Lanes::One || is_whole {
            let at = self.offset(&source, 0..rank, position);
            return self.run(&source, rank - 1, lanes, &at);
        }
        let last = self.size(&format!("{name}_last"), view.count() - 1);
        let element = |lane| {
            let at = self.offset(&source, 0..rank, &format!("min({position} + {lane}, {last})"));
            self.load(&source, Lanes::One, &at)
        };
        format!("vec4({})", four(element))
    }

    /// Defines `fn store(at, value)` for a new dense tensor. Four elements begin at a multiple of four.
    pub fn store(&mut self, result: &View, lanes: Lanes) {
        let (dtype, width) = (result.dtype, 8 * result.dtype.size());
        let unit = match (lanes, width) {
            (Lanes::Four, 32) => Unit::Quad,
            (Lanes::One, 8 | 16) => Unit::Atomic,
            _ => Unit::Word,
        };
        let n = self.bind(Resource::Buffer(result.buffer().expect("a result is a buffer").0), unit, true);
        let words = lanes.of(DType::U32);
        let bits = match dtype {
            DType::F32 => format!("bitcast<{words}>(value)"),
            DType::F16 => lanes.call("to_half", &["value"]),
            DType::I8 | DType::I16 => format!("extractBits({words}(value), 0, {width})"),
            _ => format!("{words}(value)"),
        };
        let write = match (lanes, width) {
            (Lanes::One, 32) => format!("b{n}[at] = bits;"),
            (Lanes::One, 64) => format!("b{n}[2 * at] = bits;\nb{n}[2 * at + 1] = u32(value >> 31);"),
            // Other threads write the rest of the word.
            (Lanes::One, _) => {
                let (fields, mask) = (32 / width, (1 << width) - 1);
                format!(
                    "let shift = u32(at % {fields} * {width});
                     atomicAnd(&b{n}[at / {fields}], ~({mask}u << shift));
                     atomicOr(&b{n}[at / {fields}], bits << shift);"
                )
            }
            (Lanes::Four, 8) => format!("b{n}[at >> 2] = dot(bits, vec4u(1, 0x100, 0x10000, 0x1000000));"),
            (Lanes::Four, 16) => format!(
                "b{n}[at >> 1] = bits.x | (bits.y << 16);\nb{n}[(at >> 1) + 1] = bits.z | (bits.w << 16);"
            ),
            (Lanes::Four, _) => format!("b{n}[at >> 2] = bits;"),
        };
        let ty = lanes.of(dtype);
        self.define("store", format!("fn store(at: i32, value: {ty}) {{\nlet bits = {bits};\n{write}\n}}"));
    }

    /// Defines `fn finish(at, value)`, which applies a formula to values of type `dtype` and stores the result.
    pub fn finish(&mut self, result: &View, lanes: Lanes, dtype: DType, tail: &Tail) {
        self.store(result, lanes);
        let loads = repeat(tail.operands.len(), |at| {
            let view = tail.operands[at].broadcast(&result.shape);
            format!("let x{} = {};", at + 1, self.flat(&format!("extra{at}"), &view, lanes, "at"))
        });
        let dtypes: Vec<DType> = [dtype].into_iter().chain(tail.operands.iter().map(|it| it.dtype)).collect();
        self.formula(&tail.formula, &dtypes);
        let names: Vec<String> = (0..dtypes.len()).map(|at| format!("x{at}")).collect();
        let value = lanes.call("formula", &names.iter().map(String::as_str).collect::<Vec<_>>());
        let ty = lanes.of(dtype);
        self.define("finish", format!("fn finish(at: i32, x0: {ty}) {{\n{loads}\nstore(at, {value});\n}}"));
    }

    /// Makes a step in which each thread writes four elements. `body` is that of a function from the position `at` to
    /// `lanes` values of type `dtype`, which then go through `tail`.
    pub fn for_each_element(mut self, result: &View, lanes: Lanes, dtype: DType, tail: &Tail, body: &str) {
        self.finish(result, Lanes::Four, dtype, tail);
        self.define("element", format!("fn element(at: i32) -> {} {{\n{body}\n}}", lanes.of(dtype)));
        let (count, ty) = (self.size("count", result.count()), Lanes::Four.of(dtype));
        let work = match lanes {
            Lanes::Four => "finish(at, element(at));".into(),
            Lanes::One => format!(
                "var values = {ty}();
                 for (var lane = 0; lane < min(4, {count} - at); lane++) {{ values[lane] = element(at + lane); }}
                 finish(at, values);"
            ),
        };
        let main = format!("let at = 4 * (group * {THREADS} + thread);\nif at < {count} {{\n{work}\n}}");
        self.dispatch(THREADS, result.count().ceil_div(4 * THREADS), &main);
    }
}

/// A tail that first adds a vector along the last axis of `rank`.
pub fn with_bias(tail: &Tail, bias: Option<&View>, rank: usize) -> Tail {
    let (mut formula, mut operands) = (tail.formula.clone(), tail.operands.clone());
    let Some(bias) = bias else { return Tail { formula, operands } };
    let shape = [vec![Dim::ONE; rank - 1], bias.shape.clone()].concat();
    let strides = [vec![Dim::ZERO; rank - 1], bias.strides.clone()].concat();
    operands.push(View { shape, strides, ..bias.clone() });
    let sum = [Expr::Operand(0), Expr::Operand(operands.len()), Expr::Apply(Function::Add, vec![0, 1])];
    let moved = formula.lines.drain(..).map(|line| match line {
        Expr::Operand(0) => Expr::Cast(2, bias.dtype),
        Expr::Apply(function, at) => Expr::Apply(function, at.iter().map(|at| at + 3).collect()),
        Expr::Cast(at, to) => Expr::Cast(at + 3, to),
        line => line,
    });
    Tail { formula: Formula { lines: sum.into_iter().chain(moved).collect() }, operands }
}
