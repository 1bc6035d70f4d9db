//! Does what TensorFlow does to load a model and run it: the initializers run at compile time, and the rest becomes
//! the graph. A variable that it cannot write is frozen into a constant, and any other is a state.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use tensmith_ir::{
    Builder, DType, Dim, Error, ErrorKind, Graph, Location, Op, Result, Tensor, Type, Value, ensure,
};

use super::alias;
use super::entry::Entry;
use super::importer::Importer;
use super::item::Item;
use super::program::{Function, Program, ResourceId};
use super::resources::Content;
use super::tensor::Constant;
use crate::{Folder, Options, compose, signature};

pub struct Session<'a> {
    program: &'a Program,
    entry: &'a Entry,
    folder: Option<&'a Folder>,
    options: &'a Options,
    /// What each resource holds once the model is loaded.
    contents: Vec<Content>,
    names: Vec<String>,
}

pub fn import(
    program: &mut Program,
    entry: &Entry,
    folder: Option<&Folder>,
    options: &Options,
) -> Result<Graph> {
    ensure!(!entry.outputs.is_empty(), "the model has no outputs");

    let paths: Vec<&str> = entry.paths.iter().map(|(tensor, _)| tensor.as_str()).collect();
    let main = entry.part(program)?;
    let operators = program.operators.clone();
    let initializers = entry
        .initializers
        .iter()
        .map(|targets| program.part(paths.clone(), Vec::new(), targets.iter().map(String::as_str).collect()));
    let initializers: Vec<Function> = initializers.collect::<Result<_>>()?;
    program.operators = operators;
    let names = program.resources.iter().map(|resource| resource.name.clone()).collect();
    let mut session = Session { program, entry, folder, options, contents: Vec::new(), names };
    session.initialize(&initializers)?;
    let mut states: BTreeSet<ResourceId> = alias::resources(&main.summary.writes).into_iter().collect();
    states.retain(|&id| matches!(session.contents[id], Content::Frozen(_)));
    loop {
        // Building shows which of the writes lie in arms that constants rule out, such as those for training.
        let (graph, written) = session.build(&main, &states)?;
        if states.is_subset(&written) {
            return Ok(graph);
        }
        states.retain(|id| written.contains(id));
    }
}

impl Session<'_> {
    /// What is not supported here is refused only if the model goes on to use it.
    fn initialize(&mut self, initializers: &[Function]) -> Result<()> {
        let b = &mut Builder::new();
        let mut importer = Importer::new(self.program, self.folder, vec![Content::Unset; self.names.len()]);
        importer.is_loading = true;
        let path = |(_, path): &(String, String)| {
            Constant::Strings(compose::padded_strings(&[path], Vec::new())?).build(b)
        };
        let paths: Vec<Item> = self.entry.paths.iter().map(path).collect::<Result<_>>()?;
        for initializer in initializers {
            importer.run(b, initializer, &paths)?;
        }
        let listed = importer.refusals.to_error().message;
        let reasons: Vec<&str> = listed.lines().filter_map(|line| line.strip_prefix("  ")).collect();
        let refused = Error::unsupported(reasons.join("; "));
        for (content, name) in std::mem::take(&mut importer.contents).into_iter().zip(&mut self.names) {
            let frozen = match content {
                Content::Held(Item::Numbers(value)) => {
                    // The attribute that holds a variable says more than the name that TensorFlow makes up.
                    let is_unnamed = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_')
                        == "Variable";
                    if let Some(key) = importer.keys.get(&value).filter(|_| is_unnamed) {
                        *name = key.trim_end_matches("/.ATTRIBUTES/VARIABLE_VALUE").into();
                    }
                    importer.evaluate(b, value).map(Constant::Numbers)
                }
                Content::Held(Item::Strings(bytes)) => importer.evaluate(b, bytes).map(Constant::Strings),
                Content::Held(Item::Refused) => Err(refused.clone()),
                Content::Held(other) => Err(other.instead_of("numbers and strings")),
                _ => {
                    self.contents.push(content);
                    continue;
                }
            };
            self.contents.push(frozen.map_or_else(Content::Failed, Content::Frozen));
        }
        Ok(())
    }

    /// Returns the graph, and the variables that it writes.
    fn build(&self, main: &Function, states: &BTreeSet<ResourceId>) -> Result<(Graph, BTreeSet<ResourceId>)> {
        let mut builder = Builder::new();
        let b = &mut builder;
        let inputs = signature::declare(b, &self.entry.declared_inputs()?, self.options)?;
        let feed = |value: Value| match b.dtype(value) {
            DType::Char => compose::bytes_of(b, value).map(Item::Strings),
            _ => Ok(Item::Numbers(value)),
        };
        let feeds: Vec<Item> = inputs.values.into_iter().map(feed).collect::<Result<_>>()?;
        let mut importer = Importer::new(self.program, self.folder, self.contents.clone());
        let mut names: FxHashSet<String> =
            self.entry.inputs.iter().chain(&self.entry.outputs).map(|(name, _)| name.clone()).collect();
        let mut declared = Vec::new();
        for &id in states {
            let mut name = self.names[id].clone();
            let Content::Frozen(Constant::Numbers(initial)) = &self.contents[id] else {
                return Err(Error::unsupported(format!(
                    "the variable {name:?} holds strings, and so must not be written"
                )));
            };
            while !names.insert(name.clone()) {
                name += "_state";
            }
            let ty = self.state_type(b, id, &name, initial);
            let state = b.state_of_type(&name, ty, initial.clone())?;
            importer.contents[id] = Content::Held(Item::Numbers(state));
            declared.push((id, name, state));
        }
        let results = match importer.run(b, main, &feeds) {
            Err(error) if error.kind == ErrorKind::Limit => return Err(error),
            _ if importer.failures > 0 => return Err(importer.refusals.to_error()),
            results => results?,
        };
        for (id, name, state) in declared {
            b.set_location(Location::new(&name));
            let next = importer.read(b, id)?.numbers()?;
            let lengths = b.shape(state).iter().enumerate();
            let shape = lengths
                .map(|(axis, old)| old.constant().map_or(b.shape(next).get(axis), |_| None).unwrap_or(old));
            let shape: Vec<Dim> = shape.cloned().collect();
            let next = compose::conform(b, next, shape, &format!("the variable {name:?}"))?;
            b.update(state, next);
        }
        let output = |((name, _), item): (&(String, _), Item)| {
            b.set_location(Location::new(name));
            let value = match item {
                Item::Strings(bytes) => b.push(Op::Bitcast { to: DType::Char }, &[bytes]),
                _ => item.numbers(),
            };
            Ok((name.clone(), value.map_err(|error| error.at(b.location()))?))
        };
        let outputs =
            self.entry.outputs.iter().zip(results).map(output).chain(inputs.outputs.into_iter().map(Ok));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok((builder.finish(outputs)?, importer.written))
    }

    /// A length that the variable's declaration leaves open may change from run to run.
    fn state_type(&self, b: &mut Builder, id: ResourceId, name: &str, initial: &Tensor) -> Type {
        let (mut ty, declared) = (initial.ty(), self.program.resources[id].shape.as_ref());
        for (axis, length) in ty.shape.iter_mut().enumerate() {
            if declared.is_none_or(|shape| shape.get(axis) == Some(&None)) {
                *length = b.input_symbol(&format!("{name}[{axis}]"));
            }
        }
        ty
    }
}
