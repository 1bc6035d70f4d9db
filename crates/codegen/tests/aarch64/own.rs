//! Programs for what is particular to aarch64.

use tensmith_kernel::{Access, Import, ModuleBuilder, Sign, Type, Val};

use crate::programs::{Target, canonical, pattern, program};

/// With more factors at once than the registers hold from which a half can be taken.
pub fn products_by_every_lane(target: &dyn Target) {
    const ROWS: usize = 20;
    let module = program(target.machine(), |_, base| {
        let rows: Vec<_> = (0..ROWS).map(|row| base.load(Type::VecI32, 16 * row)).collect();
        let mut place = 16 * ROWS;
        for (lane, &row) in (0..4).flat_map(|lane| rows.iter().map(move |row| (lane, row))) {
            let (factor, other, sum) = (row.extract(lane).splat(), rows[0], rows[1]);
            let [float, weights] = [row, other].map(|bits| (bits >> 20).to(Type::VecF32));
            let results = [
                factor.dot_halves(other) + sum,
                sum + other.dot_halves(base.load_splat(4 * lane).bitcast()),
                other.dot_signed_bytes(factor, sum),
                factor.dot_bytes(other, sum),
                (factor & 0x7f7f_7f7f).dot_pairs(other).add_halves(sum),
                canonical(float.extract(lane).splat().mul_add(weights, float)),
            ];
            for result in results {
                base.store(place, result);
                place += 16;
            }
        }
    });
    target.check(&module, &pattern(16 * ROWS * (1 + 4 * 6)));
}

/// Round the limits of each way to address memory.
pub fn accesses_at_every_distance(target: &dyn Target) {
    const MIDDLE: i64 = 80_000;
    let distances = [0, 1, 255, 257, 1008, 1024, 4095, 4096, 4097, 16380, 16384, 65520, 65536, 70_001];
    let scalars =
        [Access::Whole, Access::Byte(Sign::Signed), Access::Half(Sign::Unsigned)].map(|it| (it, Type::I32));
    let others = [(Access::Whole, Type::I64), (Access::Whole, Type::VecI32), (Access::Splat, Type::VecI32)];
    for (access, ty) in scalars.into_iter().chain(others) {
        let module = program(target.machine(), |e, base| {
            let (middle, small) = (base + base.load(Type::Index, 0), base.load(Type::Index, 8));
            let signed = distances.into_iter().flat_map(|distance: i64| [distance, -distance - 1]);
            for distance in signed.map(|it| e.index(it)).chain([1, 2, 4, 8].map(|scale| small * scale)) {
                let (place, stored) =
                    (middle + distance, if access == Access::Splat { Access::Whole } else { access });
                let [first, second] = [0, 16].map(|offset| place.load_as(access, ty, offset));
                place.prefetch();
                place.store_as(stored, 0, second + 1);
                place.store_as(stored, 16, first);
            }
        });
        let mut buffer = pattern(2 * MIDDLE as usize);
        buffer[..16].copy_from_slice([MIDDLE, 3].map(i64::to_le_bytes).as_flattened());
        target.check(&module, &buffer);
    }
}

pub fn jumps_over_a_megabyte(target: &dyn Target) {
    let module = program(target.machine(), |e, base| {
        for turn in [0, 1] {
            e.when(base.load(Type::I32, 8).eq(turn), || {
                // Each constant takes four instructions.
                let mix = |sum, step: i64| (sum ^ (0x1357_2468_1234_0001 + 2 * step)) * 3;
                base.store(0, (0..40_000).fold(base.load(Type::I64, 0), mix));
            });
        }
    });
    target.check(&module, &[pattern(8), vec![0; 4]].concat());
}

pub fn the_c_library_calls_back(target: &dyn Target) {
    let builder = ModuleBuilder::new(target.machine());
    let order = builder.function("order", |e| {
        let [a, b] = e.parameters().map(|address| address.load(Type::I32, 0));
        Some(a - b)
    });
    let sort = builder.function("sort", |e| {
        let (numbers, bytes) = (e.parameter(Type::Index), e.index(20));
        let copy = e.import(Import::Allocate, bytes).unwrap();
        e.copy(copy, numbers, bytes);
        e.symbol("qsort").run(&[copy, e.index(5), e.index(4), e.address_of(order)]);
        e.copy(numbers, copy, bytes);
        e.import(Import::Release, copy);
        Some(copy & 63)
    });
    builder.export("run", sort);
    let [given, sorted] =
        [[4, -1, 9, 0, 2], [-1, 0, 2, 4, 9]].map(|numbers| numbers.map(i32::to_le_bytes).concat());
    target.expect(&builder.finish(), &given, &(0, sorted));
}

pub fn atomics(target: &dyn Target) {
    let module = program(target.machine(), |e, words| {
        (words + 8).atomic_store(words.atomic_add(-7) + (words + 8).atomic_load());
        e.spin();
    });
    let [before, after] =
        [[5, 1 << 40], [-2, (1 << 40) + 5]].map(|words| words.map(i64::to_le_bytes).concat());
    target.expect(&module, &before, &(0, after));
}

/// The caller's stack holds the bytes 0, 1, 2 and so on.
pub fn stacked_arguments(target: &dyn Target, offsets: [u8; 3]) {
    let builder = ModuleBuilder::new(target.machine());
    let run = builder.function("run", |e| {
        let [base, others @ ..] = e.parameters::<8>();
        let stacked = [Type::Bool, Type::I32, Type::I64].map(|ty| e.parameter(ty));
        base.store(0, stacked[1]);
        base.store(4, stacked[2]);
        let digits = others.into_iter().chain([stacked[0].to(Type::Index)]);
        digits.reduce(|sum: Val<'_>, digit| sum * 10 + digit)
    });
    builder.export("run", run);
    let bytes = (offsets[1]..).take(4).chain((offsets[2]..).take(8)).collect();
    target.expect(&builder.finish(), &[0; 12], &(12_345_670 + u64::from(offsets[0]), bytes));
}
