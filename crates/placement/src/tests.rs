use std::fmt::Write;

use fastrand::Rng;
use rustc_hash::FxHashSet;
use tensmith_ir::text::parse;
use tensmith_ir::{Graph, Node, NodeId, Op, verify};

use crate::choice::{Estimate, cheapest, choose, leading_to_products};
use crate::marks::Marks;
use crate::outline::Outlined;
use crate::stages::{Stages, stages, stretches};
use crate::{Device, Options, Placement, Typical, place};

fn capability(node: &Node) -> Result<(), String> {
    match node.op {
        Op::Scan { .. } | Op::NonZero | Op::If | Op::While => Err("it is serial".into()),
        _ => Ok(()),
    }
}

fn placed(text: &str, options: &Options) -> Placement {
    let placement = place(&parse(text).unwrap(), options, &capability).unwrap();
    verify(&placement.graph).unwrap();
    placement
}

/// Each cluster's device, and the names of its ops.
fn partition(text: &str, options: &Options) -> Vec<String> {
    let describe = |cluster: &crate::report::Cluster| {
        cluster.ops.iter().fold(cluster.device.name().to_owned(), |text, op| text + " " + &op.name)
    };
    placed(text, options).report.clusters.iter().map(describe).collect()
}

fn pinned(pins: &[&str]) -> Options {
    Options { pins: pins.iter().map(|pin| pin.parse().unwrap()).collect(), ..Options::default() }
}

/// Up to eleven ops over two sizes of tensor, some of which only the CPU can run, and some of which are pinned.
fn random_case(random: &mut Rng) -> (Graph, Options) {
    let (mut text, mut widths) =
        (String::from("input %v0: f32[64, 64]\ninput %v1: f32[64, 8]\n"), vec![64, 8]);
    let (mut options, count) = (Options::default(), random.usize(2..12));
    for at in 2..count + 2 {
        let a = at - 1 - random.usize(..at.min(4));
        let b = random.choice((0..at).filter(|&it| widths[it] == widths[a]).collect::<Vec<_>>()).unwrap();
        let (op, width) = match (random.u8(..5), [8, 64][random.usize(..2)]) {
            (0 | 1, width) => (format!("matmul %v{a}, f32[{}, {width}]{{1}}", widths[a]), width),
            (2 | 3, _) => (format!("add %v{a}, %v{b}"), widths[a]),
            _ => (format!("scan %v{a} axis=0 combine=add(operand(0), operand(1))"), widths[a]),
        };
        if random.u8(..12) == 0 {
            let device = if op.starts_with("scan") || random.bool() { "cpu" } else { "webgpu" };
            options.pins.push(format!("n{at}={device}").parse().unwrap());
        }
        writeln!(text, "%v{at} = {op} at \"n{at}\"").unwrap();
        widths.push(width);
    }
    write!(text, "output %v{} \"a\", %v{} \"b\"", count + 1, random.usize(..count + 1)).unwrap();
    let profile = &mut options.profile;
    for (number, typical) in [
        (&mut profile.cpu.product_gmacs, 5.0),
        (&mut profile.cpu.memory_gbs, 10.0),
        (&mut profile.webgpu.op_us, 3.0),
        (&mut profile.transfer.submission_us, 3.0),
        (&mut profile.transfer.tensor_us, 1.0),
        (&mut profile.transfer.upload_gbs, 5.0),
        (&mut profile.transfer.download_gbs, 5.0),
    ] {
        *number = typical * 10_f64.powf(2.0 * random.f64() - 1.0);
    }
    (parse(&text).unwrap(), options)
}

