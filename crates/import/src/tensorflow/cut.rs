//! `--output`: fetches other tensors than the model's own outputs, and keeps the inputs that those need.
//!
//! TensorFlow 2 puts a whole model into functions. A tensor in one is handed up, as a further result of each function
//! on the way to it.

use rustc_hash::FxHashSet;
use tensmith_ir::Result;

use super::attributes::Attributes;
use super::entry::Entry;
use super::importer::{full_name, scope_of};
use super::names::Reference;
use super::program::{Function, Kind, Program, Step};
use super::proto::TensorInfo;
use crate::cut::{ambiguous, unknown};

pub fn cut(program: &mut Program, entry: &mut Entry, outputs: &[String]) -> Result<()> {
    let (whole, mut seen) = (entry.part(program)?, FxHashSet::default());
    let mut fetches = Vec::new();
    for name in outputs.iter().filter(|&name| seen.insert(name)) {
        let node = Reference::parse(name).node;
        let tensor = match entry.outputs.iter().chain(&entry.inputs).find(|(key, _)| key == name) {
            Some((_, tensor)) => tensor.name.clone(),
            None if name.starts_with('^') => return Err(unknown(name, std::iter::empty())),
            None if program.nodes.iter().any(|each| each.name == node) => name.clone(),
            None => hand_up(program, &whole, name)?,
        };
        fetches.push((name.clone(), TensorInfo { name: tensor, ..TensorInfo::default() }));
    }
    entry.outputs = fetches;
    program.forget();
    let part = entry.part(program)?;
    let needs = part.needs(&(0..entry.outputs.len()).collect(), &program.budget)?;
    let mut positions = 0..;
    entry.inputs.retain(|_| positions.next().is_some_and(|position| needs.parameters.contains(&position)));
    program.forget();
    Ok(())
}

/// The tensor of the main graph that a tensor inside its calls becomes.
fn hand_up(program: &mut Program, main: &Function, name: &str) -> Result<String> {
    let Reference { node, position, .. } = Reference::parse(name);
    let (mut names, mut found) = (Vec::new(), Vec::new());
    walk(main, "", &mut Vec::new(), &mut |name, path| {
        found.extend((name == node && found.len() < 2).then(|| path.to_vec()));
        names.push(name.to_owned());
    });
    let (last, calls) = match &found[..] {
        [] => return Err(unknown(name, names.iter().map(String::as_str))),
        [path] => path.split_last().expect("a path ends at its step"),
        _ => return Err(ambiguous(name, "name one that follows them")),
    };
    calls.iter().rev().try_fold(format!("{}:{position}", last.node.name), |tensor, call| {
        let is_direct = super::operators::role(&call.node.op).is_none();
        let function =
            if is_direct { call.node.op.clone() } else { Attributes::of(&call.node).function("f")? };
        let position = call.callees()[0].results.len() + program.add_result(function, tensor);
        Ok(format!("{}:{position}", call.node.name))
    })
}

/// Shows `visit` the full name of each step outside branches and loops, and the calls that lead to it, with it last.
fn walk<'f>(
    function: &'f Function,
    scope: &str,
    path: &mut Vec<&'f Step>,
    visit: &mut dyn FnMut(&str, &[&'f Step]),
) {
    for step in &function.steps {
        let location = full_name(scope, &step.node.name);
        path.push(step);
        if let Kind::Call(callee) = &step.kind {
            walk(callee, &scope_of(&location.names()[0]), path, visit);
        }
        visit(&location.names()[0], path);
        path.pop();
    }
}
