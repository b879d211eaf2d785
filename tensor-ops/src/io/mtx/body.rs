//! Parses the entries, on several threads.

use std::io::Read;

use rayon::prelude::*;

use super::header::Header;
use super::words::{Blocks, PIECE, Words, line_end};
use super::{Field, Matrix, Symmetry, at_line};
use crate::ir::pattern::assemble::Places;
use crate::ir::pattern::reserve;
use crate::{DType, Error, Result};

/// What some lines hold. Threads fill neighbouring pieces, which so must not share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Piece {
    places: Vec<[usize; 2]>,
    parts: Vec<f64>,
    entries: usize,
    /// The lines that were read without fault.
    lines: usize,
}

impl Piece {
    /// Fails at the first bad line, which may be one more than `room` entries.
    fn parse(&mut self, header: &Header, text: &[u8], room: usize) -> Result<(), String> {
        self.places.clear();
        self.parts.clear();
        (self.entries, self.lines) = (0, 0);
        let mut words = Words(text);
        while !words.0.is_empty() {
            if words.has_more() {
                if self.entries == room {
                    return Err(format!(
                        "there are more than the {} entries that line {} declares: {:?} follows them",
                        header.entries,
                        header.line,
                        words.word()
                    ));
                }
                self.entry(header, &mut words)?;
                self.entries += 1;
            }
            words.skip_line();
            self.lines += 1;
        }
        Ok(())
    }

    #[inline]
    fn entry(&mut self, header: &Header, words: &mut Words<'_>) -> Result<(), String> {
        let mut on_diagonal = false;
        if header.coordinate {
            let place = [words.count("the row")?, words.count("the column")?];
            for ((index, extent), name) in place.iter().zip(header.shape).zip(["row", "column"]) {
                if !(1..=extent).contains(index) {
                    return Err(format!(
                        "{name} {index} is out of range: there are {extent} {name}s, counted from 1"
                    ));
                }
            }
            self.places.push(place.map(|index| index - 1));
            on_diagonal = place[0] == place[1];
        }
        let first = self.parts.len();
        match header.field {
            Field::Pattern => {}
            Field::Real => self.parts.push(words.real("the value")?),
            Field::Integer => self.parts.push(words.integer()?),
            Field::Complex => {
                self.parts.push(words.real("the real part")?);
                self.parts.push(words.real("the imaginary part")?);
            }
        }
        if header.symmetry == Symmetry::SkewSymmetric
            && on_diagonal
            && self.parts[first..].iter().any(|&part| part != 0.0)
        {
            return Err("a skew-symmetric matrix has only zeros on its diagonal".to_owned());
        }
        if words.has_more() {
            let (word, field) = (words.word(), header.field);
            return Err(format!(
                "{word:?} follows a whole entry of a {field} matrix"
            ));
        }
        Ok(())
    }
}

pub(super) fn read(header: &Header, blocks: &mut Blocks<impl Read>) -> Result<Matrix> {
    let (mut places, mut parts) = (Places::new(header.shape)?, Vec::new());
    let (mut entries, mut reserved) = (0, 0);
    let mut pieces: Vec<Piece> = Vec::new();
    loop {
        let (first_line, block) = (blocks.line, blocks.next()?);
        if block.is_empty() {
            break;
        }
        let (mut texts, mut rest) = (Vec::new(), block);
        while !rest.is_empty() {
            let text;
            (text, rest) = rest.split_at(line_end(rest, PIECE.min(rest.len())));
            texts.push(text);
        }
        pieces.resize_with(pieces.len().max(texts.len()), Piece::default);
        let outcomes: Vec<bool> = (pieces.par_iter_mut().zip(&texts))
            .map(|(piece, text)| piece.parse(header, text, usize::MAX).is_ok())
            .collect();

        let mut lines = 0;
        for ((piece, text), good) in pieces.iter_mut().zip(texts).zip(outcomes) {
            let room = header.entries - entries;
            if !good || piece.entries > room {
                // Only now is it known how many entries it may have, and so which fault is first.
                let outcome = piece.parse(header, text, room);
                outcome.map_err(|problem| at_line(first_line + lines + piece.lines, problem))?;
            }
            if entries + piece.entries > reserved {
                reserved = header.entries.min(2 * (entries + piece.entries));
                let (more, each) = (reserved - entries, header.field.parts());
                match header.coordinate {
                    true => places.reserve(more, &mut parts, each)?,
                    false => reserve(&mut parts, more * each)?,
                }
            }
            for &place in &piece.places {
                places.push(place)?;
            }
            parts.extend_from_slice(&piece.parts);
            entries += piece.entries;
            lines += piece.lines;
        }
        let bytes = block.len();
        blocks.advance(bytes, lines);
    }
    if entries < header.entries {
        let problem = format!(
            "the file ends after {entries} of the {} entries that line {} declares",
            header.entries, header.line
        );
        return Err(at_line(blocks.line - 1, problem));
    }
    // Each would be mirrored onto the other, and so doubled.
    if header.symmetry != Symmetry::General
        && let Some(place) = places.mirrored()?
    {
        let ([row, column], symmetry) = (place.map(|index| index + 1), header.symmetry);
        return Err(Error::MatrixFile(format!(
            "it lists both ({row}, {column}) and ({column}, {row}), but a {symmetry} file has only one of each such pair; declare it general, or leave out one triangle"
        )));
    }
    Ok(Matrix {
        shape: header.shape,
        tensor_shape: header.shape.into(),
        first_index: 1,
        dtype: match header.field {
            Field::Complex => DType::C128,
            _ => DType::F64,
        },
        field: header.field,
        symmetry: header.symmetry,
        places: header.coordinate.then_some(places),
        parts,
    })
}
