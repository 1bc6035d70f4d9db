//! How files are laid out, chosen from, and damaged.

use tensmith_ir::{Op, Tensor, interpret};

use super::writer::{Field, Writer, tensor};
use super::{assert_fails, cases, import};
use crate::Options;

fn model(text: &str) -> Writer {
    Writer::new(text.split(';'))
}

fn run(file: Vec<u8>, options: &Options, inputs: &[Tensor]) -> Tensor {
    interpret::run(&import(file, options).unwrap(), inputs).unwrap().remove(0)
}

const TWO_SIGNATURES: &str = "signature negate; input x:f32[?]; y:f32 = NEG x; output y;
    subgraph; signature square; input a:f32[2]; b:f32 = SQUARE a; output b";

#[test]
fn a_signature_picks_a_subgraph_with_its_own_names() {
    let options = |key: &str| Options { signature: Some(key.into()), ..Options::default() };
    let (file, x) = (model(TWO_SIGNATURES).finish(), [tensor("f32[2]{2,-3}")]);
    assert_eq!(run(file.clone(), &Options::default(), &x), tensor("f32[2]{-2,3}"));
    assert_eq!(run(file.clone(), &options("square"), &x), tensor("f32[2]{4,9}"));
    assert_eq!(import(file.clone(), &options("square")).unwrap().outputs().next().unwrap().0, "b");
    assert_fails(import(file, &options("cube")), r#"its signatures are: "negate", "square""#);
}

#[test]
fn open_dimensions_and_inputs_can_be_bound() {
    let file = model(TWO_SIGNATURES).finish();
    let graph =
        import(file.clone(), &Options { dims: vec![("x[0]".into(), 5)], ..Options::default() }).unwrap();
    assert_eq!(graph.ty(graph.outputs().next().unwrap().1).to_string(), "float32[5]");
    let options = Options { constants: vec![("x".into(), tensor("f32[1]{7}"))], ..Options::default() };
    assert_eq!(run(file, &options, &[]), tensor("f32[1]{-7}"));
}

#[test]
fn one_message_lists_all_that_is_refused() {
    let text = "input x:f32[4]; a:f32[4] = FlexErf x; b:f32[4] = ADD a a 0=4; c:f32[4] = SVDF b; output c";
    for words in [r#""FlexErf" (node "a")"#, r#""SVDF" (node "c")"#, "ADD: its fused activation"] {
        assert_fails(import(model(text).finish(), &Options::default()), words);
    }
}

#[test]
fn weights_may_follow_the_flatbuffer_and_are_not_copied() {
    const OFFSET: usize = 4096;
    let mut writer = model("y:f32 = DENSIFY f32[2]{0}; output y");
    writer.buffers[1] = vec![(1, Field::Number(OFFSET as i64)), (2, Field::Number(8))];
    let mut file = writer.finish();
    file.resize(OFFSET, 0);
    assert_fails(import(file.clone(), &Options::default()), "cut short");
    file.extend(tensor("f32[2]{1.5,-2}").bytes());
    let start = file.as_ptr();
    let weights = run(file, &Options::default(), &[]);
    assert_eq!((weights.bytes().as_ptr(), &weights), (start.wrapping_add(OFFSET), &tensor("f32[2]{1.5,-2}")));
}

/// A model whose result is a constant, with its stored elements and some more fields.
fn stored_as(text: &str, stored: &str, fields: Vec<(usize, Field)>) -> Vec<u8> {
    let mut writer = model(text);
    writer.buffers[1] = vec![(0, Field::bytes(tensor(stored).bytes()))];
    writer.subgraphs[0].tensors[0].extend(fields);
    writer.finish()
}

#[test]
fn four_bit_weights_start_in_the_low_bits() {
    let text = "y:f32 = DEQUANTIZE i8[3]{0}@0.5,0; output y";
    let file = stored_as(text, "u8[2]{135,15}", vec![(1, Field::Number(17))]);
    assert_eq!(run(file, &Options::default(), &[]), tensor("f32[3]{3.5,-4,-0.5}"));
}

#[test]
fn blocks_of_weights_have_their_scales_in_a_tensor() {
    let text = "y:f32 = DEQUANTIZE i8[1,4]{0} f16[2]{0.5,4}; output y";
    let details = Field::Table(vec![(0, Field::Number(1)), (1, Field::Number(-1)), (2, Field::Number(2))]);
    let fields = vec![(4, Field::Table(vec![(4, Field::Number(2)), (5, details)]))];
    assert_eq!(
        run(stored_as(text, "i8[4]{1,2,3,-4}", fields), &Options::default(), &[]),
        tensor("f32[1,4]{0.5,1,12,-16}")
    );
}

/// Two rows, each of which lists its blocks of two columns.
fn sparse(blocks: &[i32]) -> Vec<u8> {
    let list = |numbers: &[i32]| Field::Table(vec![(0, Field::ints(numbers))]);
    let (dense, one) = (vec![(1, Field::Number(2))], || Field::Number(1));
    let listed = vec![(0, one()), (2, one()), (3, list(&[0, 1, 3])), (4, one()), (5, list(blocks))];
    let levels = Field::Tables(vec![dense.clone(), listed, dense]);
    let sparsity = Field::Table(vec![(0, Field::ints(&[0, 1, 2])), (1, Field::ints(&[1])), (2, levels)]);
    stored_as("y:i32 = DENSIFY i32[2,6]{0}; output y", "i32[6]{1,2,3,4,5,6}", vec![(6, sparsity)])
}

#[test]
fn sparse_blocks_are_put_in_their_places() {
    assert_eq!(
        run(sparse(&[1, 0, 2]), &Options::default(), &[]),
        tensor("i32[2,6]{0,0,1,2,0,0,3,4,0,0,5,6}")
    );
    assert_fails(import(sparse(&[1, 0, 3]), &Options::default()), "sparse indices");
}

#[test]
fn a_variable_that_no_run_writes_is_no_state() {
    let text = "= CALL_ONCE 0=1; v:resource = VAR_HANDLE 1=v; y:f32 = READ_VARIABLE v; output y;
        subgraph; v:resource = VAR_HANDLE 1=v; = ASSIGN_VARIABLE v f32[1]{3}";
    assert_eq!(run(model(text).finish(), &Options::default(), &[]), tensor("f32[1]{3}"));
}

#[test]
fn a_library_defines_an_operator_on_floats_with_attributes() {
    let library = "tensmith_ops 1\nop Scale(%x) factor=1 {\n%y = mul %x, $factor\nyield %y\n}\n".into();
    let options = Options { op_libraries: vec![("scale.ops".into(), library)], ..Options::default() };
    // The options are {"factor": 3}.
    let text = "input x:i8[2]@0.5,1; y:i8@0.25,0 = Scale x custom=u8[17]{102,97,99,116,111,114,0,1,8,1,1,1,3,4,2,36,1}; output y";
    assert_eq!(run(model(text).finish(), &options, &[tensor("i8[2]{3,-4}")]), tensor("i8[2]{12,-30}"));
    let two = model("input x:f32[2]; y:f32 z:f32 = Scale x; output y").finish();
    assert_fails(import(two, &options), "it is defined with 1 results, and the node has 2");
}

#[test]
fn host_ops_are_kept_in_order_with_their_options() {
    let text = "input x:f32[2]; = Log x; output x;
        = Log x custom=u8[31]{97,0,2,1,254,4,4,98,0,2,104,105,0,99,0,3,16,10,5,3,1,3,19,13,1,40,20,104,6,36,1}";
    let options = Options { host_ops: vec!["Log=".parse().unwrap()], ..Options::default() };
    let graph = import(model(text).finish(), &options).unwrap();
    let sent = graph.nodes().filter_map(|(_, node)| match &node.op {
        Op::Send { call } => Some(call.attributes.to_string()),
        _ => None,
    });
    assert_eq!(sent.collect::<Vec<_>>(), ["{}", r#"{"a":[1,-2],"b":"hi","c":true}"#]);
}

/// No changed byte makes the importer panic or build an ill-typed graph. Each case has some of its bytes tried.
#[test]
fn damaged_files_are_read_or_refused() {
    let is_model = |line: &&str| {
        line.contains("= ") || ["input", "output", "subgraph"].iter().any(|word| line.starts_with(word))
    };
    let files = cases().into_iter().map(|case| Writer::new(case.lines().filter(is_model)).finish());
    let mut refused = 0;
    for (number, file) in files.chain([sparse(&[1, 0, 2])]).enumerate() {
        for (turn, at) in (8 + number..file.len()).step_by(file.len() / 30 + 1).enumerate() {
            let mut copy = file.clone();
            copy[at] = [0, 1, 2, 9, 127, 255, copy[at] ^ 1][turn % 7];
            let options = Options { exact: turn % 2 == 0, ..Options::default() };
            refused += usize::from(import(copy, &options).is_err());
        }
        assert!(import(file[..file.len() / 2].to_vec(), &Options::default()).is_err());
    }
    assert!(refused > 100, "{refused}");
}

fn cut_at(name: &str) -> Options {
    Options { outputs: vec![name.into()], ..Options::default() }
}

#[test]
fn a_cut_keeps_only_what_its_outputs_need() {
    let text = "input x:f32[2] other:f32[2]; codes:i8@0.5,1 = QUANTIZE x; inner:f32 = DEQUANTIZE codes;
        y:f32 = NEG f32[2]; output y";
    let (file, x) = (model(text).finish(), [tensor("f32[2]{2,-3}")]);
    assert_eq!(run(file.clone(), &cut_at("inner"), &x), x[0]);
    assert_eq!(run(file.clone(), &cut_at("codes"), &x), tensor("i8[2]{5,-5}"));
    assert_eq!(run(file.clone(), &cut_at("x#0"), &x), x[0]);
    assert_fails(import(file, &cut_at("code")), r#"with such names are: "codes""#);
}

#[test]
fn a_cut_goes_on_writing_the_variables_that_it_reads() {
    let text = "input x:f32[]; = CALL_ONCE 0=1; v:resource = VAR_HANDLE 1=v; old:f32 = READ_VARIABLE v;
        new:f32 = ADD old x; = ASSIGN_VARIABLE v new; output new;
        subgraph; v:resource = VAR_HANDLE 1=v; = ASSIGN_VARIABLE v f32[]{10}";
    let (graph, mut memory) =
        (import(model(text).finish(), &cut_at("old")).unwrap(), tensmith_ir::Memory::default());
    for wanted in ["f32[]{10}", "f32[]{12}"] {
        assert_eq!(memory.interpret(&graph, &[tensor("f32[]{2}")]).unwrap(), [tensor(wanted)]);
    }
}

#[test]
fn a_picture_becomes_the_codes_of_a_quantized_input() {
    let file = model("input x:i8[1,1,2]@0.5,-3; output x").finish();
    let picture =
        crate::Picture { input: "x".into(), mean: vec![20.0], pixel_max: Some(255.0), ..Default::default() };
    let options = Options { pictures: vec![picture], ..Options::default() };
    assert_eq!(
        run(file, &options, &[tensor("u8[1,2,3]{10,10,10,200,200,200}")]),
        tensor("i8[1,1,2]{-23,127}")
    );
}
