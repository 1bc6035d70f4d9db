//! Rough times of layers, for choosing among precisions. The unit is one multiply-add of `f32`.

use crate::Machine;

/// For each element, when quantizing with fixed parameters is a pass of its own.
pub const QUANTIZE_STATIC: f64 = 6.0;
/// For each element, when its parameters must be found first.
pub const QUANTIZE_DYNAMIC: f64 = 20.0;

/// For each weight, when it is widened to `f32` on every run.
const WIDEN: f64 = 2.0;

/// How a product is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Float,
    /// In `f32`, from weights that take this many bytes each in memory.
    Compressed(f64),
    Integer,
}

/// A matrix product or a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    /// How often each weight is used.
    pub rows: f64,
    pub weights: f64,
    /// Of the input and of the output, in one group.
    pub channels: (usize, usize),
    /// Whether it is an ungrouped, undilated 3×3 convolution of stride 1.
    pub is_three_by_three: bool,
}

impl Product {
    fn suits_winograd(&self) -> bool {
        self.is_three_by_three && self.channels.0.min(self.channels.1) >= 16 && self.rows >= 6.0 * 16.0
    }
}

impl Machine {
    /// The longer of the times to compute a product and to fetch its weights.
    pub fn cost(&self, product: &Product, arithmetic: Arithmetic) -> f64 {
        let rows = product.rows;
        // Of 16-bit products, against floats. NEON has no instruction that sums pairs of them.
        let halves = if self.lane_operands { 1.0 } else { 1.9 };
        let (work, bytes) = match arithmetic {
            Arithmetic::Float if product.suits_winograd() => (rows / 2.7, 4.0),
            Arithmetic::Float => (rows, 4.0),
            Arithmetic::Compressed(bytes) => (rows + WIDEN, bytes),
            Arithmetic::Integer if product.suits_winograd() && !self.byte_dot => (rows / (2.1 * halves), 8.0),
            Arithmetic::Integer => {
                let (rate, together) = if self.byte_dot { (4.0, 4) } else { (halves, 2) };
                let inputs = product.channels.0.max(1);
                (rows / rate * inputs.next_multiple_of(together) as f64 / inputs as f64, 1.0)
            }
        };
        product.weights * work.max(bytes * 0.3 * self.lanes as f64)
    }
}
