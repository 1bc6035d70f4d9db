//! A graph and the functions that it calls, with every name resolved: to a step, a function or a resource.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{Error, Location, Result, ensure, limits};

use super::alias::Summary;
use super::attributes::{Attributes, missing};
use super::dilation::find_dilations;
use super::names::{Names, Outline, Reference, inputs};
use super::needs::{Needs, Positions};
use super::operators::{self, Role};
use super::proto::{FunctionDef, FunctionHead, GraphDef, NodeDef, OpDef, decode};
use crate::extension::Extensions;

/// Functions inside one another, be it through calls, branches or loops.
const CALL_DEPTH: usize = 2 * limits::NESTING;
/// Nodes, once every call is replaced by its function.
const EXPANDED_NODES: usize = limits::NODES / 4;
/// TensorFlow's name for a resource that nothing else shares.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// A position in [`Program::resources`].
pub type ResourceId = usize;

/// A variable or a table. Nodes that give the same name stand for the same one, in whichever function they are.
pub struct Resource {
    pub name: String,
    /// The lengths that a variable is declared to keep, if its rank is declared.
    pub shape: Option<Vec<Option<usize>>>,
    /// The types of a table's keys and values.
    pub types: [i32; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Parameter(usize),
    Output { step: usize, position: usize },
}

pub enum Kind {
    /// An operator, known or not, that gives results and does nothing else.
    Pure,
    /// It runs even if its results are not used.
    Effect,
    /// It changes what its first operand stands for.
    Write,
    /// The user's own operator, or the host's, which has effects.
    Extension {
        has_effects: bool,
        /// A function refers to results by name, and only the op's definition says where those are.
        has_positions: bool,
    },
    /// Its results are its operands.
    Forward,
    Resource(ResourceId),
    Call(Rc<Function>),
    /// The first operand chooses the function that takes the others.
    Branch(Vec<Rc<Function>>),
    Loop {
        condition: Rc<Function>,
        body: Rc<Function>,
    },
}

pub struct Step {
    pub node: Rc<NodeDef>,
    pub kind: Kind,
    pub operands: Vec<Source>,
    /// The steps that must come before it.
    pub controls: Vec<usize>,
}

impl Step {
    pub fn callees(&self) -> Vec<&Rc<Function>> {
        match &self.kind {
            Kind::Call(function) => vec![function],
            Kind::Branch(functions) => functions.iter().collect(),
            Kind::Loop { condition, body } => vec![condition, body],
            _ => Vec::new(),
        }
    }

    /// The work of visiting it.
    pub fn weight(&self) -> usize {
        let NodeDef { name, op, attributes, .. } = &*self.node;
        let decoded = attributes.iter().filter(|each| op != "Const" && !each.name.starts_with('_'));
        let bytes = name.len() + decoded.map(|each| each.value.len()).sum::<usize>();
        1 + (self.operands.len() + self.controls.len() + attributes.len()) / 8 + bytes / 256
    }

    pub fn has_effects(&self) -> bool {
        matches!(self.kind, Kind::Effect | Kind::Write | Kind::Extension { has_effects: true, .. })
            || self.callees().iter().any(|each| each.has_effects)
    }
}

/// A function of the library, or the part of the graph between some tensors that are fed and some that are fetched.
pub struct Function {
    pub parameters: usize,
    pub steps: Vec<Step>,
    pub results: Vec<Source>,
    pub has_effects: bool,
    pub summary: Summary,
    /// For each set of results that a caller has wanted.
    pub needs: RefCell<FxHashMap<Positions, Rc<Needs>>>,
    depth: usize,
    expanded: usize,
}

/// Bounds the work of the analyses and of building, which repeat themselves for loops, so that it stays linear.
pub struct Budget(Cell<usize>);

impl Budget {
    const PER_UNIT_WRITTEN: usize = 128;
    const PER_UNIT_EXPANDED: usize = 8;

    fn grant(&self, work: usize) {
        self.0.set(self.0.get() + work);
    }

