//! Exact transforms for bytes, at the points 0, ±1, ±2 and ∞.
//!
//! Transformed pixels lie within ±17,340 and transformed weights within ±18,432, so both fit into 16 bits. A lane
//! transforms two of them at once, as the single number `low + 65536 high`. The transforms leave out a division
//! by 24 along each axis, so the sums come out 576 times too large, and wrap. The odd factor 9 is undone by its
//! inverse modulo 2³², and the factor 64 by a shift, which leaves 26 bits.

use tensmith_kernel::Val;

use super::{IN, OUT};

const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
const SPARE_BITS: i32 = 6;
const LOW_SIGN: i32 = 0x8000;

/// Whether one output's weights give sums that fit into 26 bits, whatever the image holds.
pub fn is_exact(weights: &[u8]) -> bool {
    let (mut above, mut below) = (0, 0);
    for &weight in weights {
        let weight = i64::from(weight.cast_signed());
        (above, below) = (above + weight.max(0), below - weight.min(0));
    }
    255 * above.max(below) < 1 << (31 - SPARE_BITS)
}

/// Two signed halves as one number.
pub fn joined(halves: Val<'_>) -> Val<'_> {
    (halves ^ LOW_SIGN) - LOW_SIGN
}

/// Undoes [`joined`].
pub fn parted(number: Val<'_>) -> Val<'_> {
    (number + LOW_SIGN) ^ LOW_SIGN
}

/// The sum that a transformed product stands for.
pub fn sum(scaled: Val<'_>) -> Val<'_> {
    (scaled * INVERSE_OF_NINE) >> SPARE_BITS
}

/// The last point has a quarter of its true factor, which would not fit. [`output`] makes up for that.
pub fn weights<'e>([a, b, c]: [Val<'e>; 3]) -> [Val<'e>; IN] {
    let (near, far) = (a + c, a + (c << 2));
    [a * 6, (near + b) * -4, (near - b) * -4, far + (b << 1), far - (b << 1), c * 6]
}

pub fn input<'e>(d: [Val<'e>; IN]) -> [Val<'e>; IN] {
    let (near_even, near_odd) = (d[4] - (d[2] << 2), d[3] - (d[1] << 2));
    let (far_even, rise) = (d[4] - d[2], d[3] - d[1]);
    let (first, last) = (((d[0] - d[2]) << 2) + far_even, d[5] - d[3] - (rise << 2));
    let far_odd = rise + rise;
    [first, near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, last]
}

pub fn output<'e>(m: [Val<'e>; IN]) -> [Val<'e>; OUT] {
    let (near_even, near_odd, far_even, far_odd) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    let twice = far_odd + far_odd;
    [
        m[0] + near_even + far_even,
        near_odd + twice,
        near_even + (far_even << 2),
        near_odd + ((twice + m[5]) << 2),
    ]
}
