//! Calls, and the instructions whose registers are fixed.

use tensmith_kernel::abi::ALIGNMENT;
use tensmith_kernel::{Import, Inst, Value};

use super::{Reg, Select, Selector};
use crate::Os;
use crate::native::instruction::{Address, Base, Line};
use crate::native::program::{Fixed, Home, Node, Var};
use crate::native::register::{Argument, Register, Width};

impl<S: Select> Selector<'_, S> {
    /// Code that takes and gives values in these registers, and may change them and `others`.
    pub fn in_registers(
        &mut self,
        inputs: &[(Register, Var)],
        lines: Vec<Line<S::Mnemonic>>,
        others: &[Register],
        output: Register,
        width: Width,
    ) -> Reg {
        let clobbers =
            inputs.iter().map(|input| input.0).chain(others.iter().copied()).chain([output]).collect();
        let inputs = inputs.iter().map(|&(register, var)| (Argument::Register(register), var)).collect();
        let result = self.fresh(width);
        self.nodes.push(Node::Fixed(Fixed { inputs, lines, clobbers, result: Some((output, result.var)) }));
        result
    }

    /// Lines that make a call, once `regs` are in their places.
    pub fn invoke(
        &mut self,
        places: Vec<Argument>,
        regs: &[Reg],
        lines: Vec<Line<S::Mnemonic>>,
        result: Option<Width>,
    ) -> Option<Reg> {
        let inputs = places.into_iter().zip(regs.iter().map(|reg| reg.var)).collect();
        let reg = result.map(|width| self.fresh(width));
        let result = reg.map(|reg| (S::result(reg.width), reg.var));
        self.nodes.push(Node::Fixed(Fixed { inputs, lines, clobbers: S::VOLATILE, result }));
        reg
    }

    /// Its operands, and the width of its result.
    pub fn signature(&mut self, inst: &Inst) -> (Vec<Reg>, Option<Width>) {
        let regs = inst.operands.iter().map(|&operand| self.reg(operand)).collect();
        (regs, inst.results.first().map(|&result| self.width(result)))
    }

    pub(super) fn call(&mut self, callee: usize, inst: &Inst) -> Option<Reg> {
        self.image.reach(callee);
        let (regs, result) = self.signature(inst);
        self.invoke(S::arguments(regs.iter().map(|reg| reg.width)), &regs, vec![Line::Call(callee)], result)
    }

    pub(super) fn symbol(&mut self, name: &str) -> Reg {
        let slot = Base::Got(self.image.symbol(name));
        self.at_home(Home::Memory(Address::new(slot, 0)), Width::Qword)
    }

    pub(super) fn import(&mut self, import: Import, argument: Value) -> Option<Reg> {
        let (argument, is_windows) = (self.reg(argument), self.os == Os::Windows);
        if import == Import::Release {
            let free = self.symbol(if is_windows { "_aligned_free" } else { "free" });
            return S::call_outside(self, free, &[argument], None);
        }
        // C asks for a multiple of the alignment.
        let bytes = S::round_up(self, argument, ALIGNMENT as i64);
        let allocate = self.symbol(if is_windows { "_aligned_malloc" } else { "aligned_alloc" });
        let alignment = self.integer(ALIGNMENT as i64, Width::Qword);
        let arguments = if is_windows { [bytes, alignment] } else { [alignment, bytes] };
        S::call_outside(self, allocate, &arguments, Some(Width::Qword))
    }
}
