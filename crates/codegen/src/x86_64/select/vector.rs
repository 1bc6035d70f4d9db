//! What is done in the vector registers, to vectors and to floats, and in the mask registers.
//!
//! With AVX-512 a variable may be in any of 32 registers, so only instructions that have an EVEX form are chosen.

use iced_x86::Mnemonic::{self, *};
use tensmith_kernel::{Binary, Compare, Dot, Op, Type, Unary, Value};

use super::{Reg, Selector, Source};
use crate::x86_64::instruction::Prefix;
use crate::x86_64::register::{Class, Width};

/// In a rounding mode: that no inexact result is signalled.
const QUIETLY: i64 = 8;

fn by_width(width: Width, [packed, single, double]: [Mnemonic; 3]) -> Mnemonic {
    match width {
        Width::Single => single,
        Width::Double => double,
        _ => packed,
    }
}

impl Selector<'_> {
    /// `regs` hold the operands.
    pub(super) fn vector_op(&mut self, op: &Op, operands: &[Value], regs: &[Reg], ty: Type) -> Reg {
        let (from, width) = (self.function.ty(operands[0]), Width::of(ty, self.isa));
        match (op, regs) {
            (Op::Unary(Unary::Not), &[mask]) => self.invert(mask),
            (&Op::Unary(op), &[a]) => self.float_unary(op, a),
            (&Op::Binary(op), &[a, b]) if ty.is_float() => self.float_binary(op, a, b),
            (&Op::Binary(op), &[a, _]) if op.is_shift() => {
                let count = self.source(operands[1]);
                self.define(lane_mnemonic(op, width), width, &[a.into(), count])
            }
            (Op::Binary(Binary::Add), _) if let Some(sum) = self.add_products(operands, regs) => sum,
            (&Op::Binary(op), &[a, b]) => self.combine(lane_mnemonic(op, width), a, b),
            (&Op::Compare(op), &[a, b]) if from.is_float() => self.compare_float_lanes(op, a, b),
            (&Op::Compare(op), &[a, b]) => self.compare_integer_lanes(op, a, b),
            (Op::MulAdd, &[a, b, c]) if ty.is_vector() => {
                self.overwrite(Vfmadd231ps, c, &[a.into(), b.into()])
            }
            // Scalars are rounded twice on every target, so that all compute the same indices and scales.
            (Op::MulAdd, &[a, b, c]) => {
                let product = self.combine(Vmulss, a, b);
                self.combine(Vaddss, product, c)
            }
            (Op::Dot(Dot::Bf16), &[a, b, sum]) => self.overwrite(Vdpbf16ps, sum, &[a.into(), b.into()]),
            (Op::Dot(Dot::Bytes), &[a, b, sum]) => self.overwrite(Vpdpbusd, sum, &[a.into(), b.into()]),
            (Op::Dot(Dot::Halves), &[a, b]) => self.combine(Vpmaddwd, a, b),
            (Op::Dot(Dot::Pairs), &[a, b]) => self.combine(Vpmaddubsw, a, b),
            (Op::AddHalves, &[a, b]) => self.combine(Vpaddw, a, b),
            (&Op::WidenPair { upper, sign }, &[a]) => self.widen_pair(a, upper, sign),
            (Op::Select, &[mask, yes, no]) => self.blend(mask, yes, no),
            (Op::Bitcast, &[a]) if ty.is_vector() => a,
            (Op::Bitcast, &[a]) => {
                self.define(if width.bytes() == 4 { Vmovd } else { Vmovq }, width, &[a.into()])
            }
            (Op::Splat, &[a]) => self.splat(a),
            (&Op::Extract(lane), &[a]) => {
                let single = self.lanes_from(a, lane.into()).at(Width::Single);
                if ty.is_float() { single } else { self.define(Vmovd, width, &[single.into()]) }
            }
            (&Op::Insert(lane), &[vector, scalar]) => {
                let everywhere = self.splat(scalar);
                self.blend_lanes(1 << lane, everywhere, vector)
            }
            (&Op::Interleave { upper }, &[a, b]) => self.interleave(a, b, upper),
            (&Op::Across(op), &[a]) => self.across(op, a),
            _ => unreachable!("{op:?} was verified"),
        }
    }

    /// With VNNI, the sum of two vectors is one instruction if either is a dot product of halves.
    fn add_products(&mut self, operands: &[Value], regs: &[Reg]) -> Option<Reg> {
        let products = |side: usize| match self.definition(operands[side]) {
            Some((Op::Dot(Dot::Halves), &[a, b])) => Some(([a, b], regs[1 - side])),
            _ => None,
        };
        let (factors, sum) = (0..2).find_map(products).filter(|_| self.isa.machine().byte_dot)?;
        let factors = factors.map(|factor| self.reg(factor).into());
        Some(self.overwrite(Vpdpwssd, sum, &factors))
    }

    fn float_unary(&mut self, op: Unary, a: Reg) -> Reg {
        let sign = if a.width == Width::Double { i64::MIN } else { i32::MIN.into() };
        // A scalar instruction takes its other lanes from a first source. Any other register would be waited for.
        let mut sources = vec![a.into(); if a.width.is_packed() { 1 } else { 2 }];
        let mode = match op {
            Unary::Neg | Unary::Abs => {
                let (mnemonic, bits) = if op == Unary::Neg { (Vxorps, sign) } else { (Vandps, !sign) };
                let bits = self.float_bits(bits, a.width);
                return self.combine(mnemonic, a, bits);
            }
            Unary::Sqrt => {
                return self.define(by_width(a.width, [Vsqrtps, Vsqrtss, Vsqrtsd]), a.width, &sources);
            }
            Unary::Round => 0,
            Unary::Floor => 1,
            Unary::Ceil => 2,
            Unary::Not => unreachable!("it was verified"),
        };
        sources.push(Source::Immediate(mode | QUIETLY));
        let forms = if self.isa.has_avx512() {
            [Vrndscaleps, Vrndscaless, Vrndscalesd]
        } else {
            [Vroundps, Vroundss, Vroundsd]
        };
        self.define(by_width(a.width, forms), a.width, &sources)
    }

    fn float_binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        let (forms, first, second) = match op {
            Binary::Add => ([Vaddps, Vaddss, Vaddsd], a, b),
            Binary::Sub => ([Vsubps, Vsubss, Vsubsd], a, b),
            Binary::Mul => ([Vmulps, Vmulss, Vmulsd], a, b),
            Binary::Div => ([Vdivps, Vdivss, Vdivsd], a, b),
            // These give their second source for NaN and for equal zeros.
            Binary::Min => ([Vminps, Vminss, Vminsd], b, a),
            Binary::Max => ([Vmaxps, Vmaxss, Vmaxsd], b, a),
            _ => unreachable!("{op:?} was verified"),
        };
        self.combine(by_width(a.width, forms), first, second)
    }

    fn interleave(&mut self, a: Reg, b: Reg, upper: bool) -> Reg {
        if self.isa.has_avx512() {
            let sources = (0..16).map(|lane| lane % 2 * 16 + 8 * i32::from(upper) + lane / 2);
            let sources = self.pooled(sources.flat_map(i32::to_le_bytes).collect(), Width::Zmm);
            return self.overwrite(Vpermt2ps, a, &[sources.into(), b.into()]);
        }
        // These work within groups of four lanes.
        let [low, high] = [Vunpcklps, Vunpckhps].map(|mnemonic| self.combine(mnemonic, a, b).into());
        self.define(Vperm2f128, a.width, &[low, high, Source::Immediate(if upper { 0x31 } else { 0x20 })])
    }

    fn across(&mut self, op: Binary, mut vector: Reg) -> Reg {
        let halves = [(8, Width::Ymm), (4, Width::Xmm), (2, Width::Xmm), (1, Width::Single)];
        for (lane, width) in halves.into_iter().skip(usize::from(!self.isa.has_avx512())) {
            let upper = match width {
                Width::Ymm => self.define(Vextractf32x8, width, &[vector.into(), Source::Immediate(1)]),
                _ => self.lanes_from(vector, lane),
            };
            vector = self.float_binary(op, vector.at(width), upper.at(width));
        }
        vector
    }

    /// Brings a lane to the bottom, and with it those that follow in its group of four.
    pub(super) fn lanes_from(&mut self, vector: Reg, lane: usize) -> Reg {
        let extract = if self.isa.has_avx512() { Vextractf32x4 } else { Vextractf128 };
        let group = match lane / 4 {
            0 => vector.at(Width::Xmm),
            group => self.define(extract, Width::Xmm, &[vector.into(), Source::Immediate(group as i64)]),
        };
        match lane % 4 {
            0 => group,
            lane => self.define(
                Vpermilps,
                Width::Xmm,
                &[group.into(), Source::Immediate(0b11_10_01_00 >> (2 * lane))],
            ),
        }
    }

    pub(super) fn splat(&mut self, scalar: Reg) -> Reg {
        if scalar.width.class() == Class::Vector {
            return self.define(Vbroadcastss, self.vector(), &[scalar.into()]);
        }
        let scalar =
            if self.isa.has_avx512() { scalar } else { self.define(Vmovd, Width::Single, &[scalar.into()]) };
        self.define(Vpbroadcastd, self.vector(), &[scalar.into()])
    }

    pub(super) fn uniform_mask(&mut self, is_set: bool) -> Reg {
        if self.isa.has_avx512() {
            self.constant_mask(if is_set { u16::MAX } else { 0 })
        } else {
            self.float_bits(-i64::from(is_set), Width::Ymm)
        }
    }

    pub(super) fn constant_mask(&mut self, lanes: u16) -> Reg {
        if self.isa.has_avx512() {
            return self.pooled(lanes.to_le_bytes().into(), Width::Mask);
        }
        self.pooled(
            (0..8).flat_map(|lane| (-i32::from(lanes >> lane & 1)).to_le_bytes()).collect(),
            Width::Ymm,
        )
    }

    fn invert(&mut self, mask: Reg) -> Reg {
        if self.isa.has_avx512() {
            return self.define(Knotw, mask.width, &[mask.into()]);
        }
        let ones = self.uniform_mask(true);
        self.combine(Vxorps, mask, ones)
    }

    pub(super) fn compare_float_lanes(&mut self, op: Compare, a: Reg, b: Reg) -> Reg {
        self.define(Vcmpps, Width::of(Type::Mask, self.isa), &[a.into(), b.into(), predicate(op)])
    }

    pub(super) fn compare_integer_lanes(&mut self, op: Compare, a: Reg, b: Reg) -> Reg {
        if self.isa.has_avx512() {
            let mnemonic = if op == Compare::LessUnsigned { Vpcmpud } else { Vpcmpd };
            return self.define(mnemonic, Width::Mask, &[a.into(), b.into(), predicate(op)]);
        }
        let opposite = match op {
            Compare::Equal => return self.combine(Vpcmpeqd, a, b),
            Compare::Less => return self.combine(Vpcmpgtd, b, a),
            Compare::NotEqual => self.combine(Vpcmpeqd, a, b),
            Compare::LessOrEqual => self.combine(Vpcmpgtd, a, b),
            Compare::LessUnsigned => {
                let larger = self.combine(Vpmaxud, a, b);
                self.combine(Vpcmpeqd, larger, a)
            }
        };
        self.invert(opposite)
    }

    pub(super) fn blend(&mut self, mask: Reg, yes: Reg, no: Reg) -> Reg {
        match yes.width {
            Width::Mask => {
                let (yes, no) = (self.combine(Kandw, mask, yes), self.combine(Kandnw, mask, no));
                self.combine(Korw, yes, no)
            }
            Width::Zmm => {
                let result = self.combine(Vblendmps, no, yes);
                self.prefix(Prefix::Mask(mask.var));
                result
            }
            _ => self.define(Vblendvps, yes.width, &[no.into(), yes.into(), mask.into()]),
        }
    }

    /// Takes from `yes` the lanes whose bits are set.
    pub(super) fn blend_lanes(&mut self, lanes: u16, yes: Reg, no: Reg) -> Reg {
        if self.isa.has_avx512() {
            let mask = self.constant_mask(lanes);
            return self.blend(mask, yes, no);
        }
        self.define(Vblendps, yes.width, &[no.into(), yes.into(), Source::Immediate(lanes.into())])
    }
}

