//! What each instruction does to the registers and the memory.

use super::Fault;
use super::memory::Memory;
use super::program::{Routine, Slot, Step, Steps};
use crate::evaluate::{Scalar, add_halves, dot, extend, single, single_bits, widen_pair};
use crate::{Access, Atomic, Binary, Import, Native, Op};

const MOST_LANES: usize = 16;

/// Why a block was not run to its end.
enum Exit {
    Return(Option<i64>),
    Fault(Fault),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct Processor {
    pub registers: Vec<i64>,
    /// Values on their way from some registers to others, which may be the same ones.
    pub moving: Vec<i64>,
    pub memory: Memory,
    pub data: u64,
    pub globals: u64,
    pub index: Scalar,
    pub fused: bool,
}

impl Processor {
    /// Runs a function whose parameters have been set.
    pub fn routine(&mut self, routines: &[Routine], routine: &Routine) -> Result<Option<i64>, Fault> {
        match self.block(routines, &routine.body) {
            Ok(()) => Ok(routine.body.results.first().map(|&result| self.get(result))),
            Err(Exit::Return(result)) => Ok(result),
            Err(Exit::Fault(fault)) => Err(Fault::new(format!("{fault}, in {:?}", routine.name))),
        }
    }

    #[inline]
    fn get(&self, slot: Slot) -> i64 {
        self.registers[slot.first]
    }

    #[inline]
    fn unsigned(&self, slot: Slot) -> u64 {
        self.index.unsigned(self.get(slot))
    }

    #[inline]
    fn set(&mut self, slot: Slot, bits: i64) {
        self.registers[slot.first] = slot.scalar.wrap(bits);
    }

    fn assign(&mut self, targets: &[Slot], sources: &[Slot]) {
        self.moving.clear();
        for source in sources {
            self.moving.extend_from_slice(&self.registers[source.first..][..source.lanes]);
        }
        let mut position = 0;
        for target in targets {
            self.registers[target.first..][..target.lanes]
                .copy_from_slice(&self.moving[position..][..target.lanes]);
            position += target.lanes;
        }
    }

    fn block(&mut self, routines: &[Routine], block: &Steps) -> Result<(), Exit> {
        for step in &block.steps {
            let operands = &step.operands[..];
            match step.op {
                Op::If | Op::Switch => {
                    let selector = self.get(operands[0]);
                    let number =
                        if step.op == Op::If { usize::from(selector == 0) } else { selector as usize };
                    let arm = &step.blocks[number.min(step.blocks.len() - 1)];
                    self.block(routines, arm)?;
                    self.assign(&step.results, &arm.results);
                }
                Op::Loop => self.repeat(routines, step)?,
                Op::Call(callee) => {
                    let callee = &routines[callee.0 as usize];
                    self.assign(&callee.body.parameters, operands);
                    if let Some(result) = self.routine(routines, callee)? {
                        self.set(step.results[0], result);
                    }
                }
                Op::ReturnIf if self.get(operands[0]) != 0 => {
                    return Err(Exit::Return(operands.get(1).map(|&result| self.get(result))));
                }
                Op::ReturnIf | Op::Prefetch => {}
                Op::Load { access, offset } => self.load(access, offset, operands, step.results[0])?,
                Op::Store { access, offset } => self.store(access, offset, operands)?,
                Op::Copy | Op::Fill | Op::Import(_) => self.service(step)?,
                Op::Native(ref op) => self.native(op, step)?,
                _ => self.compute(&step.op, operands, step.results[0])?,
            }
        }
        Ok(())
    }

    fn repeat(&mut self, routines: &[Routine], step: &Step) -> Result<(), Exit> {
        let body = &step.blocks[0];
        self.assign(&body.parameters, &step.operands);
        loop {
            self.block(routines, body)?;
            if self.get(body.results[0]) == 0 {
                self.assign(&step.results, &body.results[1..]);
                return Ok(());
            }
            self.assign(&body.parameters, &body.results[1..]);
        }
    }

    /// Sets each lane of `result` to a function of the registers and the lane's number.
    #[inline]
    fn each_lane(&mut self, result: Slot, value: impl Fn(&[i64], usize) -> i64) {
        for lane in 0..result.lanes {
            self.registers[result.first + lane] = value(&self.registers, lane);
        }
    }

