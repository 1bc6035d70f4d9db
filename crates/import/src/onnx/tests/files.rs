use std::fs;

use tensmith_ir::ErrorKind;

use super::*;
use crate::Folder;

/// Imports a model whose output is this initializer.
fn read(proto: &TensorProto, folder: Option<&Folder>) -> Result<Tensor> {
    let model = GraphProto {
        initializer: vec![encode(proto)],
        output: vec![value_info("w")],
        ..GraphProto::default()
    };
    let graph = crate::import(file(18, &model), folder, &Options::default())?.graph;
    Ok(graph.as_constant(graph.main().results[0]).unwrap().clone())
}

fn without_data(literal: &str) -> TensorProto {
    TensorProto { raw_data: Bytes::new(), ..tensor_proto("w", &tensor(literal)) }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let cases: [(&[u8], &str); 10] = [
        (b"", "empty"),
        (b"\0asm\x01\0\0\0", "name the folder"),
        (b"\x08\x08\x3a\x20\x0a", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE HTML><html>", "HTML page"),
        (b"PK\x03\x04\0\0", "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"\x08\x01\x12\x80\x01\x0a\x40\x2a\x0etensorflow", "TensorFlow"),
        (b"\x40\0\0\0\0\0\0\0{\"w\":", "safetensors"),
        (b"plain text", "not an ONNX model"),
    ];
    for (bytes, words) in cases {
        assert_fails(crate::import(Bytes::from_static(bytes), None, &Options::default()), words);
    }
}

#[test]
fn every_encoding_of_a_tensor_is_read() {
    type Fill = fn(&mut TensorProto);
    let cases: [(&str, Fill); 9] = [
        ("f32[2]{1.5,-2}", |proto| proto.float_data = vec![1.5, -2.0]),
        ("f64{0.1}", |proto| proto.double_data = vec![0.1]),
        ("f16[1]{-2}", |proto| proto.int32_data = vec![0xc000]),
        ("i8[2]{-1,7}", |proto| proto.int32_data = vec![-1, 7]),
        ("bool[2]{true,false}", |proto| proto.int32_data = vec![1, 0]),
        ("i64[1]{-5}", |proto| proto.int64_data = vec![-5]),
        ("u32[1]{4000000000}", |proto| proto.uint64_data = vec![4_000_000_000]),
        ("u16[1]{258}", |proto| proto.raw_data = vec![2, 1].into()),
        ("f32[3,0]{}", |_| {}),
    ];
    for (literal, fill) in cases {
        let mut proto = without_data(literal);
        fill(&mut proto);
        assert_eq!(read(&proto, None).unwrap(), tensor(literal));
    }
    for dims in [vec![2], vec![-1], vec![i32::MAX.into(); 4]] {
        assert_fails(read(&TensorProto { dims, ..tensor_proto("w", &tensor("f32{1}")) }, None), "shape");
    }
}

#[test]
fn weights_share_the_memory_of_the_file() {
    let file = file(18, &graph("", &["w := ramp[64]", "c = Constant value=f32[64]{1}"], "w c"));
    let graph = crate::import(file.clone(), None, &Options::default()).unwrap().graph;
    for (_, value) in graph.outputs() {
        assert!(file.as_ptr_range().contains(&graph.as_constant(value).unwrap().bytes().as_ptr()));
    }
}

#[test]
fn external_data_stays_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir_all(folder.join("data")).unwrap();
    fs::write(folder.join("data/weights"), [1, 2, 3, 4]).unwrap();
    fs::write(&outside, [5, 6]).unwrap();
    let external = |location: &str, extra: &[(&str, &str)]| {
        let entries = [&[("location", location)], extra].concat();
        let external_data =
            entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() }).collect();
        TensorProto { external_data, data_location: 1, ..without_data("u8[2]{0}") }
    };
    let place = Folder::of(&folder.join("model.onnx"));
    let inside = |location: &str, extra: &[(&str, &str)]| read(&external(location, extra), Some(&place));
    assert_eq!(inside("data/weights", &[("offset", "1"), ("length", "2")]).unwrap(), tensor("u8[2]{2,3}"));
    assert_eq!(inside("./data/weights", &[]).unwrap(), tensor("u8[2]{1,2}"));
    assert_fails(inside("data/weights", &[("offset", "3")]), "too few");
    assert_fails(inside("data/weights", &[("offset", &usize::MAX.to_string())]), "too few");
    assert_fails(inside("data/weights", &[("offset", "-1")]), "offset of external data");
    assert_fails(inside("data/weights", &[("length", "4")]), "needs 2");
    assert_fails(inside("absent", &[]), "external data file \"absent\" is missing");
    assert_fails(inside("data", &[]), "not a regular file");
    assert_fails(inside("../outside", &[]), "outside the model's folder");
    assert_fails(inside(outside.to_str().unwrap(), &[]), "outside the model's folder");
    assert_fails(read(&external("data/weights", &[]), None), "not in a folder");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        assert_fails(inside("link", &[]), "outside the model's folder");

        // A download cache links the model and its data into one folder of blobs.
        fs::create_dir(root.path().join("blobs")).unwrap();
        for (blob, name) in [("1", "cached.onnx"), ("2", "cached.data")] {
            fs::write(root.path().join("blobs").join(blob), [7, 8]).unwrap();
            std::os::unix::fs::symlink(format!("../blobs/{blob}"), folder.join(name)).unwrap();
        }
        let cache = Folder::of(&folder.join("cached.onnx"));
        let cached = |location: &str| read(&external(location, &[]), Some(&cache));
        assert_eq!(cached("cached.data").unwrap(), tensor("u8[2]{7,8}"));
        assert_eq!(cached("data/weights").unwrap(), tensor("u8[2]{1,2}"));
        for refused in [cached("link"), cached("../blobs/2"), inside("cached.data", &[])] {
            assert_fails(refused, "outside the model's folder");
        }
    }
}