    pub fn spend(&self, work: usize) -> Result<()> {
        let left = self.0.get().checked_sub(work);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| Error::limit("the model's loops and calls take too long to expand"))
    }
}

pub struct Program {
    pub resources: Vec<Resource>,
    pub budget: Budget,
    pub extensions: Extensions,
    /// The ops of the nodes that were resolved, counted.
    pub operators: BTreeMap<String, usize>,
    pub nodes: Vec<Rc<NodeDef>>,
    definitions: FxHashMap<String, OpDef>,
    library: FxHashMap<String, Bytes>,
    /// None while a function's callees are being resolved.
    functions: FxHashMap<String, Option<Rc<Function>>>,
    /// Tensors that functions give after their own results.
    added_results: FxHashMap<String, Vec<String>>,
    unfinished: usize,
    shared: FxHashMap<(bool, String, String), ResourceId>,
}

impl Program {
    pub fn new(graph: GraphDef, definitions: Vec<OpDef>, extensions: Extensions) -> Result<Self> {
        let mut library = FxHashMap::default();
        for encoded in graph.library.unwrap_or_default().functions {
            library.insert(decode::<FunctionHead>(&encoded)?.signature.unwrap_or_default().name, encoded);
        }
        Ok(Self {
            resources: Vec::new(),
            extensions,
            budget: Budget(Cell::new(50_000)),
            operators: BTreeMap::new(),
            nodes: graph.nodes.into_iter().map(Rc::new).collect(),
            definitions: definitions.into_iter().map(|op| (op.name.clone(), op)).collect(),
            library,
            functions: FxHashMap::default(),
            added_results: FxHashMap::default(),
            unfinished: 0,
            shared: FxHashMap::default(),
        })
    }

    /// The part of the graph that a session would run.
    pub fn part(&mut self, feeds: Vec<&str>, fetches: Vec<&str>, targets: Vec<&str>) -> Result<Function> {
        let nodes = self.nodes.clone();
        let outline =
            Outline { nodes: &nodes, parameters: feeds, results: fetches, targets, is_function: false };
        let part = self.resolve(&outline)?;
        self.budget.grant(part.expanded * Budget::PER_UNIT_EXPANDED);
        Ok(part)
    }

    /// Has a function give one more of its tensors, once it is resolved anew. Returns its place among such results.
    pub fn add_result(&mut self, function: String, tensor: String) -> usize {
        let added = self.added_results.entry(function).or_default();
        added.push(tensor);
        added.len() - 1
    }

    /// Drops all that has been resolved.
    pub fn forget(&mut self) {
        (self.functions, self.operators, self.resources, self.shared) = Default::default();
    }

    fn function(&mut self, name: &str) -> Result<Rc<Function>> {
        if let Some(known) = self.functions.get(name) {
            let recursive =
                || Error::unsupported(format!("the function {name:?} is recursive, which is not supported"));
            return known.clone().ok_or_else(recursive);
        }
        check_depth(self.unfinished)?;
        let encoded = self.library.get(name);
        let FunctionDef { signature, nodes, results, control_results } =
            decode(encoded.ok_or_else(|| Error::invalid(format!("the model has no function {name:?}")))?)?;
        let nodes: Vec<Rc<NodeDef>> = nodes.into_iter().map(Rc::new).collect();
        let results = signature.outputs.iter().map(|output| results.get(&output.name).map(String::as_str));
        let added = self.added_results.get(name).cloned().unwrap_or_default();
        let results = results.chain(added.iter().map(|tensor| Some(tensor.as_str())));
        let lacking = || Error::invalid(format!("the function {name:?} does not give all its results"));
        let outline = Outline {
            nodes: &nodes,
            parameters: signature.inputs.iter().map(|input| input.name.as_str()).collect(),
            results: results.collect::<Option<_>>().ok_or_else(lacking)?,
            targets: control_results.values().map(String::as_str).collect(),
            is_function: true,
        };
        self.functions.insert(name.into(), None);
        self.unfinished += 1;
        let function = Rc::new(self.resolve(&outline)?);
        self.unfinished -= 1;
        self.functions.insert(name.into(), Some(function.clone()));
        self.definitions.insert(name.into(), signature);
        Ok(function)
    }

