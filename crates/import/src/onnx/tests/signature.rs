use super::*;

fn model() -> GraphProto {
    graph("a:f32[batch,?,2] b:f32[batch,-1] w:f32[]", &["w := f32{2}", "y = Mul b w"], "y")
}

fn dims(name: &str, length: usize) -> Options {
    Options { dims: vec![(name.into(), length)], ..Options::default() }
}

fn shape(name: &str, shape: &[usize]) -> Options {
    Options { shapes: vec![(name.into(), shape.into())], ..Options::default() }
}

fn constant(name: &str, literal: &str) -> Options {
    Options { constants: vec![(name.into(), tensor(literal))], ..Options::default() }
}

#[test]
fn options_bind_dimensions_in_every_input() {
    let cases = [
        (Options::default(), "a float32[batch, a[1], 2]; b float32[batch, b[1]]"),
        (dims("batch", 4), "a float32[4, a[1], 2]; b float32[4, b[1]]"),
        (dims("b[1]", 0), "a float32[batch, a[1], 2]; b float32[batch, 0]"),
        (shape("a", &[3, 5, 2]), "a float32[3, 5, 2]; b float32[3, b[1]]"),
        (constant("a", "ramp[1,1,2]"), "b float32[1, b[1]]"),
    ];
    for (options, wanted) in cases {
        let graph = import_with(18, &model(), &options).unwrap();
        let inputs: Vec<String> =
            graph.inputs().map(|(name, value)| format!("{name} {}", graph.ty(value))).collect();
        assert_eq!(inputs.join("; "), wanted);
    }
}

#[test]
fn wrong_options_are_explained() {
    let cases = [
        (dims("size", 1), "no dimension \"size\"; its open dimensions are: \"a[1]\", \"b[1]\", \"batch\""),
        (dims("batch", usize::MAX), "the limit is"),
        (shape("c", &[1]), "no input \"c\"; its inputs are: \"a\", \"b\""),
        (shape("a", &[1, 1, 3]), "has the shape [batch, a[1], 2], and cannot be bound to [1, 1, 3]"),
        (shape("a", &[1]), "cannot be bound"),
        (Options { dims: dims("batch", 4).dims, ..shape("b", &[2, 2]) }, "bound to both 2 and 4"),
        (constant("b", "i32[1,1]{0}"), "holds float32, but its constant holds int32"),
    ];
    for (options, words) in cases {
        assert_fails(import_with(18, &model(), &options), words);
    }
}

#[test]
fn an_initializer_is_the_default_of_its_input() {
    let feeds = ["ramp[1,1,2]", "ramp[1,1]"];
    assert_runs(&import(&model()).unwrap(), &feeds, &["f32[1,1]{2}"]);
    assert_runs(&import_with(18, &model(), &constant("w", "f32{5}")).unwrap(), &feeds, &["f32[1,1]{5}"]);
}

#[test]
fn an_input_of_unknown_rank_needs_a_shape() {
    let model = graph("x:f32", &["y = Neg x"], "y");
    assert_fails(import(&model), "give one with --shape");
    assert_runs(&import_with(18, &model, &shape("x", &[1])).unwrap(), &["ramp[1]"], &["f32[1]{-1}"]);
}

#[test]
fn a_cut_keeps_only_what_its_outputs_need() {
    let model =
        graph("a:f32[1] b:f32[1]", &["negated = Neg a", "size = Abs negated", "y = Unknown size b"], "y");
    let cut = |names: &[&str]| {
        let outputs = names.iter().map(|&name| name.into()).collect();
        import_with(18, &model, &Options { outputs, ..Options::default() })
    };
    assert_runs(&cut(&["size", "negated", "size"]).unwrap(), &["f32[1]{2}"], &["f32[1]{2}", "f32[1]{-2}"]);
    assert_fails(cut(&["y"]), "Unknown");
    assert_fails(cut(&["Neg"]), r#"no tensor "Neg"; the last ones with such names are: "negated""#);
    assert_fails(cut(&["x"]), r#"in it are: "a", "b", "negated", "size", "y""#);
}
