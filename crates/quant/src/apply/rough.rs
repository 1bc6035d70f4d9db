//! Cheaper forms of the ops between integer layers, whose error is far below that of the bytes around them.

use tensmith_ir::Function::{Add, Max, Min, Mul};
use tensmith_ir::{Builder, NodeId, Op, Result, Rewriter, Value};

/// GELU's gate as `1/2 + x P(x²)`, for `|x|` up to `end`, where it is 0 or 1. GELU is then within 2e-4.
struct Gate {
    end: f64,
    coefficients: [f64; 7],
}

const ERF_GATE: Gate = Gate {
    end: 3.9,
    coefficients: [
        0.398342812,
        -0.0651362472,
        0.00901344949,
        -0.000862364633,
        5.28955232e-05,
        -1.84752253e-06,
        2.76864612e-08,
    ],
};

const TANH_GATE: Gate = Gate {
    end: 3.85,
    coefficients: [
        0.39832461,
        -0.0653889042,
        0.00917216569,
        -0.000897717905,
        5.66234645e-05,
        -2.03733323e-06,
        3.14491032e-08,
    ],
};

/// Builds the cheaper form of an attention or a GELU.
pub fn rough(rewriter: &mut Rewriter<'_>, id: NodeId) -> Result<()> {
    let node = &rewriter.old[id];
    let inputs = rewriter.get_all(&node.inputs)?;
    let result = match rewriter.map_op(&node.op) {
        Op::Attention { scores, weights, .. } => {
            rewriter.push(Op::Attention { scores, weights, rounded: true }, &inputs)
        }
        Op::Gelu { approximate } => {
            gelu(rewriter, inputs[0], if approximate { &TANH_GATE } else { &ERF_GATE })
        }
        op => rewriter.push(op, &inputs),
    }?;
    rewriter.set(node.output(), result);
    Ok(())
}

fn gelu(builder: &mut Builder, x: Value, Gate { end, coefficients }: &Gate) -> Result<Value> {
    let above = builder.apply_scalar(Max, x, -end)?;
    let within = builder.apply_scalar(Min, above, *end)?;
    let square = builder.push(Mul, &[within, within])?;
    let [constant, middle @ .., highest] = *coefficients;
    let mut sum = builder.apply_scalar(Mul, square, highest)?;
    for coefficient in middle.into_iter().rev() {
        sum = builder.apply_scalar(Add, sum, coefficient)?;
        sum = builder.push(Mul, &[sum, square])?;
    }
    sum = builder.apply_scalar(Add, sum, constant)?;
    let odd = builder.push(Mul, &[sum, within])?;
    let gate = builder.apply_scalar(Add, odd, 0.5)?;
    builder.push(Mul, &[above, gate])
}

#[cfg(test)]
mod tests {
    use tensmith_ir::{Tensor, interpret, rewrite, text};

    use super::*;

    #[test]
    fn gelu_is_within_its_bound() {
        let x = [Tensor::vector((-6000..6000).map(|step| step as f32 / 200.0).chain([-1e3, -1e9]).collect())];
        for approximate in [false, true] {
            let source = format!("input %x: f32[n]\n%y = gelu %x approximate={approximate}\noutput %y");
            let exact = text::parse(&source).unwrap();
            let cheap = rewrite(&exact, &mut rough).unwrap();
            let [exact, cheap] =
                [exact, cheap].map(|graph| interpret::run(&graph, &x).unwrap()[0].values::<f32>().to_vec());
            let worst =
                exact.iter().zip(cheap).map(|(exact, cheap)| (exact - cheap).abs()).fold(0.0, f32::max);
            assert!(worst > 0.0 && worst < 2e-4, "{worst}");
        }
    }
}
