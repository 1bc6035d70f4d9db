//! What `int8` chooses.

use tensmith_quant::Reason;

use super::*;

#[test]
fn integers_are_chosen_only_where_no_variant_loses_by_them() {
    let source = "input %x: f32[1, 64, 32, 32]
        %y = conv %x, @ windows=[{size=3}, {size=3}] groups=1 layout=channels_first
        output %y \"y\"";
    let mut model = Model::new(source, &[random(1, &[64, 64, 3, 3])]);
    model.options.declared = vec![("x".into(), [-1.0, 1.0].into())];
    assert_eq!(schemes(&model.quantize(Mode::Int8, &Vec::new())), [Scheme::Int8Static]);
    model.options.machines = vec![Machine::WASM_DOT, Machine::WASM];
    assert_eq!(schemes(&model.quantize(Mode::Int8, &Vec::new())), [Scheme::Int8Static]);

    // One channel fills only half of a word of halves.
    let mut model = Model::new(&source.replace("[1, 64,", "[1, 1,"), &[random(1, &[64, 1, 3, 3])]);
    model.options.machines = vec![Machine::WASM_DOT, Machine::WASM];
    let (_, scheme, reason) = model.quantize(Mode::Int8, &Vec::new()).report.layers.remove(0);
    assert_eq!((scheme, reason), (Scheme::Int8Storage, Some(Reason::NoFaster)));
}

#[test]
fn static_ranges_are_chosen_unless_rows_differ_widely_or_there_are_no_samples() {
    let model = Model::linear(random(1, &[32, 128]));
    let chosen = |samples| schemes(&model.quantize(Mode::Int8, &samples));
    assert_eq!(chosen(samples(8, |seed| random(seed, &[64, 32]))), [Scheme::Int8Static]);
    let one_loud_row = |seed| shaped(seed, &[64, 32], |at, x| if at < 32 { 300.0 * x } else { x });
    assert_eq!(chosen(samples(8, one_loud_row)), [Scheme::Int8Dynamic]);
    assert_eq!(chosen(Vec::new()), [Scheme::Int8Dynamic]);
}

#[test]
fn a_small_layer_that_gains_nothing_stays_in_float() {
    let source = "input %x: f32[64, 256]\n%a = matmul %x, @\n%y = matmul %a, @\noutput %y \"y\"";
    let model = Model::new(source, &[random(1, &[256, 256]), random(2, &[256, 2])]);
    assert_eq!(schemes(&model.quantize(Mode::Int8, &Vec::new())), [Scheme::Int8Dynamic, Scheme::Float]);
}

#[test]
fn additions_read_bytes_only_where_those_are_fine_enough() {
    let source =
        "input %x: f32[m, 16]\n%a = max %x, f32{0}\n%b = matmul %a, @\n%y = add %b, %a\noutput %y \"y\"";
    let model = Model::new(source, &[random(1, &[16, 16])]);
    let even = |seed| random(seed, &[64, 16]);
    let quantized = model.quantize(STATIC, &samples(8, even));
    assert!(quantized.recipe.treatments[0].residual && count(&quantized.graph, &Op::Dequantize) == 3);
    assert!(model.sqnr(&quantized.graph, &[even(1)])[0] > 40.0);
    let spiky = |seed| shaped(seed, &[2048, 16], |at, x| if at < 16 { 40.0 } else { x });
    assert!(!model.quantize(STATIC, &samples(4, spiky)).recipe.treatments[0].residual);
}
