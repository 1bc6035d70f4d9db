//! Calls to outside code, and what else only a process can do.

use iced_x86::Mnemonic::*;
use tensmith_kernel::{Atomic, Inst, Native};

use super::{Reg, Selector};
use crate::Os;
use crate::native::program::Role;
use crate::x86_64::Isa;
use crate::x86_64::instruction::{Address, Instruction, Line, Operand, Prefix};
use crate::x86_64::register::{Argument, R11, RAX, RBX, RCX, RDX, Width, arguments, windows_argument};

impl Selector<'_> {
    pub(super) fn call_outside(&mut self, target: Reg, regs: &[Reg], result: Option<Width>) -> Option<Reg> {
        // Code without AVX is slow while the upper halves are in use.
        let mut lines = Vec::from_iter((self.isa != Isa::Baseline).then(|| Line::new(Vzeroupper, &[])));
        let widths = regs.iter().map(|reg| reg.width);
        let mut places = if self.os == Os::Windows {
            widths.enumerate().map(|(position, width)| windows_argument(position, width)).collect()
        } else {
            // A variadic function reads the number of its float arguments here.
            lines.push(Line::new(Xor, &[Operand::Register(RAX, Width::Dword); 2]));
            arguments(widths)
        };
        places.push(Argument::Register(R11));
        lines.push(Line::new(Call, &[Operand::Register(R11, Width::Qword)]));
        self.invoke(places, &[regs, &[target]].concat(), lines, result)
    }

    pub(super) fn native(&mut self, op: &Native, inst: &Inst) -> Option<Reg> {
        let (regs, result) = self.signature(inst);
        let reg = match op {
            Native::Atomic(op) => self.atomic(*op, &regs),
            Native::Spin => {
                self.push(Pause, &[], Role::Effect);
                return None;
            }
            Native::Cpuid(number) => {
                let (inputs, outputs) = ([(RAX, regs[0].var), (RCX, regs[1].var)], [RAX, RBX, RCX, RDX]);
                self.in_registers(
                    &inputs,
                    vec![Line::new(Cpuid, &[])],
                    &outputs,
                    outputs[*number as usize],
                    Width::Dword,
                )
            }
            Native::Xgetbv => {
                let first = self.integer(0, Width::Dword).var;
                self.in_registers(&[(RCX, first)], vec![Line::new(Xgetbv, &[])], &[RDX], RAX, Width::Dword)
            }
            Native::Symbol(_) | Native::Function(_) | Native::Call => {
                unreachable!("all processors share {op:?}")
            }
        };
        result.map(|_| reg)
    }

    /// As fixed code, since no load is moved across that.
    fn atomic(&mut self, op: Atomic, regs: &[Reg]) -> Reg {
        let (memory, value) =
            (Address::at(RCX, 0).holding(Width::Qword), Operand::Register(RAX, Width::Qword));
        let instruction = match op {
            Atomic::Load => Instruction::new(Mov, &[value, memory]),
            Atomic::Store => Instruction::new(Xchg, &[memory, value]),
            Atomic::Add => Instruction { prefix: Prefix::Lock, ..Instruction::new(Xadd, &[memory, value]) },
        };
        let inputs: Vec<_> = [RCX, RAX].into_iter().zip(regs.iter().map(|reg| reg.var)).collect();
        self.in_registers(&inputs, vec![Line::Instruction(instruction)], &[], RAX, Width::Qword)
    }
}
