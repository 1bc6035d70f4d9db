//! What the builder, the rewriter and the verifier do, seen through the text form and the interpreter.

use fastrand::Rng;
use tensmith_ir::interpret::{evaluate, run};
use tensmith_ir::text::{Constants, parse, parse_tensor, print, print_tensor};
use tensmith_ir::{
    Builder, DType, Dim, ErrorKind, Function, Graph, NodeId, Op, Reduction, Rewriter, Scalar, Span, Tensor,
    Type, Value, rewrite, rewrite_with_symbols, verify,
};

fn copy(rewriter: &mut Rewriter<'_>, id: NodeId) -> tensmith_ir::Result<()> {
    rewriter.copy(id)
}

/// Parses a graph, and checks that printing and rewriting both leave it as it is.
fn graph(text: &str) -> Graph {
    let graph = parse(text).unwrap();
    let printed = print(&graph, Constants::Whole);
    for same in [parse(&printed).expect(&printed), rewrite(&graph, &mut copy).unwrap()] {
        verify(&same).unwrap();
        assert_eq!(print(&same, Constants::Whole), printed);
    }
    graph
}

/// The results, or the error.
fn call(graph: &Graph, inputs: &[&str]) -> String {
    match run(graph, &inputs.iter().map(|input| parse_tensor(input).unwrap()).collect::<Vec<_>>()) {
        Ok(results) => {
            results.iter().map(|result| print_tensor(result, Constants::Whole)).collect::<Vec<_>>().join(" ")
        }
        Err(error) => error.to_string(),
    }
}

fn count(graph: &Graph, op: &str) -> usize {
    graph.nodes().filter(|(_, node)| node.op.name() == op).count()
}

#[test]
fn inputs_are_checked_against_the_signature() {
    let graph = graph("symbols n\ninput %a: f32[2*n]\ninput %b: i8[n, n, 3]\noutput %a");
    for (inputs, expected) in [
        (&["f32[2]{7}", "i8[1, 1, 3]{0}"][..], "f32[2]{7.0}"),
        (&["f32[2]{0}"], "the model takes 2 inputs, but was given 1"),
        (&["f64[2]{0}", "i8[1, 1, 3]{0}"], "input \"a\" must be float32[2*n], but it is float64[2]"),
        (&["f32[2]{0}", "i8[1, 1, 4]{0}"], "input \"b\" must be int8[n, n, 3], but it is int8[1, 1, 4]"),
        (
            &["f32[3]{0}", "i8[1, 1, 3]{0}"],
            "input \"a\" must be float32[2*n], but it is float32[3], and 2*n is 2",
        ),
        (
            &["f32[2]{0}", "i8[1, 2, 3]{0}"],
            "input \"b\" must be int8[n, n, 3], but it is int8[1, 2, 3], and n is 1",
        ),
    ] {
        assert_eq!(call(&graph, inputs), expected);
    }
}

#[test]
fn a_guard_covers_the_rest_of_its_region_and_no_more() {
    let with = |before: &str| {
        graph(&format!(
            "input %c: bool[]\ninput %x: f32[n]\n{before}
            if %c {{
              %a = reshape %x shape=[4] at \"inside\"
              %b = reshape %x shape=[2, 2]
              yield
            }} else {{ yield }}
            %y = reshape %x shape=[1, 4] at \"after\""
        ))
    };
    assert_eq!(count(&with("%first = reshape %x shape=[4]"), "guard"), 1);
    assert_eq!(count(&with(""), "guard"), 2);
    assert_eq!(call(&with(""), &["bool{true}", "f32[3]{0}"]), "node \"inside\": cannot reshape [3] to [4]");
    assert_eq!(
        call(&with(""), &["bool{false}", "f32[3]{0}"]),
        "node \"after\": cannot reshape [3] to [1, 4]"
    );
}

const GOOD: &str = "{ %good = neg %x\n yield %good }";
const BAD: &str = "{ %bad = reshape %x shape=[5] at \"bad\"\n yield %bad }";
const FAILURE: &str = "node \"bad\": cannot reshape [2] to [5]";

