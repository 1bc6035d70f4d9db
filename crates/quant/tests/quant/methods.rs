//! Each method for accuracy, on inputs where it should matter, against plain rounding.

use tensmith_quant::{Recipe, Treatment, apply};

use super::*;

/// The decibels that tuning gains on an unseen sample.
fn gain(model: &Model, mode: Mode, sample: impl Fn(u64) -> Tensor) -> f64 {
    let tuned = model.quantize(mode, &samples(16, &sample));
    let treatments = tuned.recipe.treatments.iter().map(|it| Treatment::plain(it.scheme, it.range)).collect();
    let plain = apply(&model.graph, &model.layers, &Recipe { treatments }).unwrap();
    model.sqnr(&tuned.graph, &[sample(1)])[0] - model.sqnr(&plain, &[sample(1)])[0]
}

#[test]
fn the_bias_takes_the_mean_of_the_rounding_error() {
    let gain =
        gain(&Model::linear(random(1, &[64, 16])), WEIGHTS, |seed| shaped(seed, &[32, 64], |_, x| 10.0 + x));
    assert!(gain > 20.0, "{gain}");
}

#[test]
fn rounding_compensates_where_inputs_correlate() {
    let correlated = |seed| {
        let causes = random(seed, &[64, 8]);
        shaped(seed + 1000, &[64, 96], |at, x| causes.values::<f32>()[at / 96 * 8 + at % 8] + x / 50.0)
    };
    for scheme in [Scheme::Int8Weights, Scheme::Int4Weights] {
        let gain = gain(&Model::linear(random(1, &[96, 16])), Mode::Everywhere(scheme), correlated);
        assert!(gain > 6.0, "{scheme:?}: {gain}");
    }
}

#[test]
fn rounding_compensates_among_a_windows_taps() {
    let source = "input %x: f32[1, 4, 12, 12]
        %y = conv %x, @ windows=[{size=3}, {size=3, stride=2}] groups=2 layout=channels_first
        output %y \"y\"";
    let smooth = |seed| {
        let rows = random(seed, &[48]);
        shaped(seed + 1000, &[1, 4, 12, 12], |at, x| rows.values::<f32>()[at / 12] + x / 50.0)
    };
    let gain = gain(&Model::new(source, &[random(1, &[16, 2, 3, 3])]), WEIGHTS, smooth);
    assert!(gain > 2.5, "{gain}");
}

/// Weights that make little of the loud channel 0.
fn deaf_to_the_first() -> Tensor {
    shaped(1, &[32, 32], |at, x| if at < 32 { x / 100.0 } else { x })
}

#[test]
fn static_channels_get_scales_of_their_own() {
    let uneven = |seed| shaped(seed, &[64, 32], |at, x| if at % 32 == 0 { 100.0 * x } else { x });
    let gain = gain(&Model::linear(deaf_to_the_first()), STATIC, uneven);
    assert!(gain > 25.0, "{gain}");
}

#[test]
fn channels_that_seldom_fire_are_not_clipped_to_what_was_seen() {
    let sparse = |seed| shaped(seed, &[1, 256], |_, x| if x > 0.8 { (x - 0.8) * 5.0 } else { 0.0 });
    let gain = gain(&Model::linear(random(1, &[256, 32])), STATIC, sparse);
    assert!(gain > -2.0, "{gain}");
}

#[test]
fn smoothing_folds_into_a_layer_norm_and_spares_its_other_readers() {
    let source = "input %x: f32[m, 32]
        %a = layer_norm %x, @, @ epsilon=0.00001
        %y = matmul %a, @
        output %y \"y\"
        output %a \"normalized\"";
    let loud = shaped(0, &[32], |at, _| if at == 0 { 100.0 } else { 1.0 });
    let model = Model::new(source, &[loud.clone(), loud, deaf_to_the_first()]);
    let sample = |seed| random(seed, &[32, 32]);
    assert!(gain(&model, DYNAMIC, sample) > 15.0);
    let graph = model.quantize(DYNAMIC, &samples(4, sample)).graph;
    assert!(model.sqnr(&graph, &[sample(1)])[1] > 120.0);
    let (_, quantize) = graph.nodes().find(|(_, node)| node.op == Op::Quantize).unwrap();
    assert!(matches!(graph.producer(quantize.inputs[0]).unwrap().op, Op::LayerNorm { .. }));
}

#[test]
fn pictures_that_were_bytes_become_those_bytes_again() {
    let source = "input %x: f32[1, 3, 16, 16]
        %y = conv %x, @ windows=[{size=3, before=1, after=2}, {size=3, before=1}] groups=1 layout=channels_first
        output %y \"y\"";
    // Eight bits hold these weights exactly, so all error is the input's.
    let model =
        Model::new(source, &[shaped(1, &[8, 3, 3, 3], |at, x| if at % 27 < 9 { x.signum() } else { 0.0 })]);
    let picture = |means: [f32; 3], jitter: f32| {
        move |seed| {
            shaped(seed, &[1, 3, 16, 16], |at, x| {
                (((x + 1.0) * 128.0).floor() + jitter * x - means[at / 256]) / [58.4, 57.1, 20.0][at / 256]
            })
        }
    };
    let sqnr = |means, jitter| {
        let quantized = model.quantize(STATIC, &samples(16, picture(means, jitter)));
        model.sqnr(&quantized.graph, &[picture(means, jitter)(1)])[0]
    };
    assert!(sqnr([124.0, 116.0, 103.0], 0.0) > 100.0);
    // Only the padding, which lies between two bytes, is rounded.
    let [bytes, others] = [0.0, 17.3].map(|jitter| sqnr([123.7, 116.3, 103.5], jitter));
    assert!(bytes > others + 4.0 && others > 40.0, "{bytes}, {others}");
    // No byte is near 0.
    assert!(sqnr([-300.0; 3], 0.0) > 40.0);
}

#[test]
fn each_rule_gives_its_range() {
    let mut model = Model::linear(random(1, &[2, 2]));
    // One value in a million lies far out.
    let samples = samples(1, |seed| shaped(seed, &[500_000, 2], |at, x| if at == 0 { 3.0 } else { x.abs() }));
    let rules = [
        (RangeRule::MinMax, 3.0..3.01),
        (RangeRule::LeastError, 1.5..2.9),
        (RangeRule::Percentile(90.0), 0.89..0.93),
    ];
    for (rule, high) in rules {
        model.options.ranges = rule;
        let statistics =
            tensmith_quant::calibrate(&model.graph, &model.layers, &Interpreter, &samples, &|_, _, _| {})
                .unwrap();
        let planner =
            tensmith_quant::Planner::new(&model.graph, &model.layers, &statistics, &model.options).unwrap();
        let range = planner.recipe(&[Scheme::Float], &|_, _, _| {}).treatments[0].range.unwrap();
        assert!(range.low == 0.0 && high.contains(&range.high), "{rule:?}: {range:?}");
    }
}
