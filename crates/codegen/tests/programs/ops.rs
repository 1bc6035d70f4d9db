//! Every op at every type that the verifier allows, on all combinations of edge values.

use tensmith_kernel::{
    Access, Binary, Compare, Dot, Emitter, ModuleBuilder, Op, Sign, Type, Unary, Val, math, verify,
};

use super::{Target, canonical, pattern, program};

pub fn types(target: &dyn Target) -> Vec<Type> {
    use Type::*;
    [Bool, I32, I64, Index, F32, F64, VecI32, VecF32, Mask].into_iter().filter(|&ty| target.has(ty)).collect()
}

/// Bytes that hold a value of any type.
pub const CELL: usize = 64;

#[derive(Clone, Debug)]
pub struct Signature {
    pub op: Op,
    pub operands: Vec<Type>,
    pub result: Type,
}

fn pure_ops(lanes: usize) -> Vec<(Op, usize)> {
    use {Binary::*, Compare::*, Unary::*};
    let arithmetic = [Add, Sub, Mul, Div, Rem, DivUnsigned, RemUnsigned, Min, Max];
    let bitwise = [And, Or, Xor, ShiftLeft, ShiftRight, ShiftRightUnsigned];
    let mut ops = vec![(Op::MulAdd, 3), (Op::Select, 3), (Op::Bitcast, 1), (Op::Splat, 1), (Op::Any, 1)];
    ops.extend([Neg, Abs, Sqrt, Floor, Ceil, Round, Not].map(|op| (Op::Unary(op), 1)));
    ops.extend(arithmetic.into_iter().chain(bitwise).map(|op| (Op::Binary(op), 2)));
    ops.extend([Equal, NotEqual, Less, LessOrEqual, LessUnsigned].map(|op| (Op::Compare(op), 2)));
    ops.extend([Sign::Signed, Sign::Unsigned].map(|sign| (Op::Convert(sign), 1)));
    ops.push((Op::Dot(Dot::Bf16), 3));
    ops.extend(arithmetic.map(|op| (Op::Across(op), 1)));
    ops.extend((0..lanes as u8).flat_map(|lane| [(Op::Extract(lane), 1), (Op::Insert(lane), 2)]));
    ops.extend([(Op::Dot(Dot::Bytes), 3), (Op::Dot(Dot::Halves), 2)]);
    ops.extend([(Op::Dot(Dot::Pairs), 2), (Op::AddHalves, 2)]);
    ops.extend([false, true].map(|upper| (Op::Interleave { upper }, 2)));
    for sign in [Sign::Signed, Sign::Unsigned] {
        ops.extend([false, true].map(|upper| (Op::WidenPair { upper, sign }, 1)));
    }
    ops
}

/// Every list of `length` items.
fn tuples<T: Copy>(items: &[T], length: usize) -> Vec<Vec<T>> {
    (0..length).fold(vec![Vec::new()], |lists, _| {
        lists.iter().flat_map(|list| items.iter().map(move |&item| [list, &[item][..]].concat())).collect()
    })
}

/// All that compute without touching memory.
pub fn signatures(target: &dyn Target) -> Vec<Signature> {
    let is_valid = |signature: &Signature| {
        let builder = ModuleBuilder::new(target.machine());
        builder.procedure("try", |e| {
            let operands: Vec<_> = signature.operands.iter().map(|&ty| e.bits(ty, 1)).collect();
            let result = e.inst(signature.op.clone(), &operands, Some(signature.result));
            store(e.index(0), 0, result.unwrap());
        });
        verify(&builder.finish()).is_ok()
    };
    let candidates = pure_ops(target.machine().lanes).into_iter().flat_map(|(op, arity)| {
        let signature =
            move |types: Vec<_>| Signature { op: op.clone(), result: types[0], operands: types[1..].into() };
        tuples(&types(target), arity + 1).into_iter().map(signature)
    });
    candidates.filter(is_valid).collect()
}