#[test]
fn an_ill_typed_branch_fails_only_when_it_is_taken() {
    let choice =
        |yes, no| format!("input %c: bool[]\ninput %x: i8[2]\n%y = if %c {yes} else {no}\noutput %y");
    for (text, bad) in [(choice(GOOD, BAD), false), (choice(BAD, GOOD), true)] {
        assert_eq!(call(&graph(&text), &[&format!("bool{{{bad}}}"), "i8[2]{1}"]), FAILURE);
        assert_eq!(call(&graph(&text), &[&format!("bool{{{}}}", !bad), "i8[2]{1}"]), "i8[2]{-1}");
    }
    assert!(parse(&choice(BAD, BAD)).unwrap_err().message.ends_with(FAILURE));
}

#[test]
fn an_ill_typed_body_fails_only_when_the_loop_is_entered() {
    let graph = graph(
        "input %c: bool[]\ninput %x: i8[2]
        %y = while %c, %x with (%p) {
          %bad = reshape %p shape=[5] at \"bad\"
          yield %c, %bad
        }
        output %y",
    );
    assert_eq!(call(&graph, &["bool{true}", "i8[2]{1}"]), FAILURE);
    assert_eq!(call(&graph, &["bool{false}", "i8[2]{1}"]), "i8[2]{1}");
}

#[test]
fn binding_a_dimension_may_rule_out_a_branch() {
    let open = graph(&format!("input %c: bool[]\ninput %x: i8[n]\n%y = if %c {GOOD} else {BAD}\noutput %y"));
    let n = open.shape(open.main().parameters[1])[0].as_symbol().unwrap().clone();
    let bound = rewrite_with_symbols(&open, &[(n, 2.into())], &mut copy).unwrap();
    verify(&bound).unwrap();
    assert_eq!((count(&open, "if"), count(&bound, "if")), (1, 0));
    for graph in [open, bound] {
        assert_eq!(call(&graph, &["bool{true}", "i8[2]{1}"]), "i8[2]{-1}");
        assert_eq!(call(&graph, &["bool{false}", "i8[2]{1}"]), FAILURE);
    }
}

#[test]
fn growth_spreads_through_the_values_of_a_loop() {
    let graph = graph(
        "input %limit: i64[]
        %go = less i64{0}, %limit
        %i, %a, %b, %c = while %go, i64{0}, i8[1]{1}, i8[1]{2}, i8[1]{3} with (%j, %p, %q, %r) {
          %k = add %j, i64{1}
          %again = less %k, %limit
          %longer = concat %p, %r axis=0
          yield %again, %k, %longer, %p, %r
        }
        output %a, %b, %c",
    );
    let fixed = graph.outputs().map(|(_, value)| graph.ty(value).static_shape().is_some());
    assert_eq!(fixed.collect::<Vec<_>>(), [false, false, true]);
    assert_eq!(call(&graph, &["i64{0}"]), "i8[1]{1} i8[1]{2} i8[1]{3}");
    assert_eq!(call(&graph, &["i64{3}"]), "i8[4]{1, 3, 3, 3} i8[3]{1, 3, 3} i8[1]{3}");
}

#[test]
fn shape_arithmetic_in_int32_never_gives_an_unwrapped_value() {
    let graph = graph(
        "input %x: f32[n]
        %n = dims dtype=i32 shape=[] values=[n]
        %product = mul %n, i32{1000000000}
        %y = cast %product to=i64
        output %y",
    );
    assert_eq!(call(&graph, &["f32[2]{0}"]), "i64{2000000000}");
    assert_eq!(call(&graph, &["f32[3]{0}"]), "the arithmetic on its shapes overflows int32: 3000000000");
}

