//! Seeded random graphs.
//!
//! A graph grows by random statements, of which those stay that the reference interpreter accepts for every call,
//! and whose results are small and finite. Every value that nothing reads is an output.

mod statements;

use std::collections::BTreeSet;

use fastrand::Rng;
use tensmith_ir::text::parse;
use tensmith_ir::{DType, Op, Tensor, Type, interpret};

use crate::case::{Case, Source};
use crate::runner::{self, Failure};
use statements::{Writer, commas};

const GRAPHS: usize = 150;
const STATEMENTS: usize = 12;
const MAX_ELEMENTS: usize = 2000;
const MAX_MAGNITUDE: f64 = 30.0;

/// A value that later statements may use.
#[derive(Clone)]
pub struct Operand {
    name: String,
    dtype: DType,
    /// Numbers, and the names of open dimensions.
    shape: Vec<String>,
    /// Whether every back end must get the same bits. Only then may it be rounded, compared or divided by.
    exact: bool,
}

struct Draft {
    random: Rng,
    /// The coarsest type in which floats are rounded.
    float: DType,
    inputs: String,
    statements: Vec<(String, String)>,
    pool: Vec<Operand>,
    calls: String,
}

impl Draft {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let float = random.choice([[DType::F32; 6].as_slice(), &[DType::F16, DType::F64]].concat()).unwrap();
        let lengths = ["1", "2", "3", "4", "5", "8", "17", "M", "N", "M", "N"];
        let lengths = if random.bool() { &lengths[..] } else { &lengths[..7] };
        let (mut inputs, mut call, mut pool) = (String::new(), Vec::new(), Vec::new());
        for position in 0..random.usize(1..4) {
            let dtype =
                if position == 0 || random.bool() { float } else { *random.choice(DType::PLAIN).unwrap() };
            let shape: Vec<String> = (0..random.usize(usize::from(position == 0)..5))
                .map(|axis| if axis == 3 { "2" } else { *random.choice(lengths).unwrap() }.into())
                .collect();
            inputs += &format!("input %x{position}: {dtype}[{}]\n", commas(&shape));
            call.push(format!("{dtype}[{}]{{random}}", commas(&shape)));
            pool.push(Operand { name: format!("%x{position}"), dtype, shape, exact: true });
        }
        let call = |least: usize| {
            let [m, n] = [0; 2].map(|_| random.usize(least..least + 6).to_string());
            format!("call {}\n", commas(&call).replace('M', &m).replace('N', &n))
        };
        let calls = [2, 0, 1].map(call).concat();
        Self { random, float, inputs, statements: Vec::new(), pool, calls }
    }

    fn text(&self, outputs: &[&str]) -> String {
        let statements: String =
            self.statements.iter().map(|(name, text)| text.replace('@', name) + "\n").collect();
        let tolerance = if self.float == DType::F16 { 5e-2 } else { 5e-4 };
        format!("{}{statements}output {}\n{}tolerance {tolerance}", self.inputs, commas(outputs), self.calls)
    }

    fn finished(&self) -> String {
        let is_read = |name: &str| {
            let words = self.statements.iter().flat_map(|(_, text)| text.split([' ', ',', '\n']));
            words.into_iter().any(|word| word == name)
        };
        self.text(
            &self
                .pool
                .iter()
                .map(|operand| &operand.name[..])
                .filter(|name| !is_read(name))
                .collect::<Vec<_>>(),
        )
    }

    /// The type of the last statement's result, if that statement can stay.
    fn try_out(&self, name: &str) -> Option<Type> {
        let case = Case::parse(&self.text(&[name]));
        let graph = parse(&case.graph).ok()?;
        let is_tame = |tensor: &Tensor| {
            let bounded =
                !tensor.dtype().is_float() || tensor.iter().all(|each| each.to_f64().abs() < MAX_MAGNITUDE);
            tensor.len() <= MAX_ELEMENTS && bounded
        };
        let passes = case
            .calls
            .iter()
            .all(|call| interpret::run(&graph, &call.inputs).is_ok_and(|all| is_tame(&all[0])));
        passes.then(|| graph.ty(graph.main().results[0]).clone())
    }

    /// Tries one more statement, and returns the whole case if it stays.
    fn grow(&mut self) -> Option<String> {
        let id = self.statements.len();
        let name = format!("%v{id}");
        // Chains give the passes more to fuse.
        let x = if self.random.bool() { self.pool.last() } else { self.random.choice(&self.pool) }
            .unwrap()
            .clone();
        let mut writer =
            Writer { random: &mut self.random, pool: &self.pool, float: self.float, exact: true };
        let text = writer.statement(&x)?;
        let exact = writer.exact;
        self.statements.push((name.clone(), text));
        let Some(ty) = self.try_out(&name) else {
            self.statements.pop();
            return None;
        };
        let length = |axis: usize| {
            ty.shape[axis].constant().map_or(format!("d{id}_{axis}"), |length| length.to_string())
        };
        let shape: Vec<String> = (0..ty.rank()).map(length).collect();
        // The type goes on the line that defines the result, before its block if it has one.
        let text = &mut self.statements[id].1;
        let start = text.find("@ = ").expect("a statement defines its result");
        let end = text[start..].find(" {\n").map_or(text.len(), |offset| start + offset);
        let counter = if text[start..].starts_with("@ = while") { "i64[], " } else { "" };
        text.insert_str(end, &format!(" : {counter}{}[{}]", ty.dtype, commas(&shape)));
        self.pool.push(Operand { name, dtype: ty.dtype, shape, exact: exact || !ty.dtype.is_float() });
        Some(self.finished())
    }
}

/// The graph after each of its statements.
fn stages(seed: u64) -> Vec<String> {
    let mut draft = Draft::new(seed);
    (0..20 * STATEMENTS).filter_map(|_| draft.grow()).take(STATEMENTS).collect()
}

/// Reports a failure by the earliest stage that has one.
fn check(Source { name, text: seed }: Source) -> Option<Failure> {
    let check = |text: &String| runner::check(Source { name: name.clone(), text: text.clone() });
    let stages = stages(seed.parse().unwrap());
    check(stages.last().expect("some statement suits any input"))?;
    stages.iter().find_map(check)
}

#[test]
fn random_graphs() {
    let seeds = (0..GRAPHS * crate::effort())
        .map(|seed| Source { name: format!("seed {seed}."), text: seed.to_string() });
    runner::check_all(seeds, check);
}

#[test]
fn random_graphs_hold_every_op_that_no_pass_makes() {
    let graphs =
        (0..GRAPHS as u64).map(|seed| parse(&Case::parse(&stages(seed).pop().unwrap()).graph).unwrap());
    let used: BTreeSet<&str> =
        graphs.flat_map(|graph| graph.nodes().map(|(_, node)| node.op.name()).collect::<Vec<_>>()).collect();
    // The ops that call the host have tests of their own.
    let missing: Vec<_> = Op::NAMES.iter().filter(|name| !used.contains(*name)).collect();
    // A last bit would decide how `round_blocks` rounds, so only the sweeps have it, on their inputs. They
    // also have the pictures that `resample_pixels` is for.
    assert_eq!(
        missing,
        [&"send", &"wait", &"receive", &"map", &"fused", &"round_blocks", &"resample_pixels"]
    );
}
