//! A SavedModel or a frozen graph. Two lengths of 16 bits and the two files of a checkpoint come before it.

#![no_main]

use std::fs;

use bytes::Bytes;

const CHECKPOINT: [&str; 2] = ["variables.index", "variables.data-00000-of-00001"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((lengths, mut rest)) = data.split_first_chunk::<4>() else { return };
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("variables")).unwrap();
    for (name, &length) in CHECKPOINT.into_iter().zip(lengths.as_chunks().0) {
        let Some(content) = rest.split_off(..usize::from(u16::from_le_bytes(length))) else { return };
        fs::write(folder.path().join("variables").join(name), content).unwrap();
    }
    let (file, place) =
        (Bytes::copy_from_slice(rest), tensmith_import::Folder::of(&folder.path().join("model")));
    tensmith_fuzz::compile(|| Ok(tensmith_import::import(file, Some(&place), &Default::default())?.graph));
});