/// The cost of a choice, straight from its definition, if it is allowed.
fn cost(marks: &Marks<'_>, on_gpu: &FxHashSet<NodeId>) -> Option<u64> {
    let (graph, profile) = (marks.graph, &marks.options.profile);
    let leads_on = leading_to_products(marks, &graph.main().nodes);
    let mut total = if on_gpu.is_empty() { 0 } else { profile.submission() };
    for (id, _) in graph.nodes() {
        total += marks.op(id).map_or(Some(0), |op| op.allowed(on_gpu.contains(&id)))?;
    }
    let values = graph.nodes().map(|(_, node)| node.output()).chain(graph.inputs().map(|(_, it)| it));
    for value in values.filter(|&value| !marks.is_constant(value)) {
        let (there, here): (Vec<NodeId>, Vec<NodeId>) =
            marks.uses.readers(value).iter().partition(|it| on_gpu.contains(it));
        if graph.producer_id(value).is_some_and(|id| on_gpu.contains(&id)) {
            total += u64::from(!here.is_empty() || marks.uses.is_yielded(value))
                * profile.download(marks.bytes(value));
            total += u64::from(here.iter().any(|it| leads_on.contains(it))) * profile.submission();
        } else if !there.is_empty() {
            total += profile.upload(marks.bytes(value));
        }
    }
    Some(total)
}

/// The cost of running these stages, each of the GPU's with its own submission and transfers.
fn cost_of_running(marks: &Marks<'_>, stages: &Stages) -> u64 {
    let each = stages.iter().enumerate().map(|(stage, nodes)| match stage % 2 {
        0 => nodes.iter().filter_map(|&id| marks.op(id)).map(|op| op.time).sum(),
        _ => Estimate::of(marks, &Outlined::new(marks, nodes)).on_gpu(),
    });
    each.sum()
}

#[test]
fn the_choice_equals_brute_force() {
    let (mut random, mut mixed) = (Rng::with_seed(1), 0);
    for _ in 0..300 {
        let (graph, options) = random_case(&mut random);
        let typical = Typical::new(&graph, &[]).unwrap();
        let marks = Marks::new(&graph, &options, &typical, &capability).unwrap();
        let nodes = &graph.main().nodes;
        let ops: Vec<NodeId> = nodes.iter().copied().filter(|&id| marks.op(id).is_some()).collect();
        let subset = |bits: u32| {
            ops.iter().zip(0..).filter(|(_, at)| bits >> at & 1 == 1).map(|(&id, _)| id).collect()
        };
        let all =
            (0..1 << ops.len()).map(subset).filter_map(|it: FxHashSet<_>| Some((cost(&marks, &it)?, it)));
        let (_, best) = all.min_by_key(|(cost, on_gpu)| (*cost, on_gpu.len())).unwrap();
        assert_eq!(cheapest(&marks, nodes), best);
        mixed += usize::from((1..ops.len()).contains(&best.len()));

        let chosen = choose(&marks, stretches(&graph).remove(0)).stages;
        assert!(cost_of_running(&marks, &chosen) <= cost_of_running(&marks, &stages(&graph, nodes, &best)));
        verify(&place(&graph, &options, &capability).unwrap().graph).unwrap();
    }
    assert!(mixed > 150, "only {mixed} cases use both devices");
}

const TWO_PRODUCTS: &str = r#"input %x: f32[512, 512]
    %a = matmul %x, f32[512, 512]{1} at "a"
    %m = reduce %a reduction=max axes=[0] at "m"
    %e = exp %m at "e"
    %n = neg %e at "n"
    %s = add %a, %n at "s"
    %b = matmul %s, f32[512, 512]{2} at "b"
    output %b"#;

#[test]
fn dearer_transfers_merge_clusters() {
    let with = |microseconds: f64| {
        let mut options = Options::default();
        let transfer = &mut options.profile.transfer;
        (transfer.submission_us, transfer.tensor_us) = (microseconds, microseconds);
        (transfer.upload_gbs, transfer.download_gbs) = (1e3, 1e3);
        partition(TWO_PRODUCTS, &options)
    };
    assert_eq!(with(1.0), ["webgpu a m", "cpu e n", "webgpu s b"]);
    assert_eq!(with(100.0), ["webgpu a m e n s b"]);
    assert_eq!(with(1e4), ["cpu a m e n s b"]);
}

