//! The C package: one source file with the native package's API, and variants of the code among which the
//! preprocessor chooses.

mod link;
mod words;

use tensmith_codegen::c;
use tensmith_ir::{Error, Result};
use tensmith_kernel::{Module, abi};
use tensmith_target::Machine;
use xxhash_rust::xxh3::xxh3_64;

use crate::native::{self, Library, Name, Options};
use crate::{Content, Manifest, Package, WEIGHTS};

const PREAMBLE: &str = include_str!("../../c/preamble.h");
const BUFFERS: &str = include_str!("../../c/buffers.h");
const HEAP: &str = include_str!("../../c/heap.h");
const SYSTEM: &str = include_str!("../../c/system.h");
const ENTRY: &str = include_str!("../../c/entry.h");

/// Of a buffer, what no block of the model's takes: its alignment and header, and the C API's own record.
const BUFFER_OVERHEAD: u64 = 8 * abi::ALIGNMENT as u64;

pub struct Variant {
    pub name: &'static str,
    pub machine: Machine,
    /// It has the exports of [`abi`]. There is none if the model is too large for the machine.
    pub module: Option<Module>,
}

/// What is allocated, as far as that is known. Each block counts as its aligned size and one [`abi::ALIGNMENT`].
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub loading: u64,
    pub instance: Option<u64>,
}

pub fn source_file(name: &Name) -> String {
    format!("{name}.c")
}

pub fn package(
    mut manifest: Manifest,
    variants: Vec<Variant>,
    needs: Needs,
    weights: Content,
    options: &Options,
) -> Result<Package> {
    let (name, embedded) = (&options.name, options.embed_weights.then(|| weights.clone()));
    let named = |template: &str| template.replace("$name", name.as_str());
    let header = native::header(&manifest, name) + &named(BUFFERS).replace("$sizes", &sizes(name, needs));

    // The guard lets several models be built as one file.
    let heap = HEAP.replace("$alignment", &abi::ALIGNMENT.to_string());
    let support = [&c::SUPPORT[..], &[&heap, SYSTEM]].concat().join("\n");
    let guard = format!("TENSMITH_SUPPORT_{:016X}", xxh3_64(support.as_bytes()));
    let (preamble, begin) = (named(PREAMBLE), c::BEGIN);
    let head =
        format!("{preamble}\n{begin}\n{header}\n#ifndef {guard}\n#define {guard}\n\n{support}\n#endif\n\n");

    let mut code = String::new();
    for Variant { name: variant, machine, module } in variants {
        code += &format!("#{}if {}\n\n", if code.is_empty() { "" } else { "el" }, c::condition(&machine));
        let Some(module) = module else {
            code += &format!("#error \"this model is too large for a {variant} processor\"\n\n");
            continue;
        };
        let api = native::portable_api(&manifest, name, machine, embedded.as_ref().map(Content::size));
        code += &c::emit(&link::link(module, api), &format!("ts_{name}"))
            .map_err(|error| Error::internal(error.to_string()))?;
        code += &format!("#define ts_{name}_variant \"{variant}\"\n\n");
    }
    code += &format!("#endif\n\n{}\n{}", named(ENTRY), c::END);

    let checksum = format!("{:016x}", xxh3_64(code.as_bytes()));
    let embedded_weights = options.embed_weights;
    manifest.library = Some(Library { name: name.clone(), embedded_weights, checksum, ..Library::default() });
    let array = embedded.map(|weights| words::array(&format!("ts_{name}_embedded_weights"), weights));
    let parts: Vec<Content> = [Some(head.into()), array, Some(code.into())].into_iter().flatten().collect();
    let source = Content::streamed(parts.iter().map(Content::size).sum(), move |file| {
        parts.iter().try_for_each(|part| part.write_to(file))
    });
    let files = vec![(source_file(name), source), (name.header(), header.into()), (WEIGHTS.into(), weights)];
    Ok(Package { manifest, files })
}

fn sizes(name: &Name, Needs { loading, instance }: Needs) -> String {
    let define = |what: &str, bytes: u64| {
        format!("#define {name}_{what}_BUFFER_BYTES {}\n", bytes.saturating_add(BUFFER_OVERHEAD))
    };
    let open = format!(
        "/* There is no {name}_INSTANCE_BUFFER_BYTES, because a shape varies. Fix the open dimensions that are \
         listed\n * at the top with --dim or --shape, or measure the size with {name}_buffer_peak. */\n"
    );
    define("WEIGHTS", loading) + &instance.map_or(open, |bytes| define("INSTANCE", bytes))
}
