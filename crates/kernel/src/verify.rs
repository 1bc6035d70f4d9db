//! Checks that a module means something: every op has the types that it is defined for, every value is defined
//! once and before its uses, and calls go to earlier functions.

use rustc_hash::FxHashSet;
use tensmith_target::Heap;

use crate::text::op_name;
use crate::{
    Access, Atomic, Binary, Block, Compare, Dot, Function, Import, Inst, Module, Native, Op, Type, Unary,
    Value,
};

/// A fault in a module or in its text, which is a bug in whatever wrote it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

type Check = Result<(), String>;

pub fn verify(module: &Module) -> Result<(), Error> {
    let machine = &module.machine;
    if ![4, 8].contains(&machine.index_bytes) || ![4, 8, 16].contains(&machine.lanes) {
        return Err(Error(format!("no such machine: {machine:?}")));
    }
    for (number, function) in module.functions.iter().enumerate() {
        let scope = vec![Scope::Undefined; function.values.len()];
        let mut verifier = Verifier { module, callees: &module.functions[..number], function, scope };
        verifier
            .function()
            .map_err(|fault| Error(format!("in function @{number} {:?}: {fault}", function.name)))?;
    }
    let mut names = FxHashSet::default();
    for (name, function) in &module.exports {
        if function.0 as usize >= module.functions.len() {
            return Err(Error(format!("the export {name:?} names no function")));
        }
        if !names.insert(name) {
            return Err(Error(format!("{name:?} is exported twice")));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Visible,
    Ended,
}

struct Verifier<'m> {
    module: &'m Module,
    callees: &'m [Function],
    function: &'m Function,
    scope: Vec<Scope>,
}

impl Verifier<'_> {
    fn function(&mut self) -> Check {
        let body = &self.function.body;
        let (parameters, results) = (self.types(&body.parameters)?, self.types(&body.results)?);
        if results.len() > 1 || parameters.iter().chain(&results).any(|ty| ty.is_vector()) {
            return Err(format!(
                "it must take scalars and return at most one, not {parameters:?} -> {results:?}"
            ));
        }
        self.block(body)
    }

    fn types(&self, values: &[Value]) -> Result<Vec<Type>, String> {
        let ty = |value: &Value| self.function.values.get(value.index()).map(|info| info.ty);
        values.iter().map(|value| ty(value).ok_or_else(|| format!("v{} does not exist", value.0))).collect()
    }

    fn define(&mut self, values: &[Value]) -> Check {
        for &value in values {
            if self.function.constant(value).is_some() || self.scope[value.index()] != Scope::Undefined {
                return Err(format!("v{} is defined twice", value.0));
            }
            self.scope[value.index()] = Scope::Visible;
        }
        Ok(())
    }

    fn uses(&self, values: &[Value]) -> Check {
        for &value in values {
            let ty = self.function.ty(value);
            let fault = match (self.function.constant(value), self.scope[value.index()]) {
                (Some(bits), _) if bits == ty.normalize(bits, &self.module.machine) => continue,
                (Some(_), _) => "is a constant that does not fit its type",
                (None, Scope::Visible) => continue,
                (None, Scope::Undefined) => "is used before it is defined",
                (None, Scope::Ended) => "is used outside the block that defines it",
            };
            return Err(format!("v{} {fault}", value.0));
        }
        Ok(())
    }

    /// The block's parameters and results are known to exist.
    fn block(&mut self, block: &Block) -> Check {
        self.define(&block.parameters)?;
        for inst in &block.insts {
            let locate = |fault: String| format!("at `{}`: {fault}", describe(inst));
            self.inst(inst).map_err(locate)?;
            inst.blocks.iter().try_for_each(|inner| self.block(inner))?;
            self.define(&inst.results).map_err(locate)?;
        }
        self.uses(&block.results).map_err(|fault| format!("at the end of a block: {fault}"))?;
        for value in block.parameters.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)) {
            self.scope[value.index()] = Scope::Ended;
        }
        Ok(())
    }

    fn inst(&self, inst: &Inst) -> Check {
        let (operands, results) = (self.types(&inst.operands)?, self.types(&inst.results)?);
        self.uses(&inst.operands)?;
        if matches!(inst.op, Op::If | Op::Switch | Op::Loop) {
            return self.control(inst, &operands, &results);
        }
        self.references(inst)?;
        let fits = results.len() <= 1 && self.fits(&inst.op, &operands, results.first().copied());
        if !fits || !inst.blocks.is_empty() {
            return Err(format!("the op is not defined for {operands:?} -> {results:?}"));
        }
        Ok(())
    }

    fn control(&self, inst: &Inst, operands: &[Type], results: &[Type]) -> Check {
        let (fits, parameters, condition) = match inst.op {
            Op::If => (operands == [Type::Bool] && inst.blocks.len() == 2, &[][..], None),
            Op::Switch => (operands == [Type::I32] && !inst.blocks.is_empty(), &[][..], None),
            _ => (operands == results && inst.blocks.len() == 1, results, Some(Type::Bool)),
        };
        if !fits {
            let count = inst.blocks.len();
            return Err(format!("the op is not defined for {operands:?} -> {results:?} with {count} blocks"));
        }
        let yields: Vec<Type> = condition.into_iter().chain(results.iter().copied()).collect();
        for block in &inst.blocks {
            let (takes, gives) = (self.types(&block.parameters)?, self.types(&block.results)?);
            if takes != parameters || gives != yields {
                return Err(format!("a block is {takes:?} -> {gives:?}, not {parameters:?} -> {yields:?}"));
            }
        }
        Ok(())
    }

    /// Checks what an instruction needs beside its types.
    fn references(&self, inst: &Inst) -> Check {
        let machine = &self.module.machine;
        let fault = match (&inst.op, &inst.operands[..]) {
            (Op::Native(Native::Atomic(_) | Native::Symbol(_) | Native::Call), _)
                if machine.heap == Heap::Shared =>
            {
                return Ok(());
            }
            (Op::Native(_), _) if machine.heap != Heap::Libc => "this machine runs no native code",
            (Op::Dot(Dot::Pairs), _) if !machine.has_pair_dot() => "this machine has no products of pairs",
            (Op::Dot(Dot::Bf16), _) if !machine.bf16_dot => "this machine has no products of bfloat16",
            (Op::Call(callee) | Op::Native(Native::Function(callee)), _)
                if callee.0 as usize >= self.callees.len() =>
            {
                "only earlier functions can be called"
            }
            (&Op::Data(position), _) if position as usize > self.module.data.len() => "the data is shorter",
            (Op::Import(import), _) if (*import == Import::Grow) != machine.is_virtual() => {
                "this machine's heap has no such import"
            }
            (&Op::Extract(lane) | &Op::Insert(lane), _) if lane as usize >= machine.lanes => "no such lane",
            (Op::Binary(op), &[value, count]) if op.is_shift() => {
                let ty = self.function.ty(value);
                match self.function.constant(count) {
                    None if ty.is_vector() => "a vector's shift count must be a constant",
                    Some(count) if count as u64 >= ty.bits(machine).into() => "the count is out of range",
                    _ => return Ok(()),
                }
            }
            _ => return Ok(()),
        };
        Err(fault.into())
    }

    fn fits(&self, op: &Op, operands: &[Type], result: Option<Type>) -> bool {
        use Type::*;
        match (op, operands, result) {
            (Op::Unary(Unary::Not), &[a], Some(r)) => a == r && a.lane() == Bool,
            (Op::Unary(_), &[a], Some(r)) => a == r && a.is_float(),
            (&Op::Binary(op), &[a, b], Some(r)) => a == r && binary_fits(op, a, b),
            (&Op::Compare(op), &[a, b], Some(r)) => {
                a == b && r == if a.is_vector() { Mask } else { Bool } && compare_fits(op, a)
            }
            (Op::MulAdd, &[a, b, c], Some(r)) => [a, b, c] == [r; 3] && r.lane() == F32,
            (Op::Select, &[c, a, b], Some(r)) => {
                [a, b] == [r; 2] && (c == Bool || c == Mask && r.is_vector())
            }
            (Op::Convert(crate::Sign::Signed), [VecI32], Some(VecF32))
            | (Op::Convert(crate::Sign::Signed), [VecF32], Some(VecI32)) => true,
            (Op::Convert(_), &[a], Some(r)) => a != r && r != Bool && !a.is_vector() && !r.is_vector(),
            (Op::Bitcast, &[a], Some(r)) => a.twin() == Some(r),
            (Op::Splat, &[a], Some(r)) | (Op::Extract(_), &[r], Some(a)) => {
                a != Bool && a.vector() == Some(r)
            }
            (Op::Insert(_), &[a, b], Some(r)) => a == r && b != Bool && b.vector() == Some(r),
            (Op::Across(op), [VecF32], Some(F32)) => {
                matches!(op, Binary::Add | Binary::Mul | Binary::Min | Binary::Max)
            }
            (&Op::Load { access, .. }, [Index, rest @ ..], Some(r)) => {
                let merged = matches!(access, Access::Lanes { .. });
                self.access_fits(access, r) && if merged { rest == [r] } else { rest == counts(access) }
            }
            (&Op::Store { access, .. }, [Index, value, rest @ ..], None) => {
                access != Access::Splat && self.access_fits(access, *value) && rest == counts(access)
            }
            (Op::Call(callee), _, _) => {
                let callee = &self.callees[callee.0 as usize];
                let parameters = callee.body.parameters.iter().map(|&parameter| callee.ty(parameter));
                parameters.eq(operands.iter().copied()) && callee.result_type() == result
            }
            (Op::Native(op), _, _) => native_fits(op, operands, result),
            (Op::ReturnIf, [Bool, rest @ ..], None) => rest == self.function.result_type().as_slice(),
            (Op::Any, [Mask], Some(Bool))
            | (Op::Dot(Dot::Bytes | Dot::SignedBytes), [VecI32, VecI32, VecI32], Some(VecI32))
            | (Op::Dot(Dot::Halves | Dot::Pairs) | Op::AddHalves, [VecI32, VecI32], Some(VecI32))
            | (Op::Dot(Dot::Bf16), [VecF32, VecF32, VecF32], Some(VecF32))
            | (Op::Interleave { .. }, [VecF32, VecF32], Some(VecF32))
            | (Op::WidenPair { .. }, [VecI32], Some(VecI32))
            | (Op::Prefetch | Op::Import(Import::Release), [Index], None)
            | (Op::Copy, [Index, Index, Index], None)
            | (Op::Fill, [Index, I32, Index], None)
            | (Op::Data(_) | Op::Globals, [], Some(Index))
            | (Op::Import(Import::Allocate | Import::Grow), [Index], Some(Index)) => true,
            _ => false,
        }
    }

    fn access_fits(&self, access: Access, ty: Type) -> bool {
        match access {
            Access::Whole => ty.lane() != Type::Bool,
            Access::Byte(_) | Access::Half(_) => ty.lane() == Type::I32,
            Access::PartialByte(_) | Access::PartialHalf(_) => ty == Type::VecI32,
            Access::Splat | Access::Partial => matches!(ty, Type::VecI32 | Type::VecF32),
            Access::Lanes { first, count } => {
                matches!(ty, Type::VecI32 | Type::VecF32)
                    && matches!(count, 1 | 2)
                    && first.is_multiple_of(count)
                    && (first as usize) < self.module.machine.lanes
            }
        }
    }
}

