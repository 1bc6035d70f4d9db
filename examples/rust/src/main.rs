//! Reads a drawing of a digit from standard input, and says which digit it is.

use std::error::Error;
use std::io;

include!(concat!(env!("OUT_DIR"), "/digits.rs"));

fn main() -> Result<(), Box<dyn Error>> {
    let drawing = io::read_to_string(io::stdin())?;
    let shade = |mark| ".+#".find(mark).map(|shade| shade as f32 / 2.0);
    let pixels: Option<Vec<f32>> = drawing.lines().flat_map(str::chars).map(shade).collect();
    let pixels = pixels.ok_or("draw a digit in eight lines of eight marks: . + or #")?;

    let mut instance = digits::Model::load()?.instantiate(1)?;
    let image = digits::Tensor { shape: [1, 1, 8, 8], values: &pixels };
    let digits::Outputs { probabilities } = instance.run(digits::Inputs { image })?;

    let best = probabilities.values.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
    if let Some((digit, probability)) = best {
        println!("{digit} ({:.1}%)", 100.0 * probability);
    }
    Ok(())
}
