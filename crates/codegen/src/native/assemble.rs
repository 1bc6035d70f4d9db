//! Encodes functions, with each jump as short as it can be, and joins them into an object.

use rustc_hash::FxHashMap;
use tensmith_kernel::FunctionId;
use tensmith_kernel::abi::ALIGNMENT;

use super::Architecture;
use super::image::Image;
use super::instruction::{Base, Condition, Instruction, Line};
use super::register::Register;
use crate::{Error, Field, Object, Relocation, Symbol, Target};

const FUNCTION_ALIGNMENT: usize = 16;

pub trait Encode: Architecture {
    /// What lies between functions.
    const TRAP: u8;
    const LOOP_ALIGNMENT: usize;

    fn encode(
        self,
        instruction: &Instruction<Self::Mnemonic, Register>,
        code: &mut Code,
    ) -> Result<(), Error>;

    /// A call to the function with this number.
    fn call(callee: usize, code: &mut Code);

    fn jump_length(condition: Option<Condition>, is_long: bool) -> usize;

    /// There is none if it does not reach. The distance is from its own start.
    fn jump(condition: Option<Condition>, is_long: bool, distance: i64) -> Option<Vec<u8>>;

    fn no_op(most_bytes: usize) -> &'static [u8];
}

#[derive(Clone, Copy)]
pub enum Referent {
    Data,
    Got(usize),
    Function(usize),
    Entry(usize),
}

impl Referent {
    /// There is none for a register.
    pub fn of(base: Base<Register>) -> Option<Self> {
        match base {
            Base::Register(_) => None,
            Base::Data => Some(Self::Data),
            Base::Got(symbol) => Some(Self::Got(symbol)),
            Base::Entry(function) => Some(Self::Entry(function)),
            Base::Slot(_) | Base::Arguments => unreachable!("the frame has been laid out"),
        }
    }
}

#[derive(Clone, Copy)]
struct Reference {
    position: usize,
    field: Field,
    referent: Referent,
    addend: i64,
}

/// Instructions, some of whose fields are yet to be filled.
#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    references: Vec<Reference>,
}

impl Code {
    /// Notes a field that starts `offset` bytes into what is appended next.
    pub fn refer(&mut self, offset: usize, field: Field, referent: Referent, addend: i64) {
        self.references.push(Reference { position: self.bytes.len() + offset, field, referent, addend });
    }

    fn append(&mut self, other: &Self) {
        other.references.iter().for_each(|it| self.refer(it.position, it.field, it.referent, it.addend));
        self.bytes.extend(&other.bytes);
    }
}

enum Piece {
    Code(Code),
    Label(usize),
    Jump { condition: Option<Condition>, label: usize, is_long: bool },
    Align,
}

impl Piece {
    fn length<E: Encode>(&self, position: usize) -> usize {
        match *self {
            Self::Code(ref code) => code.bytes.len(),
            Self::Label(_) => 0,
            Self::Jump { condition, is_long, .. } => E::jump_length(condition, is_long),
            Self::Align => position.next_multiple_of(E::LOOP_ALIGNMENT) - position,
        }
    }
}

pub struct Assembler<E> {
    isa: E,
    text: Code,
    symbols: Vec<Symbol>,
    /// By function, the numbers of the symbols of its code and of its entry.
    functions: Vec<usize>,
    entries: Vec<usize>,
}

impl<E: Encode> Assembler<E> {
    pub fn new(isa: E, functions: usize) -> Self {
        let unknown = vec![usize::MAX; functions];
        Self { isa, text: Code::default(), symbols: Vec::new(), functions: unknown.clone(), entries: unknown }
    }

    pub fn function(&mut self, number: usize, name: &str, lines: &[Line<E::Mnemonic>]) -> Result<(), Error> {
        self.functions[number] = self.symbols.len();
        self.append(name.into(), lines)
    }

    pub fn entry(&mut self, number: usize, name: &str, lines: &[Line<E::Mnemonic>]) -> Result<(), Error> {
        self.entries[number] = self.symbols.len();
        self.append(format!("enter_{name}"), lines)
    }

