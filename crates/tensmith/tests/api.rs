//! The Rust API, on the demo's model.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::{fs, thread};

use tensmith::{
    Budget, CompileOptions, Cpu, ElementType, Error, ErrorKind, Instance, InstanceOptions, LoadOptions,
    Model, Package, Precision, Progress, Quantization, Target, Tensor, compile, compile_bytes,
};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/digits.onnx");
const BATCH: usize = 300;

fn package(change: impl FnOnce(&mut CompileOptions)) -> Package {
    let mut options = CompileOptions::default();
    change(&mut options);
    compile(FILE, &options).unwrap()
}

fn load(package: &Package) -> Model {
    package.load(&LoadOptions::default()).unwrap()
}

fn instantiate(model: &Model, threads: usize) -> tensmith::Result<Instance> {
    let mut options = InstanceOptions::default();
    options.threads = threads;
    model.instantiate(&options)
}

/// Strokes down the middle, which are ones, in shades that vary.
fn images() -> [Tensor<'static>; 1] {
    let ink = |at: usize| if matches!(at % 8, 3 | 4) { 1.0 - (at % 97) as f32 / 900.0 } else { 0.0 };
    let pixels: Vec<f32> = (0..BATCH * 64).map(ink).collect();
    [Tensor::new(&[BATCH, 1, 8, 8], &pixels).unwrap().into_owned()]
}

fn probabilities(model: &Model, threads: usize) -> Vec<f32> {
    let mut instance = instantiate(model, threads).unwrap();
    let values = instance.run(&images()).unwrap()[0].values::<f32>().unwrap().to_vec();
    assert!(values.len() == BATCH * 10 && values.chunks(10).all(|row| row[1] > 0.5));
    values
}

#[track_caller]
fn assert_fails<T>(result: tensmith::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("an error");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[expect(unsafe_code)]
fn open(folder: &tempfile::TempDir) -> tensmith::Result<Model> {
    // SAFETY: the tests write these folders, and the code is checked before it runs.
    unsafe { Model::open(folder, &LoadOptions::default()) }
}

#[test]
fn everything_can_cross_threads() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Package, Model, Instance, tensmith::Run<'_, '_>, Tensor<'_>, Error)>();

    let model = load(&package(|_| {}));
    let expected = probabilities(&model, 1);
    thread::scope(|scope| {
        for threads in [1, 2, 3, 8] {
            let (model, expected) = (model.clone(), &expected);
            scope.spawn(move || assert!(probabilities(&model, threads) == *expected));
        }
    });
}

#[test]
fn a_model_describes_itself() {
    let open = load(&compile_bytes(fs::read(FILE).unwrap(), &CompileOptions::default()).unwrap());
    let [input] = open.inputs() else { panic!("one input") };
    assert_eq!((&*input.name, input.element_type), ("image", ElementType::F32));
    assert_eq!(input.shape, [None, Some(1), Some(8), Some(8)]);
    let bound = load(&package(|options| options.dims = vec![("batch".into(), 2)]));
    assert_eq!(bound.outputs()[0].shape, [Some(2), Some(10)]);
}

#[test]
fn a_run_can_be_paused_and_cancelled() {
    let (model, inputs) = (load(&package(|_| {})), images());
    let expected = probabilities(&model, 1);
    let mut instance = instantiate(&model, 2).unwrap();
    drop(model);
    assert_eq!(instance.start(&inputs).unwrap().step(5000).unwrap(), Progress::Paused);
    let (mut run, mut pauses) = (instance.start(&inputs).unwrap(), 0);
    while run.step(0).unwrap() == Progress::Paused {
        pauses += 1;
    }
    assert!(pauses > 5 && run.step(1).unwrap() == Progress::Done);
    assert!(run.finish().unwrap()[0].values::<f32>().unwrap() == expected);
}

