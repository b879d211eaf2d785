//! Cuts text into blocks of whole lines, and lines into numbers.

use std::io::{self, Read};

use super::at_line;
use crate::Result;

/// The text that one thread parses at a time.
pub(super) const PIECE: usize = 1 << 19;

/// The bytes of a line. It is more than a block has, so only a block's first line can be longer.
const LONGEST_LINE: usize = 16 * PIECE;

/// The bytes of a word that a message quotes, and of a number in Fortran's spelling.
const LONGEST_WORD: usize = 400;

/// Text that is read a block at a time.
pub(super) struct Blocks<R> {
    reader: R,
    buffer: Vec<u8>,
    /// The bytes at the start of the buffer that have been used.
    used: usize,
    /// The end of the last whole line in the buffer.
    whole: usize,
    /// The number of the first line that has not been used.
    pub(super) line: usize,
}

impl<R: Read> Blocks<R> {
    pub(super) fn new(reader: R) -> Self {
        Self {
            reader,
            buffer: Vec::new(),
            used: 0,
            whole: 0,
            line: 1,
        }
    }

    /// Whole lines that have not been used. It is empty only at the end of the text.
    pub(super) fn next(&mut self) -> Result<&[u8]> {
        if self.used == self.whole {
            self.buffer.drain(..self.used);
            (self.used, self.whole) = (0, 0);
        }
        while self.whole == 0 {
            let wanted = PIECE * rayon::current_num_threads().min(8);
            let searched = self.buffer.len().saturating_sub(1);
            let mut block = self.reader.by_ref().take(wanted as u64);
            let read = block.read_to_end(&mut self.buffer);
            let read = read.map_err(|error| self.damaged(error))?;
            let start = self.buffer.get(..=LONGEST_LINE);
            if start.is_some_and(|start| !start.iter().any(|&byte| ends_line(byte))) {
                let problem = format!("it has more than {LONGEST_LINE} bytes, which is the limit");
                return Err(at_line(self.line, problem));
            }
            if read < wanted {
                self.whole = self.buffer.len();
                break;
            }
            // The last byte is left out, since it may be the first half of a CRLF.
            let fresh = &self.buffer[searched..self.buffer.len() - 1];
            if let Some(last) = fresh.iter().rposition(|&byte| ends_line(byte)) {
                self.whole = line_end(&self.buffer, searched + last);
            }
        }
        Ok(&self.buffer[self.used..self.whole])
    }

    fn damaged(&self, error: io::Error) -> crate::Error {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) {
            return error.into();
        }
        let line = self.line + self.buffer.iter().filter(|&&byte| byte == b'\n').count();
        at_line(
            line,
            format!("the compressed data are cut short or damaged: {error}"),
        )
    }

    pub(super) fn advance(&mut self, bytes: usize, lines: usize) {
        self.used += bytes;
        self.line += lines;
    }
}

#[inline]
fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Some DOS and Windows tools end a file with 0x1a.
#[inline]
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x0b | 0x0c | 0x1a)
}

/// The position after the first LF, CRLF or CR from `from` on, or the end of the text.
#[inline]
pub(super) fn line_end(text: &[u8], from: usize) -> usize {
    match text[from..].iter().position(|&byte| ends_line(byte)) {
        Some(at) => from + at + 1 + usize::from(text[from + at..].starts_with(b"\r\n")),
        None => text.len(),
    }
}

/// What is left of some text.
pub(super) struct Words<'a>(pub(super) &'a [u8]);

impl Words<'_> {
    /// Skips blanks, and says whether the line has another word before any comment.
    #[inline]
    pub(super) fn has_more(&mut self) -> bool {
        while let [first, rest @ ..] = self.0 {
            if !is_blank(*first) {
                return !ends_line(*first) && *first != b'%';
            }
            self.0 = rest;
        }
        false
    }

    #[inline]
    pub(super) fn skip_line(&mut self) {
        self.0 = &self.0[line_end(self.0, 0)..];
    }

    /// Takes `len` bytes if a word ends there.
    #[inline]
    fn take(&mut self, len: usize) -> bool {
        let ends = |&next: &u8| is_blank(next) || ends_line(next) || next == b'%';
        let whole = self.0.get(len).is_none_or(ends);
        if whole {
            self.0 = &self.0[len..];
        }
        whole
    }

    /// The next word, of which a long one is cut short.
    pub(super) fn word(&mut self) -> String {
        let start = self.0;
        let len = (0..).find(|&len| self.take(len)).unwrap_or_default();
        String::from_utf8_lossy(&start[..len.min(LONGEST_WORD)]).into_owned()
    }

    /// A whole number that is not negative, however it is spelled.
    #[inline]
    pub(super) fn count(&mut self, what: &str) -> Result<usize, String> {
        if !self.has_more() {
            return Err(missing(what));
        }
        let (mut value, mut len) = (0_u64, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(len).filter(|_| len < 19) {
            (value, len) = (10 * value + u64::from(digit - b'0'), len + 1);
        }
        match usize::try_from(value) {
            Ok(value) if len > 0 && self.take(len) => Ok(value),
            _ => self.unusual_count(what),
        }
    }

    #[cold]
    fn unusual_count(&mut self, what: &str) -> Result<usize, String> {
        let word = Words(self.0).word();
        match self.real(what) {
            Ok(value) if value.fract() == 0.0 && (0.0..9e15).contains(&value) => Ok(value as usize),
            Ok(value) if value.fract() == 0.0 => Err(format!("{what} {word} is out of range")),
            _ => Err(format!("{what} is {word:?}, which is not a whole number")),
        }
    }

    #[inline]
    pub(super) fn real(&mut self, what: &str) -> Result<f64, String> {
        if !self.has_more() {
            return Err(missing(what));
        }
        match fast_float2::parse_partial::<f64, _>(self.0) {
            Ok((value, len)) if !value.is_infinite() && self.take(len) => Ok(value),
            _ => self.unusual_real(what),
        }
    }

    /// An infinity, or a number in the spelling of Fortran, which writes an exponent after a D.
    #[cold]
    fn unusual_real(&mut self, what: &str) -> Result<f64, String> {
        let word = self.word();
        match fast_float2::parse::<f64, _>(word.replace(['D', 'd'], "e")) {
            Ok(value) if value.is_infinite() && word.contains(|c: char| c.is_ascii_digit()) => {
                Err(format!("{what} is {word}, which is too large for f64"))
            }
            Ok(value) if word.len() < LONGEST_WORD => Ok(value),
            _ => Err(format!("{what} is {word:?}, which is not a number")),
        }
    }

    /// A value of an integer matrix, which f64 must hold exactly.
    #[inline]
    pub(super) fn integer(&mut self) -> Result<f64, String> {
        let mut start = Words(self.0);
        let value = self.real("the value")?;
        if value.abs() >= 9e15 && start.has_more() {
            let word = start.word();
            let digits = word.trim_start_matches(['+', '-', '0']);
            let whole = digits.bytes().all(|byte| byte.is_ascii_digit());
            if whole && digits != format!("{:.0}", value.abs()) {
                return Err(format!(
                    "the integer {word} has no exact f64 value; declare the matrix real to accept rounding"
                ));
            }
        }
        Ok(value)
    }
}

#[cold]
fn missing(what: &str) -> String {
    format!("{what} is missing")
}