    #[inline]
    fn compute(&mut self, op: &Op, operands: &[Slot], result: Slot) -> Result<(), Fault> {
        // A scalar beside vectors stands for all their lanes.
        let at =
            |registers: &[i64], slot: Slot, lane: usize| registers[slot.first + (lane & (slot.lanes - 1))];
        match (op, operands) {
            (&Op::Binary(op), &[a, b]) => {
                for lane in 0..result.lanes {
                    let (x, y) = (at(&self.registers, a, lane), at(&self.registers, b, lane));
                    let undefined = || Fault::new(format!("{op:?} of {x} and {y} is not defined"));
                    self.registers[result.first + lane] = a.scalar.binary(op, x, y).ok_or_else(undefined)?;
                }
            }
            (Op::MulAdd, &[a, b, c]) => {
                let fused = self.fused && result.lanes > 1;
                self.each_lane(result, |r, lane| {
                    let (x, y, z) =
                        (single(r[a.first + lane]), single(r[b.first + lane]), single(r[c.first + lane]));
                    single_bits(if fused { x.mul_add(y, z) } else { x * y + z })
                });
            }
            (Op::Dot(crate::Dot::Pairs), &[a, _])
                if (0..a.lanes).any(|lane| at(&self.registers, a, lane) & 0x8080_8080 != 0) =>
            {
                return Err(Fault::new("a byte of the first operand of dot_pairs is over 127".into()));
            }
            (Op::AddHalves, &[a, b]) => {
                self.each_lane(result, |r, lane| add_halves(at(r, a, lane), at(r, b, lane)));
            }
            (&Op::Dot(op), &[a, b, ref sum @ ..]) => self.each_lane(result, |r, lane| {
                dot(op, at(r, a, lane), at(r, b, lane), sum.first().map_or(0, |&sum| at(r, sum, lane)))
            }),
            (&Op::WidenPair { upper, sign }, &[a]) => {
                self.each_lane(result, |r, lane| widen_pair(at(r, a, lane), upper, sign));
            }
            (&Op::Compare(op), &[a, b]) => {
                self.each_lane(result, |r, lane| a.scalar.compare(op, at(r, a, lane), at(r, b, lane)).into());
            }
            (&Op::Unary(op), &[a]) => {
                self.each_lane(result, |r, lane| a.scalar.unary(op, at(r, a, lane)).expect("verified"));
            }
            (Op::Select, &[condition, a, b]) => {
                self.each_lane(result, |r, lane| {
                    at(r, if at(r, condition, lane) != 0 { a } else { b }, lane)
                });
            }
            (&Op::Convert(sign), &[a]) => {
                self.each_lane(result, |r, lane| a.scalar.convert(result.scalar, sign, at(r, a, lane)));
            }
            (Op::Bitcast | Op::Splat, &[a]) => {
                self.each_lane(result, |r, lane| result.scalar.wrap(at(r, a, lane)))
            }
            (&Op::Extract(lane), &[a]) => self.set(result, at(&self.registers, a, lane.into())),
            (&Op::Insert(chosen), &[a, b]) => {
                self.each_lane(result, |r, lane| at(r, if lane == chosen.into() { b } else { a }, lane));
            }
            (&Op::Interleave { upper }, &[a, b]) => {
                let first = usize::from(upper) * result.lanes / 2;
                self.each_lane(result, |r, lane| at(r, [a, b][lane % 2], first + lane / 2));
            }
            (&Op::Across(op), &[a]) => self.set(result, across(op, &self.registers[a.first..][..a.lanes])),
            (Op::Any, &[a]) => self.set(result, self.registers[a.first..][..a.lanes].contains(&1).into()),
            (&Op::Data(position), _) => self.set(result, (self.data + u64::from(position)) as i64),
            (Op::Globals, _) => self.set(result, self.globals as i64),
            _ => unreachable!("{op:?} was verified"),
        }
        Ok(())
    }

    /// The lanes that an access moves, and the bytes of each.
    #[inline]
    fn extent(
        &self,
        access: Access,
        value: Slot,
        last: Slot,
    ) -> Result<(std::ops::Range<usize>, usize), Fault> {
        let width = access.narrow().map_or(4, |(bytes, _)| bytes);
        Ok(match access {
            Access::Whole if matches!(value.scalar, Scalar::I64 | Scalar::F64) => (0..1, 8),
            Access::Whole | Access::Byte(_) | Access::Half(_) => (0..value.lanes, width),
            Access::Splat => (0..1, 4),
            Access::Lanes { first, count } => (first.into()..(first + count).into(), 4),
            Access::Partial | Access::PartialByte(_) | Access::PartialHalf(_) => match self.get(last) {
                count @ 1.. => (0..value.lanes.min(count as usize), width),
                count => return Err(Fault::new(format!("a partial access of {count} lanes"))),
            },
        })
    }

