//! Op libraries, and the declarations of host ops.

use tensmith_ir::Op;

use super::*;

fn with_library(library: impl Into<Bytes>, lines: &[&str]) -> Result<Graph> {
    let options = Options { op_libraries: vec![("my.ops".into(), library.into())], ..Options::default() };
    import_with(18, &graph("x:f32[2,n]", lines, "y"), &options)
}

fn defined(definitions: &str, line: &str) -> Result<Graph> {
    with_library(format!("tensmith_ops 1\n{definitions}"), &[line])
}

const X: &str = "f32[2,2]{1,-2,3,4}";

#[test]
fn attributes_have_defaults_and_numbers_take_their_neighbours_type() {
    let leaky = "op Leaky(%x) slope=0.5 {\n%low = less %x, 0\n%scaled = mul %x, $slope\n%y = select %low, %scaled, %x\nyield %y\n}";
    assert_runs(&defined(leaky, "y = Leaky x").unwrap(), &[X], &["f32[2,2]{1,-1,3,4}"]);
    assert_runs(&defined(leaky, "y = Leaky x slope=-3").unwrap(), &[X], &["f32[2,2]{1,6,3,4}"]);
    assert_fails(
        defined(leaky, "y = Leaky x angle=1"),
        r#"my.ops: it is defined without the attribute "angle""#,
    );
    assert_fails(defined(leaky, "y = Leaky x x"), "defined for 1 operands, and is given 2");
}

#[test]
fn definitions_are_variadic_use_lengths_and_call_each_other() {
    let library = r#"
        op Mean(%parts...) axis {
          %all = "my.Join" %parts along=$axis
          n = length %all axis=$axis
          %sum = reduce %all reduction=sum axes=[$axis]
          %mean = div %sum, n
          yield %mean
        }
        op "my.Join"(%first, %rest...) along { %all = concat %first, %rest axis=$along
          yield %all }"#;
    assert_runs(&defined(library, "y = Mean x x axis=-1").unwrap(), &[X], &["f32[2,1]{-0.5,3.5}"]);
    assert_fails(defined(library, "y = Mean x"), r#"line 4: the attribute "axis" is not given"#);
}

/// A library that users have stored must keep its meaning, so this text never changes.
#[test]
fn version_1_has_its_whole_vocabulary() {
    let library = include_str!("version_1.ops");
    let outputs = run(&with_library(library, &["y = Everything x"]).unwrap(), &[X]).unwrap();
    let found = outputs[0].values::<f32>();
    let expected = [
        -2.0,
        2.0,
        2.0,
        3.0,
        2.0,
        std::f32::consts::SQRT_2,
        7.389_056,
        std::f32::consts::LN_2,
        0.964_027_6,
        0.995_322_3,
        0.880_797_1,
        0.909_297_4,
        -0.416_146_84,
        1.107_148_8,
        8.0,
        0.5,
        1.0,
        1.0,
        1.0,
        7.0,
        9.0,
        3.0,
        1.0,
        1.0,
        4.0,
        1.0,
        10.0,
        0.952_574_1,
        3.0,
        1.954_499_7,
    ];
    assert_eq!(found.len(), expected.len());
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 1e-5, "element {position} is {found}");
    }
}

