//! A call's inputs, from a file of any kind: numpy's, or a picture.

pub mod picture;

use std::fs;
use std::path::{Path, PathBuf};

use tensmith_import::Picture;
use tensmith_package::{Length, TensorInfo};

use crate::failure::{Failure, Result};
use crate::files::has_extension;
use crate::numpy::{self, Call};

/// Whether an input takes the RGB bytes of one picture, as `--image` makes it.
pub fn takes_picture(input: &TensorInfo) -> bool {
    input.element_type == "uint8"
        && match &input.dims[..] {
            [_, _, Length::Open(name)] => name.ends_with(Picture::AXES[2]),
            [_, _, Length::Fixed(3)] => true,
            _ => false,
        }
}

/// Whether a picture's file has all that a call needs.
pub fn are_a_picture(inputs: &[TensorInfo]) -> bool {
    matches!(inputs, [input] if takes_picture(input))
}

/// Reads either kind, whatever the file is called.
pub fn read(path: &Path, inputs: &[TensorInfo], state: &[TensorInfo]) -> Result<Call> {
    if !picture::is_one(path) {
        let is_named_so = picture::EXTENSIONS.iter().any(|extension| has_extension(path, extension));
        return numpy::read_call(path, inputs, state).map_err(|failure| {
            match is_named_so && path.is_file() {
                true => failure.with_hint("nor does it begin as a JPEG or PNG file does"),
                false => failure,
            }
        });
    }
    if !are_a_picture(inputs) {
        let listed: Vec<_> = inputs.iter().map(|input| format!("{:?}: {input}", input.name)).collect();
        let message = format!("this is a picture, and the model takes {{{}}}", listed.join(", "));
        return Err(Failure::refused(message).in_file(path).with_hint(
            "--image INPUT makes an input take one picture, and --const fixes the model's other inputs",
        ));
    }
    Ok(Call { inputs: vec![picture::read(path).map_err(|failure| failure.in_file(path))?], state: None })
}

/// The files that a command takes from a folder.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub extensions: &'a [&'a str],
    /// Whether it also takes pictures, and looks into the folders inside, where a data set keeps its classes.
    pub has_pictures: bool,
    /// Is told of each file that is not taken.
    pub notice: &'a dyn Fn(&str),
}

impl Selection<'_> {
    /// In name order.
    pub fn files_in(self, folder: &Path) -> Result<Vec<PathBuf>> {
        let entries =
            fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let (mut paths, mut files): (Vec<PathBuf>, _) =
            (entries.map_err(Failure::io("read", folder))?, Vec::new());
        paths.sort();
        for path in paths {
            let is_shown = path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."));
            if is_shown && self.has_pictures && path.is_dir() && !path.is_symlink() {
                files.extend(self.files_in(&path)?);
            } else if is_shown && !path.is_dir() && self.kinds().any(|kind| has_extension(&path, kind)) {
                files.push(path);
            } else {
                (self.notice)(&format!(
                    "Passing over {}: only {self} files that are not hidden are read.",
                    path.display()
                ));
            }
        }
        Ok(files)
    }

    fn kinds(&self) -> impl Iterator<Item = &str> {
        self.extensions.iter().chain(picture::EXTENSIONS.iter().filter(|_| self.has_pictures)).copied()
    }
}

/// `.npz or .npy`
impl std::fmt::Display for Selection<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds: Vec<&str> = self.kinds().collect();
        match kinds.split_last() {
            Some((last, others @ [_, ..])) => write!(f, ".{} or .{last}", others.join(", .")),
            _ => write!(f, ".{}", kinds.concat()),
        }
    }
}

/// What to do about a folder in which nothing was taken, if it holds pictures.
pub fn hint_for_pictures(folder: &Path) -> Option<&'static str> {
    let files = Selection { extensions: &[], has_pictures: true, notice: &|_| {} }.files_in(folder).ok()?;
    (!files.is_empty()).then_some("pictures serve a model whose only input is compiled with --image INPUT")
}
