//! Freezing, what branches and loops carry, and the user's own operators.

use tensmith_ir::{Node, Op};

use super::*;

fn only<'a>(graph: &'a Graph, op: &Op) -> &'a Node {
    let mut found = graph.nodes().map(|(_, node)| node).filter(|node| node.op == *op);
    found.next().filter(|_| found.next().is_none()).unwrap_or_else(|| panic!("expected one {}", op.name()))
}

#[test]
fn a_loop_carries_only_what_changes_and_is_used() {
    let text = "
        variable weight f32{2}
        variable total f32{0}
        variable other f32{5}
        input n i32 <>
        input x f32 <>
        output loop:2
        zero = Const value=i32{0}
        loop = While zero n x x weight total other cond=@test body=@body
        function test i n x unused weight total other -> more
        more = Less i n
        function body i n x unused weight total other -> next n scaled noise same total other
        one = Const value=i32{1}
        next = AddV2 i one
        noise = NoSuchOp unused
        same = Identity weight
        scaled = PartitionedCall x same f=@scale
        add = AssignAddVariableOp total scaled
        function scale x handle -> product
        factor = ReadVariableOp handle
        product = Mul x factor";
    let graph = Model::new(text).import().unwrap();
    assert_eq!(state_names(&graph), ["total"]);
    // The number of rounds, x and the total.
    assert_eq!(only(&graph, &Op::While).outputs.len(), 3);
    assert_calls(&graph, &["i32{3} f32{1} => f32{8}", "i32{0} f32{1} => f32{1}"]);
}

#[test]
fn callers_that_pass_different_variables_are_kept_apart() {
    let text = "
        variable a i32{1}
        variable b i32{10}
        variable c i32{100}
        output second
        first = StatefulPartitionedCall a b f=@add
        second = StatefulPartitionedCall c b ^first f=@add
        function add from to -> sum
        amount = ReadVariableOp from
        write = AssignAddVariableOp to amount
        alias = VarHandleOp shared_name=b
        sum = ReadVariableOp alias ^write";
    let graph = Model::new(text).import().unwrap();
    assert_eq!(state_names(&graph), ["b"]);
    assert_calls(&graph, &["=> i32{111}", "=> i32{212}"]);
}

#[test]
fn a_write_that_a_constant_rules_out_does_not_count() {
    let text = "
        variable mean f32{3}
        output y
        no = Const value=bool{false}
        training = PlaceholderWithDefault no
        y = If training mean then_branch=@train else_branch=@infer
        function train mean -> noise
        noise = RandomUniform
        write = AssignVariableOp mean noise
        function infer mean -> value
        value = ReadVariableOp mean";
    let graph = Model::new(text).import().unwrap();
    assert!(graph.states().is_empty());
    assert_calls(&graph, &["=> f32{3}"]);
}

#[test]
fn a_chosen_handle_may_stand_for_variables_of_different_shapes() {
    let text = "
        variable short i32[1]{1}
        variable long i32[2]{2,3}
        input c bool <>
        output value
        handle = If c short long then_branch=@first else_branch=@second
        value = ReadVariableOp handle ^write
        old = ReadVariableOp handle
        write = AssignAddVariableOp handle old
        function first a b -> a
        function second a b -> b";
    let calls = ["bool{true} => i32[1]{2}", "bool{false} => i32[2]{4,6}", "bool{true} => i32[1]{4}"];
    assert_calls(&Model::new(text).import().unwrap(), &calls);
}

#[test]
fn a_list_that_is_filled_in_order_is_appended_to() {
    let text = "
        input x f32 <-1,2>
        output stack
        zero = Const value=i32{0}
        unknown = Const value=i32{-1}
        rows = TensorListFromTensor x unknown
        count = TensorListLength rows
        empty = TensorListReserve unknown count element_dtype=:f32
        loop = StatelessWhile zero rows empty cond=@test body=@body
        stack = TensorListStack loop:2 unknown
        function test i rows list -> more
        count = TensorListLength rows
        more = Less i count
        function body i rows list -> next rows longer
        one = Const value=i32{1}
        unknown = Const value=i32{-1}
        next = AddV2 i one
        row = TensorListGetItem rows i unknown
        square = Square row
        longer = TensorListSetItem list i square";
    let graph = Model::new(text).import().unwrap();
    let (body, concat) = (&only(&graph, &Op::While).regions[0], only(&graph, &Op::Concat { axis: 0 }));
    assert!(body.results.contains(&concat.output()));
    assert!(graph.nodes().all(|(_, node)| !matches!(node.op, Op::Scatter { .. } | Op::Gather { .. })));
    assert_calls(&graph, &["f32[3,2]{1,2,3,4,5,6} => f32[3,2]{1,4,9,16,25,36}", "f32[0,2]{} => f32[0,2]{}"]);
}

