//! Addresses, loads and stores.

use iced_x86::Mnemonic::*;
use tensmith_kernel::{Access, Compare, Op, Sign, Type, Value};

use super::{Reg, Selector, Source};
use crate::native::program::{If, Node, Role, Var};
use crate::native::select::MOST_DISPLACEMENT;
use crate::x86_64::instruction::{Address, Base, Condition, Prefix};
use crate::x86_64::register::{Class, Width};

/// What a vector's first lanes are moved in, with the number of lanes.
const PIECES: [(usize, Width); 3] = [(4, Width::Xmm), (2, Width::Double), (1, Width::Single)];

impl Selector<'_> {
    pub(super) fn address(&mut self, value: Value, offset: u32) -> Address<Var> {
        if u64::from(offset) > MOST_DISPLACEMENT {
            let index = Some((self.integer(offset.into(), Width::Qword).var, 1));
            return Address { index, ..Address::at(self.reg(value).var, 0) };
        }
        let mut displacement = offset as i32;
        let mut base = self.without_constants(value, &mut displacement);
        let mut index = None;
        if let Some(terms) = self.address_terms(base) {
            let [a, b] = terms.map(|term| self.without_constants(term, &mut displacement));
            let (a, b) = if self.scaled(a).1 > 1 { (b, a) } else { (a, b) };
            let (b, scale) = self.scaled(b);
            (base, index) = (a, Some((self.reg(b).var, scale)));
        }
        match self.definition(base) {
            Some((&Op::Data(position), _)) if index.is_none() && (0..1 << 20).contains(&displacement) => {
                Address::new(Base::Data, position as i32 + displacement)
            }
            _ => Address { index, ..Address::at(self.reg(base).var, displacement) },
        }
    }

    pub(super) fn load(&mut self, access: Access, offset: u32, operands: &[Value], ty: Type) -> Reg {
        let (address, width) = (self.address(operands[0], offset), Width::of(ty, self.isa));
        if let Some(narrow) = access.narrow().filter(|_| ty.is_vector()) {
            return self.load_narrow(address, narrow, operands.get(1).copied());
        }
        let extension = |sign| if sign == Sign::Signed { Movsx } else { Movzx };
        match access {
            Access::Whole => self.load_whole(address, width),
            Access::Byte(sign) => self.define(extension(sign), width, &[address.holding(Width::Byte)]),
            Access::Half(sign) => self.define(extension(sign), width, &[address.holding(Width::Word)]),
            Access::Splat => self.define(Vbroadcastss, width, &[address.holding(Width::Single)]),
            Access::Partial => self.load_partial(address, operands[1]),
            Access::PartialByte(_) | Access::PartialHalf(_) => unreachable!("they are of vectors"),
            Access::Lanes { first, count } => {
                let (broadcast, piece) =
                    if count == 1 { (Vbroadcastss, Width::Single) } else { (Vbroadcastsd, Width::Double) };
                let (everywhere, others) =
                    (self.define(broadcast, width, &[address.holding(piece)]), self.reg(operands[1]));
                self.blend_lanes(((1 << count) - 1) << first, everywhere, others)
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, offset: u32, operands: &[Value]) {
        let (address, value) = (self.address(operands[0], offset), self.reg(operands[1]));
        if let Some((bytes, _)) = access.narrow().filter(|_| value.width.is_packed()) {
            return self.store_narrow(address, bytes, value, operands.get(2).copied());
        }
        let width = match access {
            Access::Byte(_) => Width::Byte,
            Access::Half(_) => Width::Word,
            Access::Partial => return self.store_partial(address, value, operands[2]),
            Access::Lanes { first, count } => {
                let lanes = self.lanes_from(value, first.into());
                return self
                    .store_whole(address, lanes.at(if count == 1 { Width::Single } else { Width::Double }));
            }
            Access::Whole | Access::Splat => value.width,
            Access::PartialByte(_) | Access::PartialHalf(_) => unreachable!("they are of vectors"),
        };
        match self.function.constant(operands[1]).map(i32::try_from) {
            Some(Ok(number)) if width.class() == Class::General => {
                let unused = 64 - 8 * width.bytes();
                let number = Source::Immediate(i64::from(number) << unused >> unused);
                self.push(Mov, &[address.holding(width), number], Role::Effect);
            }
            _ => self.store_whole(address, value.at(width)),
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.isa.machine().lanes
    }

    pub(super) fn constant_count(&self, count: Value) -> Option<usize> {
        self.function.constant(count).map(|count| count.clamp(0, self.lanes() as i64) as usize)
    }

    /// The mask of the first `count` lanes.
    pub(super) fn leading_mask(&mut self, count: Value) -> Reg {
        if let Some(count) = self.constant_count(count) {
            return self.constant_mask(((1u32 << count) - 1) as u16);
        }
        if let Some(mask) = self.recall(count, Width::of(Type::Mask, self.isa)) {
            return mask;
        }
        let (wanted, lanes) = (self.reg(count), self.lanes() as i32);
        let most = self.integer(lanes.into(), Width::Qword);
        self.compare_integers(wanted, Source::Immediate(lanes.into()));
        let clamped = self.choose(Condition::Less, wanted, most);
        let limit = self.splat(clamped.at(Width::Dword));
        let numbers = self.pooled((0..lanes).flat_map(i32::to_le_bytes).collect(), self.vector());
        let mask = self.compare_integer_lanes(Compare::Less, numbers, limit);
        self.remember(count, mask)
    }

    fn load_partial(&mut self, address: Address<Var>, count: Value) -> Reg {
        let (vector, known) = (self.vector(), self.constant_count(count));
        let mut widths = [(self.lanes(), vector), (8, Width::Ymm)].into_iter().chain(PIECES);
        if let Some((_, width)) = widths.find(|piece| Some(piece.0) == known) {
            // A narrower load clears the rest of its register.
            let loaded = self.load_whole(address, width);
            self.variables[loaded.var.index()].width = vector;
            return loaded.at(vector);
        }
        let mask = self.leading_mask(count);
        if !self.isa.has_avx512() {
            return self.define(Vmaskmovps, vector, &[mask.into(), address.holding(vector)]);
        }
        let loaded = self.load_whole(address, vector);
        self.prefix(Prefix::ZeroingMask(mask.var));
        loaded
    }

    /// AVX's masked store takes dozens of operations on AMD's processors, so it is the last resort.
    fn store_partial(&mut self, address: Address<Var>, value: Reg, count: Value) {
        match self.constant_count(count) {
            Some(count) if count == self.lanes() => self.store_whole(address, value),
            Some(8) => self.store_whole(address, value.at(Width::Ymm)),
            Some(count) if !self.isa.has_avx512() || count.is_power_of_two() => {
                for (lanes, width) in PIECES.into_iter().filter(|piece| count & piece.0 != 0) {
                    let first = count & !(2 * lanes - 1);
                    let piece = self.lanes_from(value, first).at(width);
                    self.store_whole(address.moved(4 * first), piece);
                }
            }
            _ if self.isa.has_avx512() => {
                let mask = self.leading_mask(count);
                self.store_whole(address, value);
                self.prefix(Prefix::Mask(mask.var));
            }
            _ => {
                let arms = [true, false].map(|is_whole| {
                    self.nested(|this| {
                        if is_whole {
                            this.store_whole(address, value);
                        } else {
                            let mask = this.leading_mask(count).into();
                            this.push(
                                Vmaskmovps,
                                &[address.holding(value.width), mask, value.into()],
                                Role::Effect,
                            );
                        }
                        Vec::new()
                    })
                });
                let count = self.reg(count);
                self.compare_integers(count, Source::Immediate(self.lanes() as i64));
                self.nodes.push(Node::If(If {
                    condition: Condition::GreaterOrEqual,
                    arms,
                    results: Vec::new(),
                }));
            }
        }
    }
}
