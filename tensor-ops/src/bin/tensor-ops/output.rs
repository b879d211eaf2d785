//! Messages and printed results.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use tensor_ops::{DType, Element, SparseMatrix, Tensor, mtx};

/// Results with more elements than this are summarised.
const LARGEST_PRINTED: usize = 1000;

/// The elements that a summary copies to the host at a time.
const BLOCK: usize = 1 << 18;

/// Writes a line to standard error.
pub(crate) fn note(message: impl Display) {
    // If standard error is closed, there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{message}");
}

/// Prints a small tensor as nested lists, and a large one as a summary.
pub(crate) fn print<T: Element>(tensor: &Tensor<T>) -> Result<()> {
    let len = tensor.len();
    let text = if len > LARGEST_PRINTED {
        let flat = tensor.view().reshape([len])?;
        let part = |at: usize, count| flat.clone().slice(0, at..len.min(at + count), 1)?.to_vec();
        let mut norm = 0.0_f64;
        for start in (0..len).step_by(BLOCK) {
            let values = part(start, BLOCK)?.into_iter();
            norm = values.fold(norm, |norm, value| norm.hypot(value.to_complex().norm()));
        }
        let ends = [part(0, 3)?, part(len - 3, 3)?];
        let [first, last] = ends.map(|end| end.iter().map(number).collect::<Vec<_>>().join(", "));
        let (dtype, shape) = (T::DTYPE, tensor.shape());
        format!("{dtype} {shape:?} with norm {norm:.6e}: [{first}, ..., {last}]")
    } else {
        nested(&tensor.to_vec()?, tensor.shape())
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints a small matrix as a Matrix Market file, and a large one as a summary of its values.
pub(crate) fn print_sparse<T: Element>(matrix: &SparseMatrix<T>) -> Result<()> {
    if matrix.nnz() <= LARGEST_PRINTED {
        return Ok(mtx::Writer::new().write(io::stdout(), matrix)?);
    }
    let shape = matrix.shape();
    write!(io::stdout(), "sparse {shape:?} whose values are ")?;
    print(&matrix.values().to_tensor()?)
}

/// It does not recurse, since a tensor may have thousands of axes.
fn nested<T: Element>(values: &[T], shape: &[usize]) -> String {
    let Some((first, others)) = values.split_first() else {
        return "[]".to_owned();
    };
    let rank = shape.len();
    let mut text = "[".repeat(rank) + &number(first);
    for (value, position) in others.iter().zip(1..) {
        let lengths = shape.iter().rev().scan(1, |length, extent| {
            *length *= extent;
            Some(*length)
        });
        let ended = lengths.take_while(|length| position % length == 0).count();
        let gap = match ended {
            0 => " ".to_owned(),
            _ => "\n".repeat(ended.min(2)) + &" ".repeat(rank - ended),
        };
        let [close, open] = ["]", "["].map(|bracket| bracket.repeat(ended));
        text += &format!("{close},{gap}{open}{}", number(value));
    }
    text + &"]".repeat(rank)
}

/// The fewest digits that give the value back, with complex numbers spelled as in Python.
fn number<T: Element>(value: &T) -> String {
    let part = |part: f64| match T::DTYPE {
        DType::F64 | DType::C128 => format!("{part:?}"),
        _ => format!("{:?}", part as f32),
    };
    let value = value.to_complex();
    match (T::DTYPE.is_complex(), value.im < 0.0) {
        (false, _) => part(value.re),
        (true, false) => format!("{}+{}j", part(value.re), part(value.im.abs())),
        (true, true) => format!("{}{}j", part(value.re), part(value.im)),
    }
}
