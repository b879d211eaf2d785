//! Writes Matrix Market files.

use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use num_complex::Complex64;

use super::{Field, Symmetry};
use crate::{AsOperand, Element, Error, Result};

/// Writes a sparse matrix in the coordinate format, and a dense matrix or vector as an array.
///
/// Reading the file gives the same bits back.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Writer {
    field: Option<Field>,
    symmetry: Symmetry,
    gzip: bool,
}

/// An element and its place.
type Entry = ([usize; 2], Complex64);

impl Writer {
    /// A writer of general, uncompressed files that are real or complex as the element type is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the kind of numbers. [`Field::Pattern`] drops the values of a sparse matrix.
    pub fn field(mut self, field: Field) -> Self {
        self.field = Some(field);
        self
    }

    /// Writes only the lower triangle. The format has `hermitian` for complex files only, so any
    /// other Hermitian matrix is declared `symmetric`.
    pub fn symmetry(mut self, symmetry: Symmetry) -> Self {
        self.symmetry = symmetry;
        self
    }

    /// Compresses the file.
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.gzip = gzip;
        self
    }

    /// Writes the file.
    ///
    /// # Errors
    ///
    /// If the matrix lacks the symmetry or has values outside the field. Nothing is then written.
    pub fn write<O: AsOperand>(&self, mut writer: impl Write, matrix: O) -> Result<()> {
        let operand = matrix.as_operand();
        let field = self.field.unwrap_or(Field::of(O::Element::DTYPE));
        let (pattern, stored) = (operand.input.pattern(), operand.view());
        let values = stored.to_vec()?;
        if O::Element::DTYPE == crate::DType::I64 {
            let exact = |&value| {
                crate::base::dtype::narrow::<f64>(crate::base::Scalar::of(value)).map(drop)
            };
            values.iter().try_for_each(exact).map_err(unfit)?;
        }
        let value = |position: usize| match field {
            Field::Pattern => Complex64::ONE,
            _ => values[position].to_complex(),
        };

        if let Some(pattern) = pattern {
            let (shape, all) = (pattern.shape(), pattern.places().zip((0..).map(value)));
            let at = |place| pattern.find(place).map_or(Complex64::ZERO, value);
            self.check(field, shape, &mut all.clone(), &at)?;
            let mut kept = all.filter(|&([row, column], _)| row >= self.symmetry.first_row(column));
            let sizes = [shape[0], shape[1], kept.clone().count()];
            return self.emit(&mut writer, field, &sizes, &mut kept);
        }
        let shape = match (stored.shape(), field) {
            (_, Field::Pattern) => return Err(unfit("a dense matrix has no pattern".to_owned())),
            (&[rows], _) => [rows, 1],
            (&[rows, columns], _) => [rows, columns],
            (shape, _) => return Err(unfit(format!("shape {shape:?} is not a matrix's"))),
        };
        let at = |[row, column]: [usize; 2]| value(row * shape[1] + column);
        let entries = |symmetry: Symmetry| symmetry.array_places(shape).map(|p| (p, at(p)));
        self.check(field, shape, &mut entries(Symmetry::General), &at)?;
        self.emit(&mut writer, field, &shape, &mut entries(self.symmetry))
    }

    fn check(
        &self,
        field: Field,
        shape: [usize; 2],
        entries: &mut dyn Iterator<Item = Entry>,
        at: &dyn Fn([usize; 2]) -> Complex64,
    ) -> Result<()> {
        let (symmetry, mirror) = (self.symmetry, self.symmetry.mirror::<Complex64>());
        if mirror.is_some() && shape[0] != shape[1] {
            return Err(unfit(format!("shape {shape:?} is not {symmetry}")));
        }
        for ([row, column], value) in entries {
            let fits = match field {
                Field::Real => value.im == 0.0,
                Field::Integer => value.im == 0.0 && value.re.fract() == 0.0,
                Field::Complex | Field::Pattern => true,
            };
            if !fits {
                let text = format!("element ({row}, {column}) is {value}, which is not {field}");
                return Err(unfit(text));
            }
            let differs = |x: Complex64, y: Complex64| x != y && !(x.is_nan() && y.is_nan());
            if mirror.is_some_and(|mirror| differs(mirror(value), at([column, row]))) {
                return Err(unfit(format!(
                    "it is not {symmetry}: see the elements ({row}, {column}) and ({column}, {row})"
                )));
            }
        }
        Ok(())
    }

    fn emit(
        &self,
        writer: &mut dyn Write,
        field: Field,
        sizes: &[usize],
        entries: &mut dyn Iterator<Item = Entry>,
    ) -> Result<()> {
        if self.gzip {
            let mut compressed = GzEncoder::new(writer, Compression::default());
            self.gzip(false)
                .emit(&mut compressed, field, sizes, entries)?;
            return Ok(compressed.finish()?.flush()?);
        }
        let (mut text, coordinate) = (BufWriter::new(writer), sizes.len() == 3);
        let format = if coordinate { "coordinate" } else { "array" };
        let symmetry = match (self.symmetry, field) {
            (Symmetry::Hermitian, Field::Real | Field::Integer | Field::Pattern)
            | (Symmetry::SkewSymmetric, Field::Pattern) => Symmetry::Symmetric,
            (symmetry, _) => symmetry,
        };
        writeln!(text, "%%MatrixMarket matrix {format} {field} {symmetry}")?;
        let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
        writeln!(text, "{}", sizes.join(" "))?;
        for ([row, column], value) in entries {
            let mut separator = "";
            if coordinate {
                write!(text, "{} {}", row + 1, column + 1)?;
                separator = " ";
            }
            for part in &[value.re, value.im][..field.parts()] {
                match field {
                    Field::Integer => write!(text, "{separator}{part:.0}")?,
                    _ if *part == 0.0 || (1e-5..1e16).contains(&part.abs()) => {
                        write!(text, "{separator}{part}")?;
                    }
                    _ => write!(text, "{separator}{part:e}")?,
                }
                separator = " ";
            }
            writeln!(text)?;
        }
        Ok(text.flush()?)
    }
}

fn unfit(problem: String) -> Error {
    err!(Sparse: "the matrix cannot be written this way: {problem}")
}
