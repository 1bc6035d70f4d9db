//! The functions behind a `Copy` or a `Fill` that is long, or whose length is known only at run time.

use tensmith_kernel::{Access, Emitter, Function, ModuleBuilder, Native, Op, Sign, Type, Val};

use super::BackEnd;

pub const COPY: usize = 0;
pub const FILL: usize = 1;

/// Beyond this the C library is faster, since it aligns its stores and knows when the string instructions pay.
const MOST_LOOPED_BYTES: usize = 1024;

pub fn functions(isa: impl BackEnd) -> Vec<Function> {
    let builder = ModuleBuilder::new(isa.machine());
    builder.procedure("copy_bytes", |f| {
        let [to, from, bytes] = f.parameters();
        // An unversioned reference to `memcpy` would bind the slow one that glibc keeps for old programs.
        cover(isa, "memmove", [to, from, bytes], |access, ty, offset| from.load_as(access, ty, offset));
    });
    builder.procedure("fill_bytes", |f| {
        let [to, byte, bytes] = [Type::Index, Type::I32, Type::Index].map(|ty| f.parameter(ty));
        let word = (byte & 255).to(Type::I64) * i64::from_le_bytes([1; 8]);
        cover(isa, "memset", [to, byte, bytes], |_, ty, _| match ty {
            Type::VecI32 => word.to(Type::I32).splat(),
            _ => word.to(ty),
        });
    });
    builder.finish().functions
}

/// Covers the range with the widest stores that fit in it. The last overlaps the one before.
fn cover<'e>(
    isa: impl BackEnd,
    library: &str,
    arguments: [Val<'e>; 3],
    value: impl Fn(Access, Type, Val<'e>) -> Val<'e>,
) {
    let [to, _, bytes] = arguments;
    let f = to.emitter();
    let is_long = if isa.has_vectors() { bytes.gt(MOST_LOOPED_BYTES) } else { f.boolean(true) };
    let widths = [
        (f.machine().vector_bytes(), Access::Whole, Type::VecI32),
        (8, Access::Whole, Type::I64),
        (4, Access::Whole, Type::I32),
        (1, Access::Byte(Sign::Unsigned), Type::I32),
    ];
    let inline = || {
        for (width, access, ty) in widths {
            f.when(bytes.ge(width), || {
                let store = |offset| to.store_as(access, offset, value(access, ty, offset));
                f.for_range(0, bytes - width, width, store);
                store(bytes - width);
                f.return_if(f.boolean(true), None);
            });
        }
    };
    f.if_else(is_long, || call(f, library, arguments), inline);
}

fn call<'e>(f: &'e Emitter, name: &str, arguments: [Val<'e>; 3]) {
    let address = f.inst(Op::Native(Native::Symbol(name.into())), &[], Some(Type::Index));
    f.inst(Op::Native(Native::Call), &address.into_iter().chain(arguments).collect::<Vec<_>>(), None);
}
