//! The transforms for floats, at the points 0, ±1/√2, ±√2 and ∞, which lose less precision than the usual ones.

use std::f64::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

use tensmith_kernel::Val;

use super::{IN, OUT};

pub fn weights<'e>([a, b, c]: [Val<'e>; 3]) -> [Val<'e>; IN] {
    let pair = |point: f64, scale: f64| {
        let (even, odd) = (c.mul_add(point * point * scale, a * scale), b * (point * scale));
        [even + odd, even - odd]
    };
    let ([p, q], [r, s]) = (pair(NEAR, -2.0 / 3.0), pair(FAR, 1.0 / 6.0));
    [a, p, q, r, s, c]
}

pub fn input<'e>(d: [Val<'e>; IN]) -> [Val<'e>; IN] {
    let pair = |point: f64, other_squared: f64| {
        let (even, odd) = (d[2].mul_add(-other_squared, d[4]), d[1].mul_add(-other_squared, d[3]) * point);
        [even + odd, even - odd]
    };
    let (first, last) = (d[2].mul_add(-2.5, d[0] + d[4]), d[3].mul_add(-2.5, d[1] + d[5]));
    let ([p, q], [r, s]) = (pair(NEAR, 2.0), pair(FAR, 0.5));
    [first, p, q, r, s, last]
}

pub fn output<'e>(m: [Val<'e>; IN]) -> [Val<'e>; OUT] {
    let (near_even, near_odd, far_even, far_odd) =
        (m[1] + m[2], (m[1] - m[2]) * NEAR, m[3] + m[4], (m[3] - m[4]) * FAR);
    [
        m[0] + near_even + far_even,
        near_odd + far_odd,
        near_even.mul_add(0.5, far_even + far_even),
        near_odd.mul_add(0.5, far_odd.mul_add(2.0, m[5])),
    ]
}