    fn load(&mut self, access: Access, offset: u32, operands: &[Slot], result: Slot) -> Result<(), Fault> {
        let last = operands[operands.len() - 1];
        let (lanes, width) = self.extent(access, result, last)?;
        match access {
            _ if access.is_partial() => self.each_lane(result, |_, _| 0),
            Access::Lanes { .. } => self.each_lane(result, |registers, lane| registers[last.first + lane]),
            _ => {}
        }
        let address = self.unsigned(operands[0]).saturating_add(offset.into());
        let bytes = self.memory.bytes(address, lanes.len() * width)?;
        let registers = &mut self.registers[result.first..][..result.lanes];
        match access.narrow() {
            Some((_, sign)) => {
                for (register, part) in registers.iter_mut().zip(bytes.chunks_exact(width)) {
                    *register = extend(u16::from_le_bytes([part[0], part[width - 1]]).into(), width, sign);
                }
            }
            None if width == 8 => registers[0] = i64::from_le_bytes(bytes.as_chunks().0[0]),
            None => {
                for (register, &word) in registers[lanes].iter_mut().zip(bytes.as_chunks().0) {
                    *register = result.scalar.wrap(u32::from_le_bytes(word).into());
                }
            }
        }
        if access == Access::Splat {
            registers.fill(registers[0]);
        }
        Ok(())
    }

    fn store(&mut self, access: Access, offset: u32, operands: &[Slot]) -> Result<(), Fault> {
        let value = operands[1];
        let (lanes, width) = self.extent(access, value, operands[operands.len() - 1])?;
        let address = self.unsigned(operands[0]).saturating_add(offset.into());
        let bytes = self.memory.bytes_mut(address, lanes.len() * width)?;
        for (bytes, register) in bytes.chunks_exact_mut(width).zip(&self.registers[value.first..][lanes]) {
            bytes.copy_from_slice(&register.to_le_bytes()[..width]);
        }
        Ok(())
    }

    /// There is one thread, and no process round it.
    fn native(&mut self, op: &Native, step: &Step) -> Result<(), Fault> {
        let operands = &step.operands[..];
        match op {
            Native::Spin => Ok(()),
            Native::Atomic(Atomic::Load) => self.load(Access::Whole, 0, operands, step.results[0]),
            Native::Atomic(Atomic::Store) => self.store(Access::Whole, 0, operands),
            Native::Atomic(Atomic::Add) => {
                let result = step.results[0];
                self.load(Access::Whole, 0, operands, result)?;
                let before = self.get(result);
                self.set(result, before.wrapping_add(self.get(operands[1])));
                self.store(Access::Whole, 0, &[operands[0], result])?;
                self.set(result, before);
                Ok(())
            }
            _ => Err(Fault::new(format!("{op:?} cannot be interpreted"))),
        }
    }

    /// Does what a host or a C library would.
    fn service(&mut self, step: &Step) -> Result<(), Fault> {
        let argument = |position: usize| self.unsigned(step.operands[position]);
        let first = argument(0);
        match step.op {
            Op::Copy => {
                let (from, length) = (argument(1), argument(2));
                if first.abs_diff(from) < length {
                    return Err(Fault::new(format!(
                        "a copy of {length} bytes from {from:#x} overlaps {first:#x}"
                    )));
                }
                let bytes = self.memory.bytes(from, length as usize)?.to_vec();
                self.memory.bytes_mut(first, bytes.len())?.copy_from_slice(&bytes);
            }
            Op::Fill => {
                let (byte, length) = (argument(1), argument(2));
                self.memory.bytes_mut(first, length as usize)?.fill(byte as u8);
            }
            Op::Import(Import::Release) => self.memory.release(first)?,
            _ => {
                let grows = step.op == Op::Import(Import::Grow);
                let address = if grows { self.memory.grow(first) } else { self.memory.allocate(first) }?;
                self.set(step.results[0], address as i64);
            }
        }
        Ok(())
    }
}

fn across(op: Binary, vector: &[i64]) -> i64 {
    let mut lanes = [0; MOST_LANES];
    lanes[..vector.len()].copy_from_slice(vector);
    let mut half = vector.len() / 2;
    while half > 0 {
        for lane in 0..half {
            lanes[lane] = Scalar::F32.binary(op, lanes[lane], lanes[lane + half]).expect("verified");
        }
        half /= 2;
    }
    lanes[0]
}
