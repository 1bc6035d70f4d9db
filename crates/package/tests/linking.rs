//! Objects for every system, through the `lld` that comes with Rust. It must fill each field as the back end meant.

use std::path::Path;
use std::process::Command;

use object::{Object as _, ObjectSection};
use tensmith_codegen::{Object, Target as Referent};
use tensmith_kernel::{ModuleBuilder, Type};
use tensmith_package::native::{self, Cpu, Options, Os, Variant};
use tensmith_package::{Manifest, Target};

/// It refers to its data in every way, and further than an addend in Mach-O or COFF can reach.
fn variant(cpu: Cpu, os: Os) -> Variant {
    let builder = ModuleBuilder::new(cpu.machine());
    let function = builder.procedure("refer", |f| {
        let [base] = f.parameters();
        base.store(0, f.data(&[7; 9 << 20], 1));
        base.store(8, f.data(b"odd", 1));
        for ty in [Type::F32, Type::F64, Type::VecF32] {
            base.store(16, base.load(ty, 16) * 0.3);
        }
        // On x86-64 an immediate follows this address.
        base.store(80, base.load(Type::VecF32, 80).lt(0.7).select(f.constant(Type::VecI32, 1), 2));
    });
    builder.export("refer", function);
    Variant::emit(&builder.finish(), cpu, os).unwrap()
}

fn link(folder: &Path, object: &str, cpu: Cpu, os: Os) -> Vec<u8> {
    let libraries = Command::new("rustc").args(["--print", "target-libdir"]).output().unwrap().stdout;
    let lld = Path::new(str::from_utf8(&libraries).unwrap().trim()).join("../bin/rust-lld");
    let architecture = if cpu == Cpu::Neon { "arm64" } else { "x86_64" };
    let options = match os {
        Os::Linux => "gnu -shared -z text -o linked".into(),
        Os::Macos => format!(
            "darwin -dylib -arch {architecture} -platform_version macos 11 11 -undefined dynamic_lookup -o linked"
        ),
        Os::Windows => "link /dll /noentry /force:unresolved /out:linked".into(),
    };
    let output = Command::new(lld)
        .arg("-flavor")
        .args(options.split(' '))
        .arg(object)
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(folder.join("linked")).unwrap()
}

/// The address of the first place where a section has these bytes, and what it has from there on.
fn find<'a>(file: &object::File<'a>, bytes: &[u8]) -> (i64, &'a [u8]) {
    let found = file.sections().find_map(|section| {
        let data = section.data().unwrap();
        let position =
            data.windows(bytes.len()).position(|window| window[0] == bytes[0] && window == bytes)?;
        Some((section.address() as i64 + position as i64, &data[position..]))
    });
    found.expect("a section has them")
}

#[test]
fn a_linker_finds_the_data_that_the_code_means() {
    for (cpu, os) in
        [Cpu::Avx2, Cpu::Avx512, Cpu::Neon].into_iter().flat_map(|cpu| Os::ALL.map(|os| (cpu, os)))
    {
        let (variant, folder) = (variant(cpu, os), tempfile::tempdir().unwrap());
        let Object { mut text, data, relocations, .. } = variant.object.clone();
        let options = Options { os: Some(os), embed_weights: true, ..Options::default() };
        let package =
            native::package(Manifest::new(Target::Native), vec![variant], vec![5; 100].into(), &options)
                .unwrap();
        package.write(folder.path()).unwrap();
        let linked = link(folder.path(), &package.manifest.library.unwrap().object(), cpu, os);
        let file = object::File::parse(&*linked).unwrap();

        let code = file.sections().find(|section| section.name().unwrap().ends_with("text")).unwrap();
        let (start, found) = find(&file, &data[..64]);
        assert!(
            found.starts_with(&data) && start % 64 == 0 && find(&file, &[5; 100]).0 % 64 == 0,
            "{cpu:?}, {os:?}"
        );
        assert!(relocations.len() >= 6);
        for relocation in relocations {
            assert_eq!(relocation.target, Referent::Data);
            let own = code.address() as i64 + relocation.position as i64;
            relocation.field.fill(&mut text[relocation.position..], own, start + relocation.addend).unwrap();
        }
        assert_eq!(code.data().unwrap()[..text.len()], text, "{cpu:?}, {os:?}");
    }
}
