//! The stack frame, which ends with the saved registers and the return address.
//!
//! Inside a module the stack pointer is a multiple of 64 at every call, so that vectors spill to aligned slots
//! without a frame pointer. Outside code enters through a stub that aligns it, and that adapts Windows' convention.

use iced_x86::Mnemonic::{self, *};

use super::Isa;
use super::instruction::{Address, Line, Operand, memory_move};
use super::register::{
    Argument, FIRST_VECTOR, RAX, RBP, RDI, RSI, RSP, Register, Width, arguments, windows_argument,
};
use crate::Os;
use crate::native::Architecture;
use crate::native::allocate::{Allocated, EXIT};
use crate::native::frame::{Frame, PAGE};

const ALIGNMENT: usize = 64;
/// Of a caller's stack, which Windows gives to the callee.
const SHADOW_BYTES: usize = 32;

fn whole(register: Register) -> Operand<Register> {
    Operand::Register(register, Width::Qword)
}

fn adjust(mnemonic: Mnemonic, bytes: usize) -> Option<Line> {
    (bytes > 0).then(|| Line::new(mnemonic, &[whole(RSP), Operand::Immediate(bytes as i64)]))
}

fn load(register: Register, address: Address<Register>, width: Width) -> Line {
    Line::new(memory_move(width), &[Operand::Register(register, width), address.holding(width)])
}

pub fn enclose(mut function: Allocated<Mnemonic>, os: Os) -> Vec<Line> {
    let frame = Frame::of::<Isa>(&function, if os == Os::Windows { SHADOW_BYTES } else { 0 });
    let pushed = 8 * frame.saved.len() + 8;
    let needs_frame = frame.end > 0 || frame.has_call;
    let bytes = if needs_frame { (frame.end + pushed).next_multiple_of(ALIGNMENT) - pushed } else { 0 };
    frame.resolve::<Isa>(&mut function.lines, bytes + pushed);

    let mut lines: Vec<_> = frame.saved.iter().map(|register| Line::new(Push, &[whole(register)])).collect();
    for _ in 0..bytes / PAGE {
        lines.extend(adjust(Sub, PAGE));
        lines.push(Line::new(Test, &[Address::at(RSP, 0).holding(Width::Qword), whole(RSP)]));
    }
    lines.extend(adjust(Sub, bytes % PAGE));
    lines.extend(function.lines);
    lines.push(Line::Label(EXIT));
    lines.extend(adjust(Add, bytes));
    lines.extend(frame.saved.iter().rev().map(|register| Line::new(Pop, &[whole(register)])));
    lines.push(Line::new(Ret, &[]));
    lines
}

/// The registers that only Windows preserves, and where the stub keeps them.
fn preserved_by_windows(isa: Isa) -> Vec<(Register, Address<Register>, Width)> {
    let vectors =
        (6..16).filter(|_| isa != Isa::Baseline).map(|number| (Register(FIRST_VECTOR + number), Width::Xmm));
    let all = [(RSI, Width::Qword), (RDI, Width::Qword)].into_iter().chain(vectors);
    (1..)
        .zip(all)
        .map(|(place, (register, width))| (register, Address::at(RBP, -16 * place), width))
        .collect()
}

pub fn entry(number: usize, parameters: &[Width], isa: Isa, os: Os) -> Vec<Line> {
    let (places, incoming) = (arguments(parameters.iter().copied()), Address::at(RBP, 16));
    let saved = if os == Os::Windows { preserved_by_windows(isa) } else { Vec::new() };
    let on_stack = places.iter().filter(|place| matches!(place, Argument::Stack(_))).count();
    let mut lines = vec![Line::new(Push, &[whole(RBP)]), Line::new(Mov, &[whole(RBP), whole(RSP)])];
    lines.extend(adjust(Sub, 16 * saved.len() + 8 * on_stack));
    lines.push(Line::new(And, &[whole(RSP), Operand::Immediate(-(ALIGNMENT as i64))]));
    lines.extend(saved.iter().map(|&(register, address, width)| Isa::store(address, register, width)));
    for (position, &width) in parameters.iter().enumerate().filter(|_| os == Os::Windows) {
        // With these in their shadows, all the arguments lie in a row.
        if let Argument::Register(register) = windows_argument(position, width) {
            lines.push(Isa::store(incoming.moved(8 * position), register, width));
        }
    }
    for (position, (&place, &width)) in places.iter().zip(parameters).enumerate().rev() {
        match place {
            Argument::Register(register) if os == Os::Windows => {
                lines.push(load(register, incoming.moved(8 * position), width));
            }
            Argument::Register(_) => {}
            Argument::Stack(offset) => {
                let from = incoming.moved(if os == Os::Windows { 8 * position } else { offset as usize });
                lines.push(load(RAX, from, Width::Qword));
                lines.push(Isa::store(Address::at(RSP, offset), RAX, Width::Qword));
            }
        }
    }
    lines.push(Line::Call(number));
    // The caller may be code without AVX, which is slow while the upper halves are in use.
    lines.extend((isa != Isa::Baseline).then(|| Line::new(Vzeroupper, &[])));
    lines.extend(saved.iter().map(|&(register, address, width)| load(register, address, width)));
    lines.extend([
        Line::new(Mov, &[whole(RSP), whole(RBP)]),
        Line::new(Pop, &[whole(RBP)]),
        Line::new(Ret, &[]),
    ]);
    lines
}