#[test]
fn the_verifier_finds_what_escapes_from_a_region() {
    for leak_symbol in [false, true] {
        let mut builder = Builder::new();
        let condition = builder.input("c", Type::new(DType::Bool, Vec::new())).unwrap();
        let mut inner = condition;
        let branch = |builder: &mut Builder, _| {
            inner = builder.push(Op::NonZero, &[condition])?;
            Ok(Vec::new())
        };
        builder.branch(condition, branch).unwrap();
        let length = builder.shape(inner)[1].clone();
        let leaked = if leak_symbol { builder.push(Op::Iota { length }, &[]).unwrap() } else { inner };
        let error = verify(&builder.finish(vec![("y".into(), leaked)]).unwrap()).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Internal);
        assert!(error.message.contains(if leak_symbol {
            "symbols are not defined"
        } else {
            "a value is used"
        }));
    }
}

/// An op on vectors of 3 elements that gives another, or a single element.
fn shape_op(random: &mut Rng) -> (Op, usize) {
    match random.u8(..12) {
        0 | 1 => (Op::Cast { to: random.choice([DType::Bool, DType::I32, DType::I64]).unwrap() }, 1),
        2 => (Op::Slice { spans: vec![Span { start: 2.into(), length: 3.into(), step: -1 }] }, 1),
        3 => (Op::Reduce { reduction: Reduction::Product, axes: vec![0] }, 1),
        4 => (Op::Broadcast { shape: vec![3.into()] }, 1),
        5 => (Op::Gather { axis: 0 }, 2),
        _ => random.choice(Function::ALL).map(|&function| (function.into(), function.arity())).unwrap(),
    }
}

#[test]
fn folding_and_tracking_agree_with_the_interpreter() {
    let mut tracked = 0;
    for seed in 0..1000 {
        let (mut random, mut builder) = (Rng::with_seed(seed), Builder::new());
        let (m, n, lengths) =
            (builder.input_symbol("m"), builder.input_symbol("n"), [0; 2].map(|_| random.i64(0..6)));
        builder.input("x", Type::new(DType::U8, vec![m.clone(), n.clone()])).unwrap();
        let constant = Tensor::vector((0..3).map(|_| random.i64(-3..3)).collect());
        let mut pool: Vec<(Value, Tensor)> = vec![
            (builder.dims(vec![m, n, Dim::ONE]).unwrap(), Tensor::vector(vec![lengths[0], lengths[1], 1])),
            (builder.constant(constant.clone()).unwrap(), constant),
        ];
        for _ in 0..25 {
            let (op, arity) = shape_op(&mut random);
            let (values, tensors): (Vec<_>, Vec<_>) = (0..arity)
                .map(|_| random.choice(&pool).map(|(value, tensor)| (*value, tensor)).unwrap())
                .unzip();
            if let Ok(expected) = evaluate(&op, &tensors) {
                pool.push((builder.push(op, &values).unwrap(), expected));
            }
        }
        let graph = builder
            .finish(pool.iter().enumerate().map(|(at, each)| (at.to_string(), each.0)).collect())
            .unwrap();
        verify(&graph).unwrap();
        tracked += count(&graph, "dims") - 1;
        let input = Tensor::from_fn(DType::U8, lengths.map(|length| length as usize).into(), |_| {
            Scalar::lowest(DType::U8)
        });
        let expected: Vec<Tensor> = pool.into_iter().map(|(_, tensor)| tensor).collect();
        assert_eq!(run(&graph, &[input]).unwrap(), expected, "{}", print(&graph, Constants::Whole));
    }
    assert!(tracked > 3000, "only {tracked} values were tracked");
}