impl Signature {
    /// Emits the op, after changing operands that it is not defined for. `shift` is the count for a vector.
    pub fn apply<'e>(&self, e: &'e Emitter, operands: &[Val<'e>], shift: i64) -> Val<'e> {
        let mut operands = operands.to_vec();
        let bits = i64::from(self.result.bits(e.machine()));
        match (&self.op, &mut operands[..]) {
            (Op::Binary(op), [a, b]) if op.is_shift() => {
                *b = if a.ty().is_vector() { b.like(shift) } else { *b & (bits - 1) };
            }
            (Op::Binary(Binary::Div | Binary::Rem), [a, b]) if !a.ty().is_float() => {
                *b = (b.eq(0) | (b.eq(-1) & a.eq(-1i64 << (bits - 1)))).select(b.like(1), *b);
            }
            (Op::Binary(Binary::DivUnsigned | Binary::RemUnsigned), [_, b]) => {
                *b = b.eq(0).select(b.like(1), *b)
            }
            (Op::Dot(Dot::Pairs), [a, _]) => *a = *a & 0x7f7f_7f7f,
            (Op::Bitcast, [a]) => *a = canonical(*a),
            (Op::Dot(Dot::Bf16), [a, b, _]) => [*a, *b] = [*a, *b].map(canonical),
            _ => {}
        }
        e.inst(self.op.clone(), &operands, Some(self.result)).unwrap()
    }
}

/// The type in which a value is kept in memory.
fn stored(ty: Type) -> Type {
    match ty {
        Type::Bool => Type::I32,
        Type::Mask => Type::VecI32,
        _ => ty,
    }
}

pub fn load(address: Val<'_>, offset: usize, ty: Type) -> Val<'_> {
    let value = address.load(stored(ty), offset);
    if ty.lane() == Type::Bool { (value & 1).ne(0) } else { value }
}

pub fn store<'e>(address: Val<'e>, offset: usize, value: Val<'e>) {
    let value = match value.ty() {
        Type::Bool => value.to(Type::I32),
        Type::Mask => value.select(value.emitter().bits(Type::VecI32, 7), 2),
        _ => canonical(value),
    };
    address.store(offset, value);
}

pub fn edges(ty: Type) -> Vec<i64> {
    let two = |power| 2f64.powi(power);
    let magnitudes =
        [0.0, 0.5, 1.0, 1.1, 2.5, 3.5, 1e-40, 1e-310, two(31), two(32), two(63), two(64), 3e38, 1e308];
    let floats = magnitudes.into_iter().chain([f64::INFINITY]).flat_map(|x| [x, -x]).chain([f64::NAN]);
    match ty.lane() {
        Type::Bool => vec![0, 1],
        Type::F32 => floats.map(|x| (x as f32).to_bits().into()).collect(),
        Type::F64 => floats.map(|x| x.to_bits() as i64).collect(),
        Type::I64 => {
            vec![0, 1, -1, 7, -7, 63, 1 << 31, (1 << 32) + 5, (1 << 60) + (1 << 36) + 1, i64::MAX, i64::MIN]
        }
        _ => vec![0, 1, -1, 2, 7, -7, 31, 255, (1 << 24) + 1, i32::MAX.into(), i32::MIN.into()],
    }
}

/// Records of the operands and a cell for the result. A vector's lanes come from different combinations.
fn records(types: &[Type]) -> Vec<u8> {
    let edges: Vec<_> = types.iter().map(|&ty| edges(ty)).collect();
    let count: usize = edges.iter().map(Vec::len).product();
    let mut bytes = Vec::new();
    for record in 0..count {
        let mut period = 1;
        for (ty, edges) in types.iter().zip(&edges) {
            let lane = |lane: usize| edges[(record + lane * record / 3) / period % edges.len()];
            if ty.is_vector() {
                bytes.extend((0..CELL / 4).flat_map(|number| (lane(number) as u32).to_le_bytes()));
            } else {
                bytes.extend([lane(0).to_le_bytes(); CELL / 8].as_flattened());
            }
            period *= edges.len();
        }
        bytes.extend([0; CELL]);
    }
    bytes
}

pub fn every_op_at_every_type(target: &dyn Target) {
    let (machine, signatures) = (target.machine(), signatures(target));
    let expected = if target.has(Type::VecF32) {
        222 + 4 * machine.lanes + usize::from(machine.bf16_dot) + usize::from(machine.has_pair_dot())
    } else {
        88
    };
    assert_eq!(signatures.len(), expected);
    for signature in &signatures {
        let buffer = records(&signature.operands);
        let arity = signature.operands.len();
        let is_shift = matches!(signature.op, Op::Binary(op) if op.is_shift());
        for &shift in if is_shift { &[0, 1, 23, 31][..] } else { &[0] } {
            let module = program(machine, |e, base| {
                e.for_range(0, buffer.len(), (arity + 1) * CELL, |position| {
                    let record = base + position;
                    let types = signature.operands.iter().enumerate();
                    let operands: Vec<_> =
                        types.map(|(number, &ty)| load(record, number * CELL, ty)).collect();
                    store(record, arity * CELL, signature.apply(e, &operands, shift));
                });
            });
            target.check(&module, &buffer);
        }
    }
}

/// Constants become immediates and memory operands, and change how integers are multiplied and divided.
pub fn every_op_with_a_constant(target: &dyn Target) {
    let signatures = signatures(target).into_iter().filter(|signature| signature.operands.len() == 2);
    for (signature, position) in signatures.flat_map(|signature| [(signature.clone(), 0), (signature, 1)]) {
        let (ty, other) = (signature.operands[position], signature.operands[1 - position]);
        let mut constants = edges(ty);
        if ty.is_integer() {
            constants.extend([3, 5, 6, 9, 10, 64, 127, 128, -128, -129, 641, 1 << 30]);
        }
        let divides = matches!(
            signature.op,
            Op::Binary(Binary::Div | Binary::Rem | Binary::DivUnsigned | Binary::RemUnsigned)
        );
        let inputs = records(&[other]);
        let module = program(target.machine(), |e, base| {
            e.for_range(0, inputs.len(), 2 * CELL, |offset| {
                for (number, &bits) in constants.iter().enumerate() {
                    let mut operands = [load(base + offset, 0, other); 2];
                    operands[position] = e.bits(ty, bits);
                    // What `apply` does to a divisor would hide that it is a constant.
                    let result = match position {
                        1 if divides && !matches!(bits, 0 | -1) => {
                            e.inst(signature.op.clone(), &operands, Some(ty)).unwrap()
                        }
                        _ => signature.apply(e, &operands, bits & 31),
                    };
                    store(base + offset, (number + 1) * inputs.len(), result);
                }
            });
        });
        target.check(&module, &inputs.repeat(constants.len() + 1));
    }
}

pub fn constants_of_every_type(target: &dyn Target) {
    for ty in types(target) {
        let edges = edges(ty);
        let module = program(target.machine(), |e, base| {
            edges.iter().enumerate().for_each(|(number, &bits)| store(base, number * CELL, e.bits(ty, bits)));
        });
        target.check(&module, &vec![0xaa; edges.len() * CELL]);
    }
}

pub fn every_access(target: &dyn Target) {
    let signs = [Sign::Signed, Sign::Unsigned];
    let narrow = signs.into_iter().flat_map(|sign| [Access::Byte(sign), Access::Half(sign)]);
    let whole = types(target).into_iter().filter(|ty| ty.lane() != Type::Bool).map(|ty| (Access::Whole, ty));
    let splats =
        [Type::VecF32, Type::VecI32].into_iter().filter(|&ty| target.has(ty)).map(|ty| (Access::Splat, ty));
    for (access, ty) in narrow.map(|access| (access, Type::I32)).chain(whole).chain(splats) {
        let module = program(target.machine(), |e, base| {
            for offset in 0..8 {
                let value = base.load_as(access, ty, offset);
                base.store((2 * offset + 2) * CELL, value);
                let access = if access == Access::Splat { Access::Whole } else { access };
                base.store_as(access, (2 * offset + 3) * CELL + 1, value);
                base.store_as(access, (offset + 20) * CELL, e.bits(ty, 0x7654 - 0x1f2f3 * offset as i64));
            }
        });
        target.check(&module, &pattern(28 * CELL));
    }
}

/// 0 if it has no vectors.
fn lanes(target: &dyn Target) -> usize {
    if target.has(Type::VecF32) { target.machine().lanes } else { 0 }
}

pub fn single_lanes_and_pairs(target: &dyn Target) {
    let firsts = |count: u8| (0..lanes(target) as u8).step_by(count.into()).map(move |first| (first, count));
    for (first, count) in firsts(1).chain(firsts(2)) {
        let access = Access::Lanes { first, count };
        let module = program(target.machine(), |e, base| {
            for (cell, others) in [(1, base.load(Type::VecI32, 0)), (2, e.bits(Type::VecI32, 0))] {
                let loaded = e.inst(Op::Load { access, offset: 5 }, &[base, others], Some(Type::VecI32));
                base.store(cell * CELL, loaded.unwrap());
            }
            base.store_as(access, 3 * CELL, base.load(Type::VecI32, 0));
        });
        target.check(&module, &pattern(4 * CELL));
    }
}

pub fn partial_accesses_at_the_end_of_memory(target: &dyn Target) {
    let (lanes, most) = (lanes(target), target.machine().largest_index() as usize);
    let counts = (1..=lanes).chain([lanes + 1, 256, most / 2 + 2, most]).filter(|_| lanes > 0);
    for (count, known) in counts.flat_map(|count| [(count, true), (count, false)]) {
        let module = program(target.machine(), |e, base| {
            let count = if known { e.index(count) } else { base.load(Type::Index, 0) };
            let loaded = base.load_lanes(2 * CELL, count);
            base.store(CELL, loaded);
            base.store_lanes(2 * CELL, count, -loaded);
        });
        let floats =
            |sign: f32| (1..=count.min(lanes)).flat_map(move |lane| (sign * lane as f32).to_le_bytes());
        let mut buffer = [(count as u64).to_le_bytes(); CELL / 8].concat();
        buffer.extend([0; CELL].into_iter().chain(floats(1.0)));
        let (_, after) = target.check(&module, &buffer);
        let expected: Vec<u8> = floats(1.0).chain([0; CELL]).take(CELL).chain(floats(-1.0)).collect();
        assert_eq!(after[CELL..], expected);
    }
}

pub fn copies_and_fills_of_every_small_size(target: &dyn Target) {
    for length in 0..70 {
        let copy = program(target.machine(), |e, base| e.copy(base + (length + 1), base, length));
        let buffer = pattern(2 * length + 1);
        assert_eq!(target.check(&copy, &buffer).1, [&buffer[..=length], &buffer[..length]].concat());
        let fill = program(target.machine(), |e, base| e.fill(base + 1, 0x9c, length));
        assert_eq!(target.check(&fill, &buffer[..=length]).1, [&buffer[..1], &vec![0x9c; length]].concat());
    }
}

pub fn mathematical_functions(target: &dyn Target) {
    fn all(x: Val<'_>) -> Vec<Val<'_>> {
        let unary = [math::exp, math::log, math::tanh, math::erf, math::sigmoid, math::sin, math::cos];
        let y = x.abs().unary(Unary::Sqrt) * 0.3;
        let others = [math::exp_non_positive(-x.abs()), math::pow(x, y), math::remainder(x, y)];
        unary.map(|function| function(x)).into_iter().chain(others).collect()
    }

    for ty in types(target).into_iter().filter(|ty| ty.is_float()) {
        let mut random = fastrand::Rng::with_seed(1);
        let inputs = [records(&[ty]), (0..300 * 2 * CELL).map(|_| random.u8(..)).collect()].concat();
        let mut count = 0;
        let module = program(target.machine(), |e, base| {
            e.for_range(0, inputs.len(), 2 * CELL, |offset| {
                for result in all(load(base + offset, 0, ty)) {
                    count += 1;
                    store(base + offset, count * inputs.len(), result);
                }
            });
        });
        target.check(&module, &inputs.repeat(count + 1));
    }
}
