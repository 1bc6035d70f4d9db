//! Embedded weights, which become text only as they are written.

use std::io::{self, Write};

use tensmith_codegen::c;

use crate::Content;

const TAIL: &str = "0};\n\n";

/// The definition of an array that holds these bytes.
pub fn array(name: &str, bytes: Content) -> Content {
    let head = c::array_head(name);
    let size = (head.len() + TAIL.len()) as u64 + bytes.size().div_ceil(8) * c::WORD_CHARACTERS as u64;
    Content::streamed(size, move |file| {
        file.write_all(head.as_bytes())?;
        let mut words = Words { file, waiting: Vec::new(), count: 0 };
        bytes.write_to(&mut words)?;
        words.convert(words.waiting.len())?;
        file.write_all(TAIL.as_bytes())
    })
}

struct Words<'a> {
    file: &'a mut dyn Write,
    /// Between writes, less than a word.
    waiting: Vec<u8>,
    count: usize,
}

impl Words<'_> {
    fn convert(&mut self, bytes: usize) -> io::Result<()> {
        let mut text = Vec::new();
        c::write_words(&mut text, &self.waiting[..bytes], self.count);
        self.waiting.drain(..bytes);
        self.count += bytes / 8;
        self.file.write_all(&text)
    }
}

impl Write for Words<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(1 << 16)];
        self.waiting.extend(taken);
        self.convert(self.waiting.len() / 8 * 8).map(|()| taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_may_span_writes() {
        let bytes = Content::streamed(11, |file| {
            [&[1, 2, 3][..], &[4, 5, 6, 7, 8, 9], &[10, 0xfb]]
                .iter()
                .try_for_each(|piece| file.write_all(piece))
        });
        let array = array("a", bytes);
        let text = String::from_utf8(array.to_vec().unwrap()).unwrap();
        assert!(text.ends_with("{\n0x0807060504030201, 0x0000000000fb0a09, 0};\n\n"), "{text}");
        assert_eq!(text.len() as u64, array.size());
    }
}
