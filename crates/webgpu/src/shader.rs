//! What a kernel generator writes one shader with.
//!
//! A generator asks for each size and tensor where its code needs it, which records an argument or a binding. So
//! layers that differ only in their sizes get equal text, and share a pipeline.
//!
//! Give every `var` an initial value: on SwiftShader, one without keeps its value from a loop's last turn.

use std::fmt::Write;

use tensmith_ir::{Condition, Dim};

use crate::plan::{Resource, Step};
use crate::planner::Planner;

/// The storage buffers that one shader may bind on any device. One is its result.
pub const MOST_BINDINGS: usize = 8;
/// The invocations that a workgroup may have on any device.
pub const MOST_THREADS: usize = 256;

/// Functions that shaders call by name, each after those that it calls.
const LIBRARY: &str = include_str!("library.wgsl");

/// What an array in a binding is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Word,
    Quad,
    Atomic,
}

struct Binding {
    resource: Resource,
    unit: Unit,
    is_written: bool,
}

pub struct Shader<'p, 'a> {
    pub planner: &'p mut Planner<'a>,
    pub only_if: Option<Condition>,
    kernel: &'static str,
    arguments: Vec<(String, Dim)>,
    bindings: Vec<Binding>,
    /// By name.
    items: Vec<(String, String)>,
}

impl<'a> Planner<'a> {
    pub fn shader(&mut self, kernel: &'static str) -> Shader<'_, 'a> {
        let (arguments, bindings, items) = Default::default();
        Shader { planner: self, only_if: None, kernel, arguments, bindings, items }
    }
}

impl Shader<'_, '_> {
    /// An `i32` that is passed at run time.
    pub fn size(&mut self, name: &str, value: impl Into<Dim>) -> String {
        let value = value.into();
        match self.arguments.iter().find(|(known, _)| known == name) {
            Some((_, known)) => assert!(*known == value, "the argument {name} has two values"),
            None => self.arguments.push((name.into(), value)),
        }
        format!("p.{name}")
    }

    /// `factor` times a stride, of which the code knows only whether it is 0 or 1.
    pub fn times(&mut self, factor: &str, name: &str, stride: &Dim) -> String {
        match stride.constant() {
            Some(0) => "0".into(),
            Some(1) => factor.into(),
            _ => format!("{factor} * {}", self.size(name, stride)),
        }
    }

    /// Adds a declaration, unless there is one of this name.
    pub fn define(&mut self, name: &str, text: String) {
        if self.items.iter().all(|(known, _)| known != name) {
            self.items.push((name.into(), text));
        }
    }

    /// The number of a binding. One that is read has the functions `wordN` and, for [`Unit::Quad`], `quadN`.
    pub fn bind(&mut self, resource: Resource, unit: Unit, is_written: bool) -> usize {
        let known = self.bindings.iter().position(|binding| binding.resource == resource);
        let position = known.unwrap_or_else(|| {
            self.bindings.push(Binding { resource, unit, is_written });
            self.bindings.len() - 1
        });
        if unit == Unit::Quad {
            self.bindings[position].unit = unit;
        }
        position + 1
    }

    /// Makes the step. `body` has `group`, which is below `workgroups`, and `thread`, which is below `threads`.
    pub fn dispatch(mut self, threads: usize, workgroups: Dim, body: &str) {
        assert!(threads <= MOST_THREADS && self.bindings.len() <= MOST_BINDINGS);
        self.size("workgroups", &workgroups);
        let fields: Vec<String> = self.arguments.iter().map(|(name, _)| format!("{name}: i32")).collect();
        let mut text = format!(
            "// {}\nstruct Sizes {{ {} }}\n@group(0) @binding(0) var<uniform> p: Sizes;\n",
            self.kernel,
            fields.join(", ")
        );
        let mut mentions = String::new();
        for (binding, number) in self.bindings.iter().zip(1..) {
            text += &binding.declaration(number);
            // A binding that the entry point never reaches would drop out of the pipeline's layout.
            let _ = write!(mentions, " _ = &b{number};");
        }
        self.items.iter().for_each(|(_, item)| text.extend([item, "\n"]));
        // One side of a dispatch is too short for large tensors, so the workgroups are laid out in rows.
        let _ = write!(
            text,
            "@compute @workgroup_size({threads})
             fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u, \
                     @builtin(local_invocation_index) local: u32) {{
               {mentions}
               let group = i32(id.y * grid.x + id.x);
               let thread = i32(local);
               if group >= p.workgroups {{ return; }}
               {body}
             }}\n"
        );
        let step = Step {
            shader: self.planner.shader_number(indented(&with_library(text))),
            workgroups,
            only_if: self.only_if,
            bindings: self.bindings.iter().map(|binding| binding.resource).collect(),
            arguments: self.arguments.into_iter().map(|(_, value)| value).collect(),
        };
        self.planner.cluster.steps.push(step);
    }
}

impl Binding {
    fn declaration(&self, n: usize) -> String {
        let element = match self.unit {
            Unit::Word => "u32",
            Unit::Quad => "vec4u",
            Unit::Atomic => "atomic<u32>",
        };
        let access = if self.is_written { "read_write" } else { "read" };
        let readers = match self.unit {
            _ if self.is_written => String::new(),
            Unit::Quad => format!(
                "fn word{n}(at: i32) -> u32 {{ return b{n}[at >> 2][at & 3]; }}
                 fn quad{n}(at: i32) -> vec4u {{ return b{n}[at >> 2]; }}\n"
            ),
            _ => format!("fn word{n}(at: i32) -> u32 {{ return b{n}[at]; }}\n"),
        };
        format!("@group(0) @binding({n}) var<storage, {access}> b{n}: array<{element}>;\n{readers}")
    }
}

/// Appends those of the library's functions that are called.
fn with_library(mut text: String) -> String {
    for item in LIBRARY.replace('\r', "").rsplit("\n\n") {
        let Some(start) = item.find("fn ") else { continue };
        let call = item[start + 3..].split_inclusive('(').next().unwrap_or(item);
        if text.contains(call) {
            text.extend([item[start..].trim_end(), "\n"]);
        }
    }
    text
}

fn indented(text: &str) -> String {
    let (mut result, mut depth) = (String::new(), 0);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let indent = depth - usize::from(line.starts_with('}'));
        depth = depth + line.matches('{').count() - line.matches('}').count();
        let _ = writeln!(result, "{:1$}{line}", "", 2 * indent);
    }
    result
}

/// A line for each number below `count`.
pub fn repeat(count: usize, line: impl FnMut(usize) -> String) -> String {
    (0..count).map(line).collect::<Vec<_>>().join("\n")
}

/// An expression for each of four lanes, with commas between.
pub fn four(lane: impl FnMut(usize) -> String) -> String {
    (0..4).map(lane).collect::<Vec<_>>().join(", ")
}
