//! Branches and loops.

use tensmith_kernel::{self as kernel, Compare, Inst, Op, Unary, Value};

use super::{Reg, Select, Selector};
use crate::native::instruction::Condition;
use crate::native::program::{Block, If, Loop, Node, Var};

impl<'f, S: Select> Selector<'f, S> {
    /// Sets the flags from a `Bool`. The next node must be their user.
    pub fn test(&mut self, value: Value) -> Condition {
        let (value, is_opposite) = match self.definition(value) {
            Some((Op::Unary(Unary::Not), &[opposite])) => (opposite, true),
            _ => (value, false),
        };
        let condition = S::test(self, value).unwrap_or_else(|| {
            let value = self.reg(value);
            S::compare(self, value, 0);
            Condition::NotEqual
        });
        if is_opposite { !condition } else { condition }
    }

    /// The operands with any constant second, and what then tells whether they compare so.
    pub fn integer_comparison(&self, op: Compare, a: Value, b: Value) -> (Value, Value, Condition) {
        use Condition::*;
        let (straight, reversed) = match op {
            Compare::Equal => (Equal, Equal),
            Compare::NotEqual => (NotEqual, NotEqual),
            Compare::Less => (Less, Greater),
            Compare::LessOrEqual => (LessOrEqual, GreaterOrEqual),
            Compare::LessUnsigned => (Below, Above),
        };
        if self.function.constant(a).is_some() { (b, a, reversed) } else { (a, b, straight) }
    }

    /// `yes` or `no`, by the flags that the last node set.
    pub fn choose_by_branch(&mut self, condition: Condition, yes: Reg, no: Reg) -> Reg {
        let arms = [yes, no].map(|reg| Block { nodes: Vec::new(), yields: vec![reg.var] });
        let result = self.fresh(yes.width);
        self.nodes.push(Node::If(If { condition, arms, results: vec![result.var] }));
        result
    }

    pub fn nested(&mut self, body: impl FnOnce(&mut Self) -> Vec<Var>) -> Block<S::Mnemonic> {
        let (outer, derived) = (std::mem::take(&mut self.nodes), self.derived.len());
        let yields = body(self);
        self.derived.truncate(derived);
        Block { nodes: std::mem::replace(&mut self.nodes, outer), yields }
    }

    fn fresh_like(&mut self, values: &[Value]) -> Vec<Var> {
        values.iter().map(|&value| self.fresh(self.width(value)).var).collect()
    }

    fn bind_all(&mut self, values: &[Value], vars: &[Var]) {
        values.iter().zip(vars).for_each(|(value, &var)| self.vars[value.index()] = Some(var));
    }

    pub(super) fn branches(&mut self, inst: &'f Inst) {
        let results = self.cases(inst, &inst.blocks, 0);
        self.bind_all(&inst.results, &results);
    }

    /// A binary search among the blocks, of which the first has the number `first`.
    fn cases(&mut self, inst: &Inst, blocks: &'f [kernel::Block], first: usize) -> Vec<Var> {
        if let [only] = blocks {
            return self.contents(&only.insts, &only.results);
        }
        let (lower, upper) = blocks.split_at(blocks.len() / 2);
        let middle = first + lower.len();
        let arms = [(lower, first), (upper, middle)]
            .map(|(blocks, first)| self.nested(|this| this.cases(inst, blocks, first)));
        let condition = if inst.op == Op::If {
            self.test(inst.operands[0])
        } else {
            let selector = self.reg(inst.operands[0]);
            S::compare(self, selector, middle as i32);
            Condition::Below
        };
        let results = self.fresh_like(&inst.results);
        self.nodes.push(Node::If(If { condition, arms, results: results.clone() }));
        results
    }

    pub(super) fn repeat(&mut self, inst: &'f Inst) {
        let block = &inst.blocks[0];
        let inputs = inst.operands.iter().map(|&operand| self.reg(operand).var).collect();
        let (parameters, results) = (self.fresh_like(&inst.results), self.fresh_like(&inst.results));
        self.bind_all(&block.parameters, &parameters);
        self.bind_all(&inst.results, &results);
        let mut condition = Condition::NotEqual;
        self.loop_depth += 1;
        let body = self.nested(|this| {
            let yields = this.contents(&block.insts, &block.results[1..]);
            condition = this.test(block.results[0]);
            yields
        });
        self.loop_depth -= 1;
        self.nodes.push(Node::Loop(Loop { inputs, parameters, body, condition, results }));
    }

    pub(super) fn return_if(&mut self, condition: Value, result: Option<Value>) {
        let result = result.map(|result| self.reg(result).var);
        let condition = (self.function.constant(condition) != Some(1)).then(|| self.test(condition));
        self.nodes.push(Node::Return(condition, result));
    }
}
