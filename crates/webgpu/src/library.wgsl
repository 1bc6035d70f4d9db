// Functions of elements. A shader compiler may assume that no value is NaN or infinite, so those are known by their bits.

fn is_nan(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

// A constant expression may not be infinite or NaN, but a function's result may.
fn from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits);
}

fn with_sign(magnitude: f32, x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(magnitude) | (bitcast<u32>(x) & 0x80000000u));
}

fn least(a: f32, b: f32) -> f32 {
  return select(select(min(a, b), b, is_nan(b)), a, is_nan(a));
}

fn greatest(a: f32, b: f32) -> f32 {
  return select(select(max(a, b), b, is_nan(b)), a, is_nan(a));
}

// Division may be off by more than two units in the last place. One correction makes a quotient that is a tie exact.
fn quotient(a: f32, b: f32) -> f32 {
  let first = a / b;
  let better = first + fma(-first, b, a) / b;
  return select(first, better, is_finite(better));
}

fn exponential(x: f32) -> f32 {
  return select(select(select(exp(x), 0.0, x < -104.0), from_bits(0x7f800000u), x > 88.72284), x, is_nan(x));
}

fn logarithm(x: f32) -> f32 {
  let ordinary = select(x, log(x), is_finite(x));
  return select(select(ordinary, from_bits(0xff800000u), x == 0.0), from_bits(0x7fc00000u), x < 0.0 || is_nan(x));
}

fn square_root(x: f32) -> f32 {
  return select(select(x, sqrt(x), is_finite(x) && x != 0.0), from_bits(0x7fc00000u), x < 0.0);
}

fn sigmoid(x: f32) -> f32 {
  let small = exponential(-abs(x));
  return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

// The built-in one overflows on some devices. Near zero this takes the Taylor series.
fn hyperbolic_tangent(x: f32) -> f32 {
  let s = x * x;
  let near = x + x * s * (-0.33333334 + s * (0.13333334 + s * (-0.053968254 + s * 0.021869488)));
  let small = exponential(-2.0 * abs(x));
  return select(with_sign((1.0 - small) / (1.0 + small), x), near, abs(x) < 0.25);
}

// The Taylor series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
fn error_function(x: f32) -> f32 {
  let s = x * x;
  let near = x * (1.1283792 + s * (-0.37612638 + s * (0.11283792 + s * (-0.026866172 + s * 0.0052239778))));
  let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 8.0));
  let tail = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.4531521 + t * 1.0614054))));
  return select(with_sign(1.0 - tail * exponential(-s), x), near, abs(x) < 0.3);
}

fn raised(x: f32, y: f32) -> f32 {
  let is_whole = floor(y) == y;
  if (!is_nan(y) && y == 0.0) || bitcast<u32>(x) == 0x3f800000u { return 1.0; }
  if is_nan(x) || is_nan(y) || (x < 0.0 && is_finite(x) && !is_whole) { return from_bits(0x7fc00000u); }
  let magnitude = select(exponential(y * logarithm(abs(x))), 1.0, abs(x) == 1.0);
  return select(magnitude, with_sign(magnitude, x), is_whole && floor(y * 0.5) != y * 0.5);
}

// The built-in conversions leave open what happens to large, tiny and special values, and how they round.
fn from_half(bits: u32) -> f32 {
  let rest = bits & 0x7fffu;
  let normal = bitcast<f32>((rest << 13) + select(0x38000000u, 0x70000000u, rest >= 0x7c00u));
  return with_sign(select(normal, f32(rest) * 0x1p-24, rest < 0x400u), bitcast<f32>(bits << 16));
}

fn to_half(x: f32) -> u32 {
  let rest = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((rest - 0x38000000u + 0xfffu + ((rest >> 13) & 1u)) >> 13, 0x7c00u);
  let number = select(normal, u32(round(abs(x) * 0x1p24)), rest < 0x38800000u);
  return select(number, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16) & 0x8000u);
}

// An `i64` as an `i32`, which saturates.
fn narrowed(low: u32, high: u32) -> i32 {
  let fits = bitcast<i32>(high) == bitcast<i32>(low) >> 31;
  return select(select(0x7fffffff, -0x7fffffff - 1, bitcast<i32>(high) < 0), bitcast<i32>(low), fits);
}