#[test]
fn bad_inputs_leave_the_instance_usable() {
    let model = load(&package(|_| {}));
    let mut instance = instantiate(&model, 1).unwrap();
    assert_fails(instance.run(&[]), ErrorKind::Invalid, "count of inputs must be 1");
    let wrong = [Tensor::new(&[1, 1, 8, 8], &[0_u8; 64]).unwrap()];
    assert_fails(instance.run(&wrong), ErrorKind::Invalid, "input \"image\" is uint8[1, 1, 8, 8]");
    let empty = [Tensor::new::<f32>(&[0, 1, 8, 8], &[]).unwrap()];
    assert!(instance.run(&empty).unwrap()[0].values::<f32>().unwrap().is_empty());

    let bytes = [0; 256 + 4];
    for offset in 0..4 {
        let input = Tensor::from_bytes(ElementType::F32, &[1, 1, 8, 8], &bytes[offset..][..256]).unwrap();
        assert_eq!(instance.run(&[input]).unwrap()[0].shape(), [1, 10]);
    }
    assert_fails(Tensor::from_bytes(ElementType::Bool, &[1], &[2]), ErrorKind::Invalid, "0 or 1");
    assert_fails(Tensor::new(&[1 << 63, 2], &[0_u8; 0]), ErrorKind::Invalid, "not a tensor");
    assert_fails(instantiate(&model, 0), ErrorKind::Invalid, "1 to 1024 threads");
}

#[test]
fn bad_options_and_models_are_refused() {
    let mut options = CompileOptions::default();
    assert_fails(compile("missing.onnx", &options), ErrorKind::Invalid, "cannot read missing.onnx");
    options.name = Some("../model".into());
    assert_fails(compile(FILE, &options), ErrorKind::Invalid, "a name is a letter");
    for target in [Target::Wasm, Target::C] {
        let package = package(|options| options.target = target);
        assert_fails(package.load(&LoadOptions::default()), ErrorKind::Invalid, "no native code");
    }
}

#[test]
fn bf16_is_near_f32_and_the_same_on_any_threads() {
    let exact = probabilities(&load(&package(|_| {})), 1);
    let model = load(&package(|options| options.precision = Precision::Bf16));
    let rounded = probabilities(&model, 1);
    assert!(rounded != exact && rounded == probabilities(&model, 3));
    assert!(rounded.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 0.02));
}

#[test]
fn a_variant_can_be_forced() {
    let package = package(|options| options.target = Target::X86_64);
    let has_avx512 = load(&package).cpu() == Cpu::Avx512;
    let mut options = LoadOptions::default();
    options.cpu = Some(Cpu::Avx2);
    let lower = package.load(&options).unwrap();
    assert_eq!(lower.cpu(), Cpu::Avx2);
    probabilities(&lower, 1);
    options.cpu = Some(Cpu::Avx512);
    match package.load(&options) {
        Ok(model) => assert!(has_avx512 && !probabilities(&model, 1).is_empty()),
        refused => assert_fails(refused, ErrorKind::Unsupported, "this processor has avx2"),
    }
}

#[test]
fn a_saved_package_can_be_opened_and_replaced() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), package(|_| {}));
    let expected = probabilities(&load(&plain), 1);
    plain.save(&folder).unwrap();
    let first = open(&folder).unwrap();

    let embedded = package(|options| (options.name, options.embed_weights) = (Some("digits".into()), true));
    embedded.save(&folder).unwrap();
    fs::remove_file(folder.path().join("model.weights")).unwrap();
    assert!(!folder.path().join("libmodel.so").exists());
    for model in [first, open(&folder).unwrap(), load(&embedded)] {
        assert!(probabilities(&model, 1) == expected);
    }
}

#[test]
fn a_damaged_package_is_refused() {
    let (folder, package) = (tempfile::tempdir().unwrap(), package(|_| {}));
    let truncate: fn(&mut Vec<u8>) = |bytes| bytes.truncate(bytes.len() - 1);
    for (file, damage, words) in [
        ("model.weights", truncate, "truncated"),
        ("model.weights", |bytes| bytes[20] ^= 1, "not this model's"),
        ("libmodel.so", truncate, "damaged"),
        ("libmodel.so", |bytes| bytes[9000] ^= 1, "damaged"),
        ("libmodel.so", Vec::clear, "damaged"),
    ] {
        package.save(&folder).unwrap();
        let mut bytes = fs::read(folder.path().join(file)).unwrap();
        damage(&mut bytes);
        fs::write(folder.path().join(file), bytes).unwrap();
        assert_fails(open(&folder), ErrorKind::Invalid, words);
    }
}

