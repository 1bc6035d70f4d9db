//! Builds a function's steps in order, with every call in line.
//!
//! A variable's content is a value like any other: a write replaces it, and a read takes whichever is the latest. So
//! the order that control dependencies ask for becomes one chain of values for each variable, and nothing else orders
//! the graph's nodes.
//!
//! A step that is not supported does not end the walk. Its results are marked as refused, and so are those of the
//! steps that use them, and the walk goes on to find what else is missing.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tensmith_ir::{Builder, Error, ErrorKind, Location, Result, Value};

use super::alias::{self, Summary};
use super::attributes::Attributes;
use super::checkpoint::Checkpoint;
use super::item::{Handle, Item};
use super::needs::Positions;
use super::node::Node;
use super::operators;
use super::program::{Function, Kind, Program, ResourceId, Source, Step};
use super::resources::Content;
use super::tensor::Constant;
use crate::Folder;
use crate::refusals::Refusals;

pub struct Importer<'m> {
    pub program: &'m Program,
    pub folder: Option<&'m Folder>,
    /// Whether it builds the initializers, which run at compile time.
    pub is_loading: bool,
    pub checkpoint: Option<Checkpoint>,
    /// The names in the checkpoint of the values that were restored.
    pub keys: FxHashMap<Value, String>,
    /// What each resource holds at this point of the program.
    pub contents: Vec<Content>,
    /// The variables that the steps built so far write.
    pub written: BTreeSet<ResourceId>,
    pub refusals: Refusals,
    /// Grows with every step whose results are refused.
    pub failures: usize,
    /// The branches and loops that are open, and decided only at run time.
    pub regions: usize,
    /// Bytes computed at compile time for initial values.
    pub evaluated_bytes: usize,
    /// The constants read so far, by their places in the file. A function's are the same at every call.
    constants: FxHashMap<Range<*const u8>, (Bytes, Constant)>,
    /// The first constant or file that could not be read. The builder would defer that error of a region to run time.
    pub damage: Option<Error>,
    /// What the names of the present function's nodes start with.
    scope: String,
}

enum Outputs {
    Each(Vec<Item>),
    All(Item),
}

impl<'m> Importer<'m> {
    pub fn new(program: &'m Program, folder: Option<&'m Folder>, contents: Vec<Content>) -> Self {
        let (checkpoint, keys, written, refusals, constants, damage, scope) = Default::default();
        let (failures, regions, evaluated_bytes) = (0, 0, 0);
        Self {
            program,
            folder,
            is_loading: false,
            checkpoint,
            keys,
            contents,
            written,
            refusals,
            failures,
            regions,
            evaluated_bytes,
            constants,
            damage,
            scope,
        }
    }

    /// Builds a part of the main graph, and returns all its results.
    pub fn run(&mut self, b: &mut Builder, part: &Function, feeds: &[Item]) -> Result<Vec<Item>> {
        let results = self.call(b, part, feeds, &(0..part.results.len()).collect());
        self.damage.take().map_or(results, Err)
    }

    pub fn constant(&mut self, b: &Builder, encoded: &Bytes) -> Result<Constant> {
        if let Some((_, known)) = self.constants.get(&encoded.as_ptr_range()) {
            return Ok(known.clone());
        }
        let constant =
            Constant::read(encoded).map_err(|error| error.at(b.location())).inspect_err(|error| {
                if error.kind == ErrorKind::Invalid {
                    self.damage.get_or_insert_with(|| error.clone());
                }
            })?;
        self.constants.insert(encoded.as_ptr_range(), (encoded.clone(), constant.clone()));
        Ok(constant)
    }

    /// Builds the function's effects and the wanted results. The others are unused.
    pub fn call(
        &mut self,
        b: &mut Builder,
        function: &Function,
        arguments: &[Item],
        wanted: &Positions,
    ) -> Result<Vec<Item>> {
        let budget = &self.program.budget;
        budget.spend((function.steps.len() + arguments.len() + function.results.len()) / 8)?;
        let (needs, location) = (function.needs(wanted, budget)?, b.location().clone());
        let mut outputs: Vec<Outputs> = Vec::with_capacity(function.steps.len());
        let find = |outputs: &[Outputs], source: Source| match source {
            Source::Parameter(position) => arguments[position].clone(),
            Source::Output { step, position } => match &outputs[step] {
                Outputs::Each(items) => items.get(position).cloned().unwrap_or(Item::Unused),
                Outputs::All(item) => item.clone(),
            },
        };
        for (step, wanted) in function.steps.iter().zip(&needs.steps) {
            let Some(wanted) = wanted else {
                outputs.push(Outputs::All(Item::Unused));
                continue;
            };
            budget.spend(step.weight())?;
            let operands: Vec<Item> = step.operands.iter().map(|&source| find(&outputs, source)).collect();
            let follows_dead =
                step.controls.iter().any(|&each| matches!(outputs[each], Outputs::All(Item::Dead)));
            let mut dead = operands.iter().map(|operand| matches!(operand, Item::Dead));
            let is_dead = match step.node.op.ends_with("Merge") {
                true => dead.all(|is_dead| is_dead),
                false => follows_dead || dead.any(|is_dead| is_dead),
            };
            outputs.push(if is_dead {
                Outputs::All(Item::Dead)
            } else {
                self.step(b, step, operands, wanted)?
            });
        }
        b.set_location(location);
        let result = |(position, &source): (usize, &Source)| {
            if wanted.contains(&position) {
                self.dereference(b, find(&outputs, source))
            } else {
                Ok(Item::Unused)
            }
        };
        function.results.iter().enumerate().map(result).collect()
    }

