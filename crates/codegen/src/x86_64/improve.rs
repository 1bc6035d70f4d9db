//! Folds loads into their only users.
//!
//! ```text
//! vmovups a, [i]; vaddps b, a, c   =>   vaddps b, c, [i]
//! ```

use iced_x86::Mnemonic;
use rustc_hash::FxHashMap;

use super::Isa;
use super::instruction::{Address, Extent, Operand, Prefix, memory_move};
use super::register::Width;
use crate::native::program::{self, Block, Node, Role, Var};

type Plain = program::Plain<Mnemonic>;

/// What a variable was loaded from.
#[derive(Clone, Copy)]
struct Load(Address<Var>, Extent);

impl Load {
    fn of(plain: &Plain) -> Option<Self> {
        let instruction = &plain.instruction;
        match (plain.role, &instruction.operands[..], instruction.prefix) {
            (
                Role::Define,
                &[Operand::Register(_, width), Operand::Memory(address, extent)],
                Prefix::None,
            ) => match instruction.mnemonic {
                Mnemonic::Vbroadcastss => Some(Self(address, Extent::Broadcast)),
                mnemonic => (mnemonic == memory_move(width)).then_some(Self(address, extent)),
            },
            _ => None,
        }
    }

    fn operand(self, width: Width) -> Option<Operand<Var>> {
        match self.1 {
            Extent::Broadcast => {
                (width != Width::Double).then(|| Operand::Memory(self.0, Extent::repeated(width)))
            }
            Extent::Bytes(bytes) => (width.bytes() <= bytes).then(|| self.0.holding(width)),
        }
    }
}

/// `uses` counts those of each variable.
pub fn fold_loads(block: &mut Block<Mnemonic>, uses: &mut [u32], isa: Isa) {
    // Since the last node that may have written to memory.
    let mut loads = FxHashMap::default();
    for node in &mut block.nodes {
        node.blocks_mut().iter_mut().for_each(|inner| fold_loads(inner, uses, isa));
        match node {
            Node::Plain(plain) if plain.role != Role::Effect => {
                if let Some(folded) = with_load(plain, &loads, isa) {
                    plain.sources().for_each(|var| uses[var.index()] -= 1);
                    folded.sources().for_each(|var| uses[var.index()] += 1);
                    *plain = folded;
                }
                loads.extend(plain.result().filter(|result| uses[result.index()] == 1).zip(Load::of(plain)));
            }
            _ => loads = FxHashMap::default(),
        }
    }
}

fn with_load(plain: &Plain, loads: &FxHashMap<Var, Load>, isa: Isa) -> Option<Plain> {
    if plain.instruction.has_memory() {
        return None;
    }
    (plain.first_source()..plain.instruction.operands.len()).rev().find_map(|position| {
        let Operand::Register(var, width) = plain.instruction.operands[position] else { return None };
        let operand = loads.get(&var)?.operand(width)?;
        let mut folded = plain.clone();
        folded.instruction.operands[position] = operand;
        let is_possible = folded.variants::<Isa>().any(|variant| variant.is_encodable(isa));
        is_possible.then_some(folded)
    })
}