#[test]
fn a_later_pin_overrides_and_an_impossible_one_is_explained() {
    assert_eq!(
        partition(TWO_PRODUCTS, &pinned(&["*=cpu", "reduce=webgpu"])),
        ["cpu a", "webgpu m", "cpu e n s b"]
    );
    let graph = parse("input %x: f32[4]\n%y = nonzero %x at \"find\"\noutput %y").unwrap();
    for (pin, message) in [
        ("f*=webgpu", "node \"find\": --place 'f*=webgpu' is impossible for this nonzero: it is serial"),
        ("find=host", "only --host-op leaves an op to the application"),
        ("lose=cpu", "--place 'lose=cpu' matches no op; their kinds are nonzero, and"),
        ("NonZero=webgpu", "is impossible for this nonzero"),
    ] {
        let error = place(&graph, &pinned(&[pin]), &capability).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn clusters_wait_for_shapes_and_keep_host_calls_in_order() {
    let text = r#"input %x: f32[n]
        %a = exp %x at "a"
        %t = send %a call={op="A", results=1} at "first"
        %b = neg %x at "b"
        %u = wait %t results=[{dtype=f32, shape=[-1]}]
        %r = receive %u position=0 result={dtype=f32, shape=[-1]} : f32[m]
        %v = send %x call={op="B", results=0} at "second"
        %w = wait %v results=[]
        %c = reshape %b shape=[m] at "c"
        %d = add %c, %r at "d"
        output %d"#;
    let options = pinned(&["*=webgpu", "host_op=host"]);
    assert_eq!(partition(text, &options), ["webgpu a b", "host first second", "webgpu c d"]);
}

#[test]
fn a_loop_has_clusters_of_its_own() {
    let text = r#"input %x: f32[512, 512]
        input %go: bool[]
        %y = while %go, %x with (%carried) at "loop" {
          %next = matmul %carried, %x at "step"
          yield bool{false}, %next
        }
        output %y"#;
    let clusters = placed(text, &Options::default()).report.clusters;
    let found: Vec<_> = clusters.iter().map(|cluster| (cluster.device, cluster.within.as_deref())).collect();
    assert_eq!(found, [(Device::Cpu, None), (Device::WebGpu, Some("loop"))]);
}

#[test]
fn only_a_quantized_op_has_a_float_alternative_and_only_if_that_is_faster() {
    let text = "input %q: u8[512, 512]\n%n = matmul %q, i8[512, 512]{1}\n%f = cast %n to=f32\n%y = matmul %f, %f\noutput %y";
    let in_float = |integer_rate: f64, keep_quantized: bool| {
        let mut options = Options { keep_quantized, ..Options::default() };
        options.profile.webgpu.integer_product_gmacs = integer_rate;
        let report = placed(text, &options).report;
        (
            report.clusters[0].ops.iter().map(|op| op.in_float).collect::<Vec<_>>(),
            report.clusters[0].conversion_ns > 0,
        )
    };
    assert_eq!(in_float(1e4, false), (vec![false; 3], false));
    assert_eq!(in_float(100.0, false), (vec![true, false, false], true));
    assert_eq!(in_float(100.0, true), (vec![false; 3], false));
}

#[test]
fn typical_lengths_decide() {
    let text = "input %x: f32[rows, 512]\n%y = matmul %x, f32[512, 512]{1} at \"y\"\noutput %y";
    let with = |name: &str| Options { typical: vec![(name.into(), 4096)], ..Options::default() };
    assert_eq!(partition(text, &Options::default()), ["cpu y"]);
    assert_eq!(partition(text, &with("rows")), ["webgpu y"]);
    let error = place(&parse(text).unwrap(), &with("row"), &capability).err().unwrap();
    assert!(error.message.contains("the open dimensions are [\"rows\"]"));
}
