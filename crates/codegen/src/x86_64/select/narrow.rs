//! Vectors whose lanes hold bytes or halves, or are bytes or halves in memory.

use iced_x86::Mnemonic::*;
use tensmith_kernel::{Sign, Value};

use super::{Reg, Selector, Source};
use crate::native::program::{Role, Var};
use crate::native::select::widening_shuffle;
use crate::x86_64::instruction::{Address, Extent, Prefix};
use crate::x86_64::register::Width;

/// The part of a vector register that has this many bytes.
fn part(bytes: usize) -> Width {
    let widths = [Width::Single, Width::Double, Width::Xmm, Width::Ymm, Width::Zmm];
    widths.into_iter().find(|width| width.bytes() == bytes).expect("a power of two, from 4 to 64")
}

impl Selector<'_> {
    /// The lanes of the instruction that moves `count` of them, and the mask that it needs if those are more.
    /// Without AVX-512, legalisation has left no count that needs one.
    fn narrow_lanes(&mut self, count: Option<Value>) -> (usize, Option<Var>) {
        let lanes = self.lanes();
        let Some(count) = count else { return (lanes, None) };
        match self.constant_count(count) {
            Some(count) if count == lanes / 2 => (count, None),
            _ => (lanes, Some(self.leading_mask(count).var)),
        }
    }

    pub(super) fn load_narrow(
        &mut self,
        address: Address<Var>,
        (bytes, sign): (usize, Sign),
        count: Option<Value>,
    ) -> Reg {
        let mnemonic = match (bytes, sign) {
            (1, Sign::Signed) => Vpmovsxbd,
            (1, Sign::Unsigned) => Vpmovzxbd,
            (_, Sign::Signed) => Vpmovsxwd,
            (_, Sign::Unsigned) => Vpmovzxwd,
        };
        let (lanes, mask) = self.narrow_lanes(count);
        // A narrower result clears the rest of its register.
        let result = self.fresh(self.vector());
        let source = Source::Memory(address, Extent::Bytes(bytes * lanes));
        self.push(mnemonic, &[result.at(part(4 * lanes)).into(), source], Role::Define);
        self.prefix(mask.map_or(Prefix::None, Prefix::ZeroingMask));
        result
    }

    pub(super) fn store_narrow(
        &mut self,
        address: Address<Var>,
        bytes: usize,
        value: Reg,
        count: Option<Value>,
    ) {
        let (lanes, mask) = self.narrow_lanes(count);
        let (value, stored) = (value.at(part(4 * lanes)), part(bytes * lanes));
        if self.isa.has_avx512() {
            let mnemonic = if bytes == 1 { Vpmovdb } else { Vpmovdw };
            self.push(mnemonic, &[address.holding(stored), value.into()], Role::Effect);
            return self.prefix(mask.map_or(Prefix::None, Prefix::Mask));
        }
        let mut packed = self.shuffle(value, |byte| (byte / bytes * 4 + byte % bytes) as u8 % 16);
        if lanes == 8 {
            let upper = self.lanes_from(packed, 4);
            packed =
                self.combine(if bytes == 1 { Vpunpckldq } else { Vpunpcklqdq }, packed.at(Width::Xmm), upper);
        }
        self.store_whole(address, packed.at(stored));
    }

    pub(super) fn widen_pair(&mut self, vector: Reg, upper: bool, sign: Sign) -> Reg {
        let spread = self.shuffle(vector, widening_shuffle(upper, sign));
        match sign {
            Sign::Unsigned => spread,
            Sign::Signed => self.define(Vpsraw, spread.width, &[spread.into(), Source::Immediate(8)]),
        }
    }

    /// Rearranges each group of 16 bytes alike. `source` tells where a byte comes from.
    fn shuffle(&mut self, vector: Reg, source: impl Fn(usize) -> u8) -> Reg {
        let control = (0..vector.width.bytes()).map(|byte| source(byte % 16)).collect();
        let control = self.pooled(control, vector.width);
        self.combine(Vpshufb, vector, control)
    }
}