    fn append(&mut self, name: String, lines: &[Line<E::Mnemonic>]) -> Result<(), Error> {
        let (mut pieces, mut code) = (Vec::new(), Code::default());
        for (number, line) in lines.iter().enumerate() {
            let piece = match *line {
                Line::Instruction(ref instruction) => {
                    self.isa.encode(instruction, &mut code).map(|()| None)?
                }
                Line::Call(callee) => {
                    E::call(callee, &mut code);
                    None
                }
                Line::Label(label) => Some(Piece::Label(label)),
                Line::Jump(_, label) if starts_at(&lines[number + 1..], label) => None,
                Line::Jump(condition, label) => Some(Piece::Jump { condition, label, is_long: false }),
                Line::Align => Some(Piece::Align),
            };
            if let Some(piece) = piece {
                pieces.extend([Piece::Code(std::mem::take(&mut code)), piece]);
            }
        }
        pieces.push(Piece::Code(code));
        let position = self.text.bytes.len().next_multiple_of(FUNCTION_ALIGNMENT);
        self.text.bytes.resize(position, E::TRAP);
        let labels = relax::<E>(&mut pieces, position);
        pieces.iter().try_for_each(|piece| self.write(piece, &labels))?;
        self.symbols.push(Symbol { name, position, bytes: self.text.bytes.len() - position });
        Ok(())
    }

    fn write(&mut self, piece: &Piece, labels: &FxHashMap<usize, usize>) -> Result<(), Error> {
        let start = self.text.bytes.len();
        match *piece {
            Piece::Code(ref code) => self.text.append(code),
            Piece::Label(_) => {}
            Piece::Jump { condition, label, is_long } => {
                let jump = E::jump(condition, is_long, labels[&label] as i64 - start as i64);
                self.text.bytes.extend(jump.ok_or(Error::TooMuchCode)?);
            }
            Piece::Align => {
                while let missing @ 1.. = piece.length::<E>(self.text.bytes.len()) {
                    self.text.bytes.extend(E::no_op(missing));
                }
            }
        }
        Ok(())
    }

    pub fn finish(self, image: Image, exports: &[(String, FunctionId)]) -> Result<Object, Error> {
        let (Code { bytes: mut text, references }, mut relocations) = (self.text, Vec::new());
        for Reference { position, field, referent, addend } in references {
            let mut leave = |target| relocations.push(Relocation { position, field, target, addend });
            let mut fill = |symbol: usize| {
                let address = self.symbols[symbol].position as i64 + addend;
                field.fill(&mut text[position..], position as i64, address).ok_or(Error::TooMuchCode)
            };
            match referent {
                Referent::Function(number) => fill(self.functions[number])?,
                Referent::Entry(number) => fill(self.entries[number])?,
                Referent::Data => leave(Target::Data),
                Referent::Got(symbol) => leave(Target::GotSlot(image.symbols[symbol].clone())),
            }
        }
        let export = |(name, function): &(String, FunctionId)| Symbol {
            name: name.clone(),
            ..self.symbols[self.entries[function.0 as usize]]
        };
        let exports = exports.iter().map(export).collect();
        Ok(Object {
            text,
            data: image.data,
            data_alignment: ALIGNMENT,
            exports,
            functions: self.symbols,
            relocations,
        })
    }
}

fn starts_at<M>(lines: &[Line<M>], label: usize) -> bool {
    let labels =
        lines.iter().map_while(|line| if let Line::Label(label) = line { Some(*label) } else { None });
    labels.into_iter().any(|next| next == label)
}

/// Lengthens jumps until all reach, and gives the labels' positions. None is shortened again, so this ends.
fn relax<E: Encode>(pieces: &mut [Piece], start: usize) -> FxHashMap<usize, usize> {
    loop {
        let (mut labels, mut starts, mut position) =
            (FxHashMap::default(), Vec::with_capacity(pieces.len()), start);
        for piece in &*pieces {
            starts.push(position);
            if let Piece::Label(label) = piece {
                labels.insert(*label, position);
            }
            position += piece.length::<E>(position);
        }
        let mut is_settled = true;
        for (piece, start) in pieces.iter_mut().zip(starts) {
            if let Piece::Jump { condition, label, is_long: is_long @ false } = piece
                && E::jump(*condition, false, labels[label] as i64 - start as i64).is_none()
            {
                (*is_long, is_settled) = (true, false);
            }
        }
        if is_settled {
            return labels;
        }
    }
}