#[test]
fn all_that_is_unsupported_is_listed_at_once() {
    let text = "
        input x f32 <2>
        input c bool <>
        input s string <1>
        output y z w
        first = Frobnicate x
        y = If c first then_branch=@yes else_branch=@no
        z = Relu x flavour=sour
        w = AddV2 s s
        function yes x -> y
        y = Twiddle x
        function no x -> y
        y = StringLower x";
    let model = Model::new(text);
    for words in
        ["\"Frobnicate\"", "\"Twiddle\" (node \"y/y\")", "\"StringLower\"", "\"flavour\"", "not for strings"]
    {
        assert_fails(model.import(), words);
    }
}

#[test]
fn an_unsupported_initializer_matters_only_if_its_variable_is_used() {
    let text = "
        variable v f32{1}
        variable w f32{2}
        noise = RandomUniform
        start = AssignVariableOp w noise
        initializer start
        output y";
    assert_calls(&Model::new(&format!("{text}\ny = ReadVariableOp v")).import().unwrap(), &["=> f32{1}"]);
    assert_fails(Model::new(&format!("{text}\ny = ReadVariableOp w")).import(), "RandomUniform");
}

#[test]
fn host_ops_run_once_and_in_the_order_of_their_dependencies() {
    let text = "
        input x f32 <2>
        output y
        y = PartitionedCall x f=@main
        function main x -> x
        second = Log x ^first T=:f32 _hidden=1 level=2
        first = Log x level=1";
    let options = Options { host_ops: vec!["Log=in0".parse().unwrap()], ..Options::default() };
    let graph = Model::new(text).import_with(&options).unwrap();
    let sends = graph.nodes().filter(|(_, node)| matches!(node.op, Op::Send { .. }));
    let names: Vec<&str> = sends.map(|(_, node)| &*node.location.names()[0]).collect();
    assert_eq!(names, ["y/first", "y/second"]);
}

#[test]
fn a_library_defines_an_op_with_attributes() {
    let library = "tensmith_ops 1\nop Scale(%x) factor=1 {\n%y = mul %x, $factor\nyield %y\n}\n".into();
    let options = Options { op_libraries: vec![("scale.ops".into(), library)], ..Options::default() };
    let model = Model::new("input x f32 <2>\noutput y\ny = Scale x T=:f32 _hidden=1 factor=3");
    assert_calls(&model.import_with(&options).unwrap(), &["f32[2]{1,2} => f32[2]{3,6}"]);
    assert_fails(Model::new("input x f32 <2>\noutput y:1\ny = Scale x").import_with(&options), "output 1");
}

#[test]
fn a_cut_reaches_into_calls() {
    let model = Model::new(
        "variable weight f32{2}
        input x f32 <>
        input z f32 <>
        output StatefulPartitionedCall
        top = Neg x
        StatefulPartitionedCall = StatefulPartitionedCall x z weight f=@model
        function model x z weight -> last
        dense/PartitionedCall = PartitionedCall x weight f=@scale
        again = scale dense/PartitionedCall weight
        twice/PartitionedCall = PartitionedCall x weight f=@scale
        twice/PartitionedCall_1 = PartitionedCall z weight f=@scale
        last = NoSuchOp again z
        function scale x handle -> negated
        factor = ReadVariableOp handle
        product = Mul x factor
        negated = Neg product",
    );
    let cut = |names: &[&str]| {
        model.import_with(&Options {
            outputs: names.iter().map(|&name| name.into()).collect(),
            ..Options::default()
        })
    };
    let graph = cut(&["again/product:0", "top", "dense/product", "again"]).unwrap();
    assert_calls(&graph, &["f32{3} => f32{-12} f32{-3} f32{6} f32{12}"]);
    assert_fails(cut(&["last"]), "NoSuchOp");
    assert_fails(cut(&["dense/product:1"]), "output 1 is not supported, or not defined");
    assert_fails(cut(&["twice/product"]), "several tensors are named");
    assert_fails(cut(&["again/prod"]), r#"with such names are: "again/product""#);
}
