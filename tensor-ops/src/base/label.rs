//! The names of axes.

use std::fmt;

/// The name of an axis in an einsum expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Label {
    /// `...`, which stands for all the axes that have no other label.
    Ellipsis,
    /// A character.
    Char(char),
    /// A number.
    Integer(usize),
    /// A negative number, by its magnitude: an axis of the output of [`ncon`](crate::Einsum::ncon).
    Negative(usize),
}

impl From<char> for Label {
    fn from(label: char) -> Self {
        Self::Char(label)
    }
}

impl From<usize> for Label {
    fn from(label: usize) -> Self {
        Self::Integer(label)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ellipsis => f.write_str("..."),
            Self::Char(label) => write!(f, "{label}"),
            Self::Integer(label) => write!(f, "[{label}]"),
            Self::Negative(label) => write!(f, "[-{label}]"),
        }
    }
}
