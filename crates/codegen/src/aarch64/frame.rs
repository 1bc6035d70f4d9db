//! The stack frame, which ends with the saved registers. A function that calls keeps the chain of frame pointers,
//! which profilers walk, and which macOS and Windows require.

use tensmith_kernel::Type;

use super::Isa;
use super::forms::Mnemonic::{self, *};
use super::instruction::{Address, Instruction, Line, Operand, whole};
use super::operands::encode;
use super::register::{D, FP, LR, SCRATCH, SP, X, arguments, vector};
use crate::Os;
use crate::native::Architecture;
use crate::native::allocate::{Allocated, EXIT};
use crate::native::frame::{Frame, PAGE};
use crate::native::register::{Argument, Register, Width};

const ALIGNMENT: usize = 16;
/// The record that a frame pointer points to.
const RECORD: [(Register, Width); 2] = [(FP, X), (LR, X)];

pub fn enclose(mut function: Allocated<Mnemonic>) -> Vec<Line> {
    let frame = Frame::of::<Isa>(&function, 0);
    let record = RECORD.into_iter().filter(|_| frame.has_call);
    let saved: Vec<_> = record.chain(frame.saved.iter().map(|register| (register, X))).collect();
    let bytes = frame.end.next_multiple_of(ALIGNMENT);
    frame.resolve::<Isa>(&mut function.lines, bytes + room_for(&saved));
    surround(function.lines, &saved, bytes)
}

/// It saves the lower halves of `v8` to `v15`, which outside code expects to keep.
pub fn entry(number: usize, parameters: &[Type], os: Os) -> Vec<Line> {
    let saved: Vec<_> = RECORD.into_iter().chain((8..16).map(|number| (vector(number), D))).collect();
    let places = arguments(parameters.iter().map(|&ty| Isa::Neon.width(ty)));
    let (mut lines, mut incoming, mut bytes) = (Vec::new(), room_for(&saved), 0);
    for (&ty, place) in parameters.iter().zip(places) {
        let Argument::Stack(offset) = place else { continue };
        // Apple packs arguments by their own sizes, where the others give each a word.
        let size = if os == Os::Macos { ty.bits(&Isa::Neon.machine()).div_ceil(8) as usize } else { 8 };
        let (from, through) = (incoming.next_multiple_of(size), Register(9));
        lines.push(Line::new(Ldr, &[whole(through), Address::at(FP, 0).moved(from).holding(X)]));
        lines.push(Isa::store(Address::at(SP, offset), through, X));
        (incoming, bytes) = (from + size, offset as usize + 8);
    }
    lines.push(Line::Call(number));
    surround(lines, &saved, bytes.next_multiple_of(ALIGNMENT))
}

fn room_for(saved: &[(Register, Width)]) -> usize {
    (8 * saved.len()).next_multiple_of(ALIGNMENT)
}

fn adjust(mnemonic: Mnemonic, bytes: usize) -> Option<Line> {
    (bytes > 0).then(|| Line::new(mnemonic, &[whole(SP), whole(SP), Operand::Immediate(bytes as i64)]))
}

/// The body has `bytes` of stack below the saved registers.
fn surround(body: Vec<Line>, saved: &[(Register, Width)], bytes: usize) -> Vec<Line> {
    let places = || {
        saved.iter().enumerate().map(|(word, &(it, width))| (it, Address::at(SP, 0).moved(8 * word), width))
    };
    let mut lines = Vec::from_iter(adjust(Sub, room_for(saved)));
    lines.extend(places().map(|(register, place, width)| Isa::store(place, register, width)));
    lines.extend(
        saved.starts_with(&RECORD).then(|| Line::new(Add, &[whole(FP), whole(SP), Operand::Immediate(0)])),
    );
    for _ in 0..bytes / PAGE {
        lines.extend(adjust(Sub, PAGE));
        lines.push(Isa::store(Address::at(SP, 0), SCRATCH, X));
    }
    lines.extend(adjust(Sub, bytes % PAGE));
    lines.extend(body);
    lines.push(Line::Label(EXIT));
    lines.extend([bytes - bytes % PAGE, bytes % PAGE].into_iter().filter_map(|part| adjust(Add, part)));
    lines.extend(
        places()
            .map(|(it, place, width)| Line::new(Ldr, &[Operand::Register(it, width), place.holding(width)])),
    );
    lines.extend(adjust(Add, room_for(saved)));
    lines.push(Line::new(Ret, &[]));
    in_pairs(lines)
}

/// Joins neighbouring loads, and stores, of neighbouring places.
fn in_pairs(lines: Vec<Line>) -> Vec<Line> {
    let mut joined: Vec<Line> = Vec::with_capacity(lines.len());
    for line in lines {
        if let (Some(Line::Instruction(first)), Line::Instruction(second)) = (joined.last_mut(), &line)
            && let Some(both) = pair(first, second)
        {
            *first = both;
        } else {
            joined.push(line);
        }
    }
    joined
}

fn pair(first: &Instruction, second: &Instruction) -> Option<Instruction> {
    let (mnemonic, a, b, place, next) =
        match (first.mnemonic, &first.operands[..], second.mnemonic, &second.operands[..]) {
            (Ldr, &[a, place], Ldr, &[b, next])
                if a != b && next.registers().all(|it| Some(it) != a.register()) =>
            {
                (Ldp, a, b, place, next)
            }
            (Str, &[place, a], Str, &[next, b]) => (Stp, a, b, place, next),
            _ => return None,
        };
    let (Operand::Register(_, width), Operand::Memory(address, extent)) = (a, place) else { return None };
    let is_possible = next == Operand::Memory(address.moved(width.bytes()), extent)
        && encode(mnemonic, &[a, b, place]).is_some();
    is_possible.then(|| Instruction::new(mnemonic, &[a, b, place]))
}