/// The types of the operands that count an access's lanes.
fn counts(access: Access) -> &'static [Type] {
    if access.is_partial() { &[Type::Index] } else { &[] }
}

fn native_fits(op: &Native, operands: &[Type], result: Option<Type>) -> bool {
    use Type::*;
    match (op, operands, result) {
        (Native::Call, [Index, arguments @ ..], _) => {
            let is_integer = |ty: &Type| matches!(ty, I32 | I64 | Index);
            arguments.len() <= Native::MOST_ARGUMENTS && arguments.iter().chain(&result).all(is_integer)
        }
        (Native::Symbol(name), [], Some(Index)) => {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
        }
        (Native::Function(_), [], Some(Index))
        | (Native::Atomic(Atomic::Load), [Index], Some(Index))
        | (Native::Atomic(Atomic::Store), [Index, Index], None)
        | (Native::Atomic(Atomic::Add), [Index, Index], Some(Index))
        | (Native::Spin, [], None)
        | (Native::Cpuid(0..4), [I32, I32], Some(I32))
        | (Native::Xgetbv, [], Some(I32)) => true,
        _ => false,
    }
}

fn binary_fits(op: Binary, a: Type, b: Type) -> bool {
    use Binary::*;
    let scalar_integer = a.is_integer() && !a.is_vector();
    match op {
        ShiftLeft | ShiftRight | ShiftRightUnsigned => a.is_integer() && b == a.lane(),
        _ if a != b => false,
        Add | Sub | Mul | Min | Max => a.lane() != Type::Bool,
        Div => a.is_float() || scalar_integer,
        Rem | DivUnsigned | RemUnsigned => scalar_integer,
        And | Or | Xor => !a.is_float(),
    }
}

fn compare_fits(op: Compare, ty: Type) -> bool {
    match op {
        Compare::Equal | Compare::NotEqual => ty != Type::Mask,
        Compare::Less | Compare::LessOrEqual => ty.lane() != Type::Bool,
        Compare::LessUnsigned => ty.is_integer(),
    }
}

/// An instruction, without trusting that its values exist.
fn describe(inst: &Inst) -> String {
    let list =
        |values: &[Value]| values.iter().map(|value| format!("v{}", value.0)).collect::<Vec<_>>().join(", ");
    let assignment = if inst.results.is_empty() { "" } else { " = " };
    format!("{}{assignment}{} {}", list(&inst.results), op_name(&inst.op), list(&inst.operands))
}
