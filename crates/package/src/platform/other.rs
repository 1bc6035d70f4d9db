//! Any other host, such as Windows. It can compile native code, but not load it.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::Permission;

/// There are none to hold.
pub struct Signals(());

impl Signals {
    pub fn hold() -> Self {
        Self(())
    }
}

pub fn import(_: &str) -> Option<usize> {
    None
}

pub enum Pages {}

impl Pages {
    pub fn filled(_: usize, _: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn of_file(_: &File) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn bytes(&self) -> &[u8] {
        match *self {}
    }

    pub fn edit(&mut self, _: Range<usize>, _: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<()> {
        match *self {}
    }

    pub fn protect(&mut self, _: Range<usize>, _: Permission) -> io::Result<()> {
        match *self {}
    }
}