    /// Builds a step, or notes why it is refused.
    fn step(
        &mut self,
        b: &mut Builder,
        step: &Step,
        operands: Vec<Item>,
        wanted: &Positions,
    ) -> Result<Outputs> {
        let (location, failures) = (full_name(&self.scope, &step.node.name), self.failures);
        let name = &location.names()[0];
        b.set_location(location.clone());
        let scope = std::mem::replace(&mut self.scope, scope_of(name));
        let outcome = self.import(b, step, operands.clone(), wanted);
        self.scope = scope;
        b.set_location(location.clone());
        match outcome {
            Ok(Some(items)) => return Ok(Outputs::Each(items)),
            Ok(None) => {}
            // A function has given its own reasons.
            Err(error) if self.failures > failures && error.kind != ErrorKind::Limit => {}
            Err(error) if error.kind == ErrorKind::Unsupported => {
                self.refusals
                    .reason(format!("{}: {}", step.node.op, error.message), format!("node {name:?}"));
            }
            Err(error) => return Err(error.at(&location)),
        }
        self.failures += 1;
        let mut affected = self.writes(step, &operands)?;
        if matches!(step.kind, Kind::Effect) {
            affected.extend(operands.iter().flat_map(|operand| alias::resources(&operand.origins())));
        }
        affected.into_iter().for_each(|id| self.contents[id] = Content::Held(Item::Refused));
        Ok(Outputs::All(Item::Refused))
    }

    pub fn summary(&self, step: &Step, operands: &[Item]) -> Result<Summary> {
        Summary::of_step(step, operands.iter().map(Item::origins).collect(), &self.program.budget)
    }

    fn writes(&self, step: &Step, operands: &[Item]) -> Result<Vec<ResourceId>> {
        Ok(alias::resources(&self.summary(step, operands)?.writes))
    }

    /// The step's results, unless its op is unknown or it uses what is refused.
    fn import(
        &mut self,
        b: &mut Builder,
        step: &Step,
        mut operands: Vec<Item>,
        wanted: &Positions,
    ) -> Result<Option<Vec<Item>>> {
        let op = step.node.op.as_str();
        let keeps_reference =
            matches!(step.kind, Kind::Write) || op.starts_with("Ref") || op == "IsVariableInitialized";
        for operand in operands.iter_mut().skip(usize::from(keeps_reference)) {
            *operand = self.dereference(b, operand.clone())?;
        }
        let is_ready = !operands.iter().any(|operand| matches!(operand, Item::Refused));
        let items = match &step.kind {
            Kind::Forward => operands,
            Kind::Resource(id) if op.starts_with("Variable") => vec![Item::Reference(*id)],
            Kind::Resource(id) => vec![Item::Handle(Handle::to(*id))],
            Kind::Call(function) => self.call(b, function, &operands, wanted)?,
            Kind::Branch(arms) if is_ready => self.branch(b, step, arms, &operands, wanted)?,
            Kind::Loop { condition, body } if is_ready => {
                self.repeat(b, step, [condition, body], &operands, wanted)?
            }
            Kind::Branch(_) | Kind::Loop { .. } => return self.survey(b, step, wanted).map(|()| None),
            Kind::Extension { has_positions, .. } if is_ready => {
                let (operands, attributes) =
                    (operands.iter().map(Item::numbers), Attributes::of(&step.node).literals()?);
                let results = self.program.extensions.apply(
                    b,
                    op,
                    &operands.collect::<Result<Vec<_>>>()?,
                    attributes,
                )?;
                if results.len() > 1 && !has_positions {
                    return Err(Error::unsupported("the file does not say which of its results is which"));
                }
                results.into_iter().map(Item::Numbers).collect()
            }
            Kind::Extension { .. } => return Ok(None),
            Kind::Pure | Kind::Effect | Kind::Write => {
                let node = Node::new(&step.node, operands, wanted);
                match operators::find(op) {
                    Some(operator) if is_ready => node.import(self, b, operator)?,
                    Some(_) => return Ok(None),
                    None => {
                        self.refusals.operator(op.into(), &b.location().names()[0]);
                        return Ok(None);
                    }
                }
            }
        };
        match wanted.last() {
            Some(&last) if last >= items.len() => {
                Err(Error::unsupported(format!("output {last} is not supported, or not defined")))
            }
            _ => Ok(Some(items)),
        }
    }

    /// Looks for unknown ops in the functions of a step that cannot be built.
    fn survey(&mut self, b: &mut Builder, step: &Step, wanted: &Positions) -> Result<()> {
        for callee in step.callees() {
            let wanted = if callee.results.len() == 1 { &[0].into() } else { wanted };
            match self.call(b, callee, &vec![Item::Refused; callee.parameters], wanted) {
                Err(error) if error.kind == ErrorKind::Limit => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// What a node is called, in a function whose names start with `scope`.
pub fn full_name(scope: &str, own: &str) -> Location {
    // Keras gives some nodes of a loop's body their full names.
    if own.starts_with(scope) { Location::new(own) } else { Location::new(&format!("{scope}{own}")) }
}

/// What the names inside a call start with. The name that TensorFlow gives every call says nothing.
pub fn scope_of(caller: &str) -> String {
    let unnumbered = caller.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_');
    let bare =
        unnumbered.strip_suffix("StatefulPartitionedCall").or(unnumbered.strip_suffix("PartitionedCall"));
    bare.map_or_else(|| format!("{caller}/"), String::from)
}