/// One use of each op that has numbers among its attributes. `_` marks a number that is 1 when all is well.
const TEMPLATES: &[&str] = &[
    "iota length=_",
    "dims dtype=i32 shape=[_, _] values=[_]",
    "reshape %x shape=[_, _, n]",
    "transpose %x order=[0, _, 2]",
    "broadcast %x shape=[_, _, n]",
    "slice %x spans=[{length=_, step=_}, {length=1}, {start=_, length=_, step=_}]",
    "concat %x, %x axis=_",
    "pad %x before=[_, 0, _] after=[_, _, 0] value=f32{0}",
    "gather %x, i64[2]{0, _} axis=2",
    "gather f32[_, 2, 0]{}, i64{_} axis=_",
    "reduce f32[_, _, 0]{} reduction=mean axes=[_, 2]",
    "arg_reduce %x reduction=max axis=_ last=true",
    "pool %x reduction=max windows=[{size=_, stride=_, dilation=_, before=_, after=_}] layout=channels_first",
    "conv %x, f32[1, 1, 2]{1} windows=[{size=2, stride=_, dilation=_, before=_, after=_}] groups=_ layout=channels_first",
    "conv_transpose %x, f32[1, 1, 2]{1} windows=[{size=2, stride=_, dilation=_, before=_, after=_}] groups=_ layout=channels_first",
    "matmul f32[_, _, 0]{}, f32[0, _]{}",
    "resample %x, i64[1, 2]{_, _}, f32[1, 2]{1} axis=_",
    "resample_pixels u8[_, _, _]{1}, i64[1]{_}, i32[1, _]{_} axis=_",
    "softmax %x axis=_",
    "map %x, %x formula=[operand(_), operand(0), neg($_)]",
    "fused f32[1, 3]{1}, f32[3, 1]{1} producer=matmul arity=1 + _ epilogue=operand(0)",
];

#[test]
fn extreme_attributes_give_errors_and_not_panics() {
    let extremes =
        [i64::MIN, -i64::MAX, -1 << 40, -1, 0, 2, 1 << 31, 1 << 40, 1 << 62, i64::MAX - 1, i64::MAX];
    let (mut random, input) = (Rng::with_seed(0), [parse_tensor("f32[1, 1, 3]{1, 2, 3}").unwrap()]);
    for template in TEMPLATES {
        for trial in 0..400 {
            let mut line = (*template).to_owned();
            for (at, _) in template
                .rmatch_indices('_')
                .filter(|(at, _)| !template[at + 1..].starts_with(char::is_alphabetic))
            {
                let number = if trial == 0 || random.bool() { 1 } else { random.choice(extremes).unwrap() };
                line.replace_range(at..=at, &number.to_string());
            }
            let text = match trial % 2 {
                0 => format!("input %x: f32[1, 1, n]\n%y = {line}\noutput %y"),
                _ => format!(
                    "input %x: f32[1, 1, 3]\nn = bind i64{{3}} range={{min=0, max=3}}\n%y = {line}\noutput %y"
                ),
            };
            if let Err(error) = parse(&text).and_then(|graph| run(&graph, &input)) {
                assert!(trial > 0 && error.kind != ErrorKind::Internal, "{line}: {error}");
            }
        }
    }
}

#[test]
fn absurd_tensors_are_refused() {
    let graph = graph("input %x: f32[1, 1]\n%y = broadcast %x shape=[1000000, 1000000]\noutput %y");
    assert_eq!(run(&graph, &[Tensor::new(vec![1, 1], vec![0f32])]).unwrap_err().kind, ErrorKind::Limit);
}

#[test]
fn a_long_chain_of_small_constants_is_not_all_folded() {
    let mut builder = Builder::new();
    let mut value = builder.constant(Tensor::vector(vec![1_i64; 1024])).unwrap();
    for _ in 0..5000 {
        value = builder.push(Function::Neg, &[value]).unwrap();
    }
    assert!(builder.as_constant(value).is_none());
    let shape = builder.slice_axis(value, 0, Span::new(0, 2)).unwrap();
    let known = builder.constant(Tensor::vector(vec![-2_i64, -3])).unwrap();
    let known = builder.push(Function::Neg, &[known]).unwrap();
    assert_eq!(builder.as_dims(known), Some(vec![2.into(), 3.into()]));
    let graph = builder.finish(vec![("y".into(), shape)]).unwrap();
    assert_eq!(run(&graph, &[]).unwrap(), [Tensor::vector(vec![1_i64; 2])]);
}

#[test]
fn names_that_are_repeated_are_short() {
    let (mut builder, name) = (Builder::new(), "€".repeat(1000));
    assert_eq!(tensmith_ir::Location::new(&name).names(), ["€".repeat(341).into()]);
    let ty = Type::new(DType::F32, vec![builder.input_symbol(&name)]);
    assert_eq!(builder.input("x", ty).unwrap_err().kind, ErrorKind::Limit);
}
