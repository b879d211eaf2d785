//! The banner and the size line.

use std::io::Read;

use super::words::{Blocks, Words, line_end};
use super::{at_line, check_spare};
use crate::base::options::named_variants;
use crate::ir::pattern::check_shape;
use crate::{Element, Error, Result};

/// The kind of numbers in a Matrix Market file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Field {
    /// Real numbers.
    Real,
    /// Whole numbers.
    Integer,
    /// A real and an imaginary part.
    Complex,
    /// No values: only where the entries are.
    Pattern,
}

named_variants!(
    Field,
    "field",
    Real = "real",
    Integer = "integer",
    Complex = "complex",
    Pattern = "pattern"
);

impl Field {
    /// How many numbers make one value.
    pub(super) fn parts(self) -> usize {
        match self {
            Self::Pattern => 0,
            Self::Real | Self::Integer => 1,
            Self::Complex => 2,
        }
    }
}

/// How the elements above the diagonal follow from those below it, which alone are in the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symmetry {
    /// They do not, and the file has them all.
    #[default]
    General,
    /// They are equal.
    Symmetric,
    /// They are negated, and the diagonal is zero.
    SkewSymmetric,
    /// They are conjugated.
    Hermitian,
}

named_variants!(
    Symmetry,
    "symmetry",
    General = "general",
    Symmetric = "symmetric",
    SkewSymmetric = "skew-symmetric",
    Hermitian = "hermitian"
);

impl Symmetry {
    /// What gives an element from the one at the transposed place.
    pub(super) fn mirror<T: Element>(self) -> Option<fn(T) -> T> {
        match self {
            Self::General => None,
            Self::Symmetric => Some(|value| value),
            Self::SkewSymmetric => Some(|value| T::from_complex(-value.to_complex())),
            Self::Hermitian => Some(|value| T::from_complex(value.to_complex().conj())),
        }
    }

    /// The first row of a column that a file holds.
    pub(super) fn first_row(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric | Self::Hermitian => column,
            Self::SkewSymmetric => column + 1,
        }
    }

    /// The places that the array format lists, in its order.
    pub(super) fn array_places(
        self,
        [rows, columns]: [usize; 2],
    ) -> impl Iterator<Item = [usize; 2]> + Clone {
        let column = move |column| (self.first_row(column)..rows).map(move |row| [row, column]);
        (0..if rows == 0 { 0 } else { columns }).flat_map(column)
    }
}

pub(super) struct Header {
    pub(super) coordinate: bool,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) shape: [usize; 2],
    /// The lines of data that should follow.
    pub(super) entries: usize,
    /// The number of the size line.
    pub(super) line: usize,
}

impl Header {
    pub(super) fn read(blocks: &mut Blocks<impl Read>) -> Result<Self> {
        let mut banner: Option<Self> = None;
        loop {
            let (number, text) = (blocks.line, blocks.next()?);
            let line = &text[..line_end(text, 0)];
            let (len, fail) = (line.len(), |problem: String| at_line(number, problem));
            match &mut banner {
                None if len == 0 => return Err(Error::MatrixFile("it is empty".to_owned())),
                Some(_) if len == 0 => return Err(fail("the size line is missing".to_owned())),
                None if line.trim_ascii().is_empty() => {}
                None => banner = Some(Self::banner(line).map_err(fail)?),
                Some(header) if Words(line).has_more() => {
                    header.sizes(Words(line)).map_err(fail)?;
                    header.line = number;
                }
                Some(_) => {}
            }
            blocks.advance(len, 1);
            if let Some(header) = banner.take_if(|header| header.line > 0) {
                return Ok(header);
            }
        }
    }

    fn banner(line: &[u8]) -> Result<Self, String> {
        // The format allows lines of 1,024 characters, and a message may quote a word.
        let line = line.trim_ascii_start();
        let line = String::from_utf8_lossy(&line[..line.len().min(1024)]).to_ascii_lowercase();
        let mut words = line.trim_start().trim_start_matches('%').split_whitespace();
        if words.next() != Some("matrixmarket") {
            return Err(match line.contains(['\0', char::REPLACEMENT_CHARACTER]) {
                true => "it is not Matrix Market text: unpack an archive such as .tar.gz, or save text as UTF-8",
                false => "it does not start with %%MatrixMarket",
            }.to_owned());
        }
        let mut next = |what: &str| {
            let lacking = || format!("the banner does not give the {what}");
            words.next().ok_or_else(lacking)
        };
        match next("object")? {
            "matrix" => {}
            other => return Err(format!("it holds a {other:?}, not a matrix")),
        }
        let coordinate = match next("format")? {
            "coordinate" => true,
            "array" => false,
            other => return Err(format!("the format is {other:?}, not coordinate or array")),
        };
        let field = match next("field")? {
            "double" => Field::Real,
            "unsigned-integer" => Field::Integer,
            "pattern" if !coordinate => return Err("an array cannot be a pattern".to_owned()),
            name => name.parse().map_err(|error: Error| error.to_string())?,
        };
        let symmetry = next("symmetry")?.parse();
        Ok(Self {
            coordinate,
            field,
            symmetry: symmetry.map_err(|error: Error| error.to_string())?,
            shape: [0; 2],
            entries: 0,
            line: 0,
        })
    }

    fn sizes(&mut self, mut words: Words<'_>) -> Result<(), String> {
        let rows = words.count("the number of rows")?;
        let columns = words.count("the number of columns")?;
        self.shape = [rows, columns];
        check_shape(self.shape).map_err(|error| error.to_string())?;
        if self.symmetry != Symmetry::General && rows != columns {
            let symmetry = self.symmetry;
            return Err(format!(
                "a {symmetry} matrix is square, not {rows} by {columns}"
            ));
        }
        if self.coordinate {
            self.entries = words.count("the number of entries")?;
            check_spare([rows, columns], self.entries)?;
        } else {
            let all = rows.checked_mul(columns);
            let all = all.ok_or_else(|| format!("{rows} by {columns} is too large to address"))?;
            self.entries = match self.symmetry {
                Symmetry::General => all,
                Symmetry::SkewSymmetric => (all - rows) / 2,
                Symmetry::Symmetric | Symmetry::Hermitian => (all - rows) / 2 + rows,
            };
        }
        match words.has_more() {
            true => Err(format!("{:?} follows the sizes", words.word())),
            false => Ok(()),
        }
    }
}
