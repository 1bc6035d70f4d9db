//! The least linker that can run an object.

use tensmith_codegen::{Object, Target};

/// The text, the data, and a word for each use of an outside symbol. It can be placed at the start of any page.
pub fn link(object: &Object, resolve: impl Fn(&str) -> u64) -> Vec<u8> {
    let mut image = object.text.clone();
    let data = image.len().next_multiple_of(object.data_alignment);
    image.resize(data, 0);
    image.extend(&object.data);
    image.resize(image.len().next_multiple_of(8), 0);
    for relocation in &object.relocations {
        let target = match &relocation.target {
            Target::Data => data,
            Target::GotSlot(name) => {
                image.extend(resolve(name).to_le_bytes());
                image.len() - 8
            }
        };
        let (own, address) = (relocation.position, target as i64 + relocation.addend);
        relocation.field.fill(&mut image[own..], own as i64, address).unwrap();
    }
    image
}

pub fn export(object: &Object, name: &str) -> usize {
    object.exports.iter().find(|export| export.name == name).unwrap().position
}