    fn resolve(&mut self, outline: &Outline<'_>) -> Result<Function> {
        let names = Names::of(outline)?;
        let order = names.order()?;
        let mut places = vec![0; outline.nodes.len()];
        order.iter().enumerate().for_each(|(place, &node)| places[node] = place);
        let controls =
            outline.nodes.iter().flat_map(|node| &node.inputs).filter_map(|each| each.strip_prefix('^'));
        let awaited: FxHashSet<&str> = controls.chain(outline.targets.iter().copied()).collect();
        let source = |program: &Self, reference: &Reference<'_>| match names.parameter(reference) {
            Some(position) => Ok(Source::Parameter(position)),
            None => {
                let node = names.node(reference)?;
                let position = program.first_position(&outline.nodes[node].op, reference.result)?;
                Ok(Source::Output { step: places[node], position: position + reference.position })
            }
        };
        let mut steps = Vec::new();
        for &position in &order {
            let node = outline.nodes[position].clone();
            let mut build = || {
                let (mut operands, mut controls) = (Vec::new(), Vec::new());
                for reference in inputs(&node) {
                    match source(self, &reference)? {
                        source if !reference.is_control => operands.push(source),
                        Source::Output { step, .. } => controls.push(step),
                        Source::Parameter(_) => {}
                    }
                }
                let kind = self.kind(&node, awaited.contains(node.name.as_str()))?;
                let step = Step { node: node.clone(), kind, operands, controls };
                check_arity(&step).map(|()| step)
            };
            steps.push(build().map_err(|error: Error| error.at(&Location::new(&node.name)))?);
            *self.operators.entry(node.op.clone()).or_default() += 1;
        }
        let results = outline.results.iter().map(|name| source(self, &Reference::parse(name)));
        let results: Vec<Source> = results.collect::<Result<_>>()?;
        find_dilations(&mut steps, &results);
        self.finish(outline.parameters.len(), steps, results)
    }

    fn finish(&self, parameters: usize, steps: Vec<Step>, results: Vec<Source>) -> Result<Function> {
        let written = 1 + (parameters + results.len()) / 8 + steps.iter().map(Step::weight).sum::<usize>();
        let callees: Vec<&Rc<Function>> = steps.iter().flat_map(Step::callees).collect();
        let depth = callees.iter().map(|callee| callee.depth + 1).max().unwrap_or(0);
        let expanded = written + callees.iter().map(|callee| callee.expanded).sum::<usize>();
        check_depth(depth)?;
        if expanded > EXPANDED_NODES {
            return Err(Error::limit(format!(
                "the model's calls expand to more than {EXPANDED_NODES} nodes"
            )));
        }
        self.budget.grant(written * Budget::PER_UNIT_WRITTEN);
        let (summary, has_effects) =
            (Summary::of(&steps, &results, &self.budget)?, steps.iter().any(Step::has_effects));
        Ok(Function {
            parameters,
            steps,
            results,
            has_effects,
            summary,
            needs: RefCell::default(),
            depth,
            expanded,
        })
    }

    /// Where the named result of an op starts. No op that is supported has a result after a list of them.
    fn first_position(&self, op: &str, result: &str) -> Result<usize> {
        let outputs = self.definitions.get(op).map_or(&[][..], |op| &op.outputs);
        self.budget.spend(outputs.len() / 256)?;
        let declared = outputs.iter().position(|output| output.name == result);
        Ok(declared.unwrap_or_else(|| operators::result_position(op, result)))
    }

    /// `is_awaited` says whether the node is some node's control dependency.
    fn kind(&mut self, node: &NodeDef, is_awaited: bool) -> Result<Kind> {
        let (attributes, role) = (Attributes::of(node), operators::role(&node.op));
        if matches!(role, None | Some(Role::Pure | Role::Effect))
            && self.extensions.defines(&node.op, role.is_some())
        {
            let is_plain = |op: &OpDef| {
                op.outputs.iter().rev().skip(1).all(|each| each.count.is_empty() && each.types.is_empty())
            };
            let has_positions = self.unfinished == 0 || self.definitions.get(&node.op).is_some_and(is_plain);
            return Ok(Kind::Extension { has_effects: self.extensions.has_effects(&node.op), has_positions });
        }
        let mut callee = |name: &str| self.function(&attributes.function(name)?);
        Ok(match role {
            Some(Role::Pure) => Kind::Pure,
            Some(Role::Effect) => Kind::Effect,
            Some(Role::Write) => Kind::Write,
            Some(Role::Forward) => Kind::Forward,
            Some(Role::Call) => Kind::Call(callee("f")?),
            Some(Role::If) => Kind::Branch(vec![callee("then_branch")?, callee("else_branch")?]),
            Some(Role::While) => Kind::Loop { condition: callee("cond")?, body: callee("body")? },
            Some(Role::Case) => {
                let branches = attributes.list("branches")?.ok_or_else(|| missing("branches"))?.functions;
                Kind::Branch(branches.iter().map(|each| self.function(&each.name)).collect::<Result<_>>()?)
            }
            Some(Role::Variable) => Kind::Resource(self.resource(node, &attributes, false)?),
            Some(Role::Table) => Kind::Resource(self.resource(node, &attributes, true)?),
            None if self.library.contains_key(&node.op) => Kind::Call(self.function(&node.op)?),
            None if self.definitions.get(&node.op).map_or(is_awaited, |op| op.is_stateful) => Kind::Effect,
            None => Kind::Pure,
        })
    }

    fn resource(
        &mut self,
        node: &NodeDef,
        attributes: &Attributes<'_>,
        is_table: bool,
    ) -> Result<ResourceId> {
        let (shared_name, new) = (attributes.text("shared_name")?, self.resources.len());
        let name = if matches!(shared_name.as_str(), "" | ANONYMOUS) { &node.name } else { &shared_name };
        // A node of the graph is resolved once for each part that has it, and a node of a function just once.
        let is_private = shared_name == ANONYMOUS
            || (is_table && shared_name.is_empty() && !attributes.flag("use_node_name_sharing", false)?);
        let key = (is_table, attributes.text("container")?, name.clone());
        let id = if is_private && self.unfinished > 0 { new } else { *self.shared.entry(key).or_insert(new) };
        if id == new {
            let shape =
                attributes.shape("shape")?.map_or(Ok(None), |shape| super::tensor::partial_shape(&shape))?;
            let types = [attributes.type_code("key_dtype")?, attributes.type_code("value_dtype")?];
            self.resources.push(Resource {
                name: name.clone(),
                shape,
                types: types.map(Option::unwrap_or_default),
            });
        }
        Ok(id)
    }
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > CALL_DEPTH {
        return Err(Error::limit(format!("the model's functions nest more than {CALL_DEPTH} deep")));
    }
    Ok(())
}

/// Checks that a step and its functions agree on the numbers of arguments and results.
fn check_arity(step: &Step) -> Result<()> {
    let (callees, operands) = (step.callees(), step.operands.len());
    let gives = |function: &Function, count: usize| function.results.len() == count;
    let (arguments, results_agree) = match &step.kind {
        Kind::Branch(arms) => {
            let first = arms.first().map(|first| first.results.len());
            (operands.wrapping_sub(1), first.is_some_and(|count| arms.iter().all(|arm| gives(arm, count))))
        }
        Kind::Loop { condition, body } => (operands, gives(condition, 1) && gives(body, operands)),
        _ => (operands, true),
    };
    ensure!(
        results_agree && callees.iter().all(|callee| callee.parameters == arguments),
        "its {operands} operands do not suit the parameters and results of its functions"
    );
    Ok(())
}