#[test]
fn what_is_wrong_with_a_library_is_named() {
    for (definitions, words) in [
        (
            "op F(%x) {\n%y = G %x\nyield %y }\nop G(%x) { %y = F %x\nyield %y }",
            r#""F" is defined in terms of itself"#,
        ),
        ("op F(%x) {\n%y = frob %x\nyield %y }", r#"line 3: there is no op "frob""#),
        ("op F(%x) {\n%y = add %x, %z\nyield %y }", "line 3: %z is not defined"),
        ("op F(%x) { yield }", "defined with 0 results, and the node has 1"),
        ("op F(%x) { yield %x }\nop F(%x) { yield %x }", "is defined by my.ops and by my.ops"),
        ("op F(%x) { yield %x", "never closed"),
        ("op G(%x) { yield %x }", "--op-library"),
    ] {
        assert_fails(defined(definitions, "y = F x"), words);
    }
    assert_fails(with_library("tensmith_ops 2", &["y = F x"]), "has version 2");
    assert_fails(with_library("hello", &["y = F x"]), "neither text");
    let double =
        |level: usize| format!("op F{level}(%x) {{ %a = F{0} %x\n%b = F{0} %a\nyield %b }}\n", level + 1);
    let large = format!("op F20(%x) {{ %y = reshape %x shape=[{}2, 2]\nyield %x }}", "1 * ".repeat(50_000));
    assert_fails(
        defined(&((0..20).map(double).collect::<String>() + &large), "y = F0 x"),
        "expand too often",
    );
}

#[test]
fn onnx_functions_are_a_library() {
    let mut scale = node("factor = Constant");
    let reference = AttributeProto { ref_attr_name: "by".into(), ..attribute("value_float", "0.0") };
    scale.attribute.push(reference);
    let function = FunctionProto {
        name: "Scale".into(),
        domain: "my".into(),
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: vec![scale, node("b = Mul a factor")],
        attribute_proto: vec![attribute("by", "2.0")],
        ..FunctionProto::default()
    };
    let model = ModelProto { functions: vec![function.clone()], ..ModelProto::default() };
    for library in [encode(&function), encode(&model)] {
        let graph = with_library(library.clone(), &["t = Scale x", "y = Scale t by=0.25"]).unwrap();
        assert_runs(&graph, &[X], &["f32[2,2]{0.5,-1,1.5,2}"]);
        assert_fails(with_library(library, &["y = Scale x times=2.0"]), r#"without the attribute "times""#);
    }
}

#[test]
fn host_ops_are_kept_in_order_with_their_attributes() {
    let declared = ["Log=", "Find=in0,int64[?,in0.1]"].map(|text| text.parse().unwrap()).into();
    let model = graph("x:f32[2,n]", &["_ = Log x level=0.1", "y where = Find x", "_ = Log where"], "y where");
    let graph = import_with(18, &model, &Options { host_ops: declared, ..Options::default() }).unwrap();
    let sent = graph.nodes().filter_map(|(_, node)| match &node.op {
        Op::Send { call } => Some(format!("{} {} {}", call.op, call.attributes, call.results)),
        _ => None,
    });
    assert_eq!(sent.collect::<Vec<_>>(), [r#"Log {"level":0.1} 0"#, "Find {} 2", "Log {} 0"]);
    assert_eq!(graph.ty(graph.main().results[0]).to_string(), "float32[2, n]");
    for wrong in ["Find", "Find=float", "Find=float32[-1]", "Find=in", "Find=float32[1"] {
        assert!(wrong.parse::<crate::HostOp>().is_err(), "{wrong}");
    }
}

#[test]
fn host_ops_inside_unused_definitions_are_kept() {
    let function = |name: &str| FunctionProto {
        name: name.into(),
        input: vec!["a".into()],
        output: vec!["a".into()],
        node: vec![node("_ = Log a")],
        ..FunctionProto::default()
    };
    let text = "tensmith_ops 1\nop InText(%x) { %y = Echo %x\nyield %y }";
    let options = Options {
        host_ops: ["Log=", "Echo=in0", "Replaced=in0"].map(|text| text.parse().unwrap()).into(),
        op_libraries: vec![("text".into(), text.into()), ("onnx".into(), encode(&function("InOnnx")))],
        ..Options::default()
    };
    let lines = ["a = Local x", "b = InText x", "c = InOnnx x", "d = Replaced x"];
    let model = ModelProto {
        graph: Some(graph("x:f32[2]", &lines, "x")),
        opset_import: vec![OperatorSetId { domain: String::new(), version: 18 }],
        functions: vec![function("Local"), function("Replaced")],
    };
    let graph = crate::import(encode(&model), None, &options).unwrap().graph;
    let sent = graph
        .nodes()
        .filter_map(|(_, node)| if let Op::Send { call } = &node.op { Some(&*call.op) } else { None });
    assert_eq!(sent.collect::<Vec<_>>(), ["Log", "Echo", "Log", "Replaced"]);
}

#[test]
fn a_host_op_must_be_called_by_the_model_or_by_a_library() {
    let library = "tensmith_ops 1\nop Outer(%x) {\n%y = Inner %x\nyield %y\n}";
    let import = |host_ops: &[&str]| {
        let host_ops = host_ops.iter().map(|op| op.parse().unwrap()).collect();
        let options =
            Options { op_libraries: vec![("my.ops".into(), library.into())], host_ops, ..Options::default() };
        import_with(18, &graph("x:f32[2]", &["y = Outer x"], "y"), &options)
    };
    assert!(import(&["Inner=in0"]).unwrap().nodes().any(|(_, node)| matches!(node.op, Op::Send { .. })));
    assert_fails(import(&["Inner=in0", "Reul=in0"]), r#"--host-op names "Reul""#);
}