#[test]
fn a_budget_is_met_or_refused() {
    let (folder, [images]) = (tempfile::tempdir().unwrap(), images());
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (8, 1, 8, 8)}\n";
    let pixels = bytemuck::cast_slice(&images.values::<f32>().unwrap()[..8 * 64]);
    let samples = folder.path().join("samples.npy");
    fs::write(
        &samples,
        [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), pixels].concat(),
    )
    .unwrap();
    let within = |budget| {
        let mut options = CompileOptions::default();
        options.quantize = Some(Quantization::Int8Static);
        (options.calibrate, options.budget) = (Some(samples.clone()), Some(budget));
        compile(FILE, &options)
    };
    let package = within(Budget::MinAgreement(100.0)).unwrap();
    assert!(package.quantization_summary().unwrap().contains("100.00% of 2 decisions"));
    for (budget, words) in [(Budget::MinSqnr(500.0), "no mix"), (Budget::MinAgreement(101.0), "at most 100")]
    {
        assert!(within(budget).unwrap_err().to_string().contains(words), "{budget:?}");
    }
}

#[test]
fn a_closure_computes_a_host_op() {
    let model = load(&package(|options| options.host_ops.push("Softmax=string[in0.0]".into())));
    let mut instance = instantiate(&model, 1).unwrap();
    assert!(instance.run(&images()).unwrap_err().to_string().contains("with a handler"));
    let mut answers = [Err("no luck"), Ok(1), Ok(BATCH)].into_iter();
    instance.set_host_handler(move |call| {
        assert_eq!((call.op, call.operands[0].shape()), ("Softmax", &[BATCH, 10][..]));
        let scores = call.operands[0].values::<f32>().unwrap().chunks(10);
        let names: Vec<_> = scores.map(|row| if row[1] > row[0] { "één" } else { "nul" }).collect();
        let count = answers.next().expect("a panic crosses the library")?;
        Ok::<_, &str>(vec![Tensor::from_strings(&[count], &names[..count]).unwrap()])
    });
    assert!(instance.run(&images()).unwrap_err().to_string().ends_with(r#"host op "Softmax": no luck"#));
    assert!(instance.run(&images()).unwrap_err().to_string().contains("has length 1, and must have 300"));
    let outputs = instance.run(&images()).unwrap();
    assert_eq!((outputs[0].shape(), outputs[0].strings().unwrap()), (&[BATCH][..], vec!["één"; BATCH]));
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(instance.run(&images())))).is_err()
    );
}

#[test]
fn state_is_saved_restored_and_reset() {
    let library = tempfile::NamedTempFile::new().unwrap();
    // In place of the scores, it gives pictures that can be fed back.
    let ink = "%one = reduce %x reduction=max axes=[1]\n n = length %x axis=0\n%dot = reshape %one shape=[n, 1, 1, 1]
               %y = broadcast %dot shape=[n, 1, 8, 8]\nyield %y";
    fs::write(&library, format!("tensmith_ops 1\nop Softmax(%x) axis=1 {{\n{ink}\n}}")).unwrap();
    let model = load(&package(|options| {
        options.op_libraries.push(library.path().into());
        options.states.push(("probabilities".into(), "image".into()));
    }));
    assert!(model.inputs().is_empty() && model.outputs().is_empty() && model.state()[0].name == "image");
    let mut instance = instantiate(&model, 1).unwrap();
    let first =
        |instance: &mut Instance| instance.save_state().unwrap()[0].values::<f32>().unwrap()[..4].to_vec();
    instance.restore_state(&images()).unwrap();
    let before = first(&mut instance);
    assert_eq!(before, images()[0].values::<f32>().unwrap()[..4]);
    assert_eq!(instance.start(&[]).unwrap().step(1).unwrap(), Progress::Paused);
    assert!(instance.restore_state(&[]).is_err());
    assert_eq!(first(&mut instance), before);
    instance.run(&[]).unwrap();
    assert!(first(&mut instance)[0] > 0.0);
    instance.reset();
    assert_eq!(first(&mut instance), [0.0; 4]);
}