#[test]
fn a_long_chain_in_reverse_order_is_sorted() {
    let lines: Vec<String> = (0..50_001).rev().map(|n| format!("v{} = Neg v{n}", n + 1)).collect();
    assert_runs(&import(&graph("v0:f32[]", &lines, "v50001")).unwrap(), &["f32{3}"], &["f32{-3}"]);
}

#[test]
fn broken_graphs_are_refused() {
    let cases: [(&str, &[&str], &str); 6] = [
        ("x:f32[]", &["y = Add x z", "z = Neg y"], "depends on its own result"),
        ("x:f32[]", &["y = Neg x", "y = Abs x"], "\"y\" is defined twice"),
        ("x:f32[] x:f32[]", &["y = Neg x"], "two inputs"),
        ("x:f32[]", &["y = Neg z"], "nothing defines the value \"z\""),
        ("x:f32[]", &["z = Neg x"], "nothing defines the value \"y\""),
        ("x", &["y = Neg x"], "only tensors"),
    ];
    for (inputs, lines, words) in cases {
        assert_fails(import(&graph(inputs, lines, "y")), words);
    }
}

#[test]
fn outputs_may_be_inputs_constants_or_repeated() {
    let lines = ["w := i64{4}", "y _ = Dropout x", "unused = Unheard x"];
    let model =
        crate::import(file(17, &graph("x:f32[]", &lines, "x w y w")), None, &Options::default()).unwrap();
    assert_runs(&model.graph, &["f32{3}"], &["f32{3}", "i64{4}", "f32{3}"]);
    assert_eq!(model.format, "ONNX, opset 17");
    assert_eq!(model.operators, [("Dropout".into(), 1), ("Unheard".into(), 1)].into());
}

#[test]
fn one_message_lists_all_that_is_unsupported() {
    let lines = [
        "a = Unheard x",
        "b = Relu a",
        "c = Unheard b",
        "d = Relu c",
        "e = Gelu x approximate=fast",
        "_ i = Relu x",
    ];
    let mut model = graph("x:f32[1,1,1]", &lines, "d e i");
    model.node[3].domain = "com.example".into();
    let error = import(&model).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unsupported);
    let reasons: Vec<&str> = error.message.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let wanted = [
        r#"operator "Unheard" (node "Unheard a" and 1 more)"#,
        r#"operator "com.example.Relu" (node "Relu d")"#,
        r#"Gelu: approximate = "fast" is not supported (node "Gelu e")"#,
        r#"Relu: output 1 is not supported (node "Relu i")"#,
    ];
    assert_eq!(reasons, wanted);
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let lines = [
        "w := ramp[2,1,1,1]",
        "s := f32[4]{1,1,2,1.5}",
        "t := i64[2]{0,-1}",
        "a = Conv x w strides=[1,2] pads=[1,1,1,1]",
        "b = Resize a _ s mode=linear antialias=1",
        "y = Reshape b t",
    ];
    let whole = file(18, &graph("x:f32[n,1,4,w]", &lines, "y"));
    crate::import(whole.clone(), None, &Options::default()).unwrap();
    for position in 0..whole.len() {
        assert!(crate::import(whole.slice(..position), None, &Options::default()).is_err());
        for bit in 0..8 {
            let mut damaged = whole.to_vec();
            damaged[position] ^= 1 << bit;
            match crate::import(damaged.into(), None, &Options::default()) {
                Ok(model) => verify(&model.graph).unwrap(),
                Err(error) => assert_ne!(error.kind, ErrorKind::Internal, "{error}"),
            }
        }
    }
}