/// Floats and integers number them alike.
fn predicate(op: Compare) -> Source {
    Source::Immediate(match op {
        Compare::Equal => 0,
        Compare::Less | Compare::LessUnsigned => 1,
        Compare::LessOrEqual => 2,
        Compare::NotEqual => 4,
    })
}

/// For vectors of integers, and for masks.
fn lane_mnemonic(op: Binary, width: Width) -> Mnemonic {
    match (op, width) {
        (Binary::And, Width::Mask) => Kandw,
        (Binary::Or, Width::Mask) => Korw,
        (Binary::Xor, Width::Mask) => Kxorw,
        (Binary::And, _) => Vandps,
        (Binary::Or, _) => Vorps,
        (Binary::Xor, _) => Vxorps,
        (Binary::Add, _) => Vpaddd,
        (Binary::Sub, _) => Vpsubd,
        (Binary::Mul, _) => Vpmulld,
        (Binary::Min, _) => Vpminsd,
        (Binary::Max, _) => Vpmaxsd,
        (Binary::ShiftLeft, _) => Vpslld,
        (Binary::ShiftRight, _) => Vpsrad,
        (Binary::ShiftRightUnsigned, _) => Vpsrld,
        (Binary::Div | Binary::Rem | Binary::DivUnsigned | Binary::RemUnsigned, _) => {
            unreachable!("it was verified")
        }
    }
}
