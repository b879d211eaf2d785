//! Prints the values of tensors, as NumPy does.

use std::fmt;

use crate::{AsOperand, Element, Result, Tensor, TensorView, TensorViewMut};

/// A tensor with more elements shows only [`EDGE`] indices at each end of an axis.
const WHOLE: usize = 1000;
const EDGE: usize = 3;
/// Printing stops after this many values, which many short axes can reach.
const MOST: usize = 1296;

/// Each value with the punctuation before it, and the punctuation after the last.
#[derive(Default)]
struct Page {
    cells: Vec<(String, String)>,
    pending: String,
    precision: Option<usize>,
    elide: bool,
}

impl Page {
    fn add<T: Element>(&mut self, view: &TensorView<'_, T>, depth: usize) -> Result<()> {
        // Axes of extent 1 go in one call, since thousands of calls would overflow the stack.
        let shape = view.shape();
        let units = shape.iter().take_while(|&&extent| extent == 1).count();
        if units > 0 {
            self.pending += &"[".repeat(units);
            self.add(&view.clone().reshape(&shape[units..])?, depth + units)?;
            self.pending += &"]".repeat(units);
            return Ok(());
        }
        let Some((&extent, rest)) = shape.split_first() else {
            let number = self.number(view.item()?);
            self.cells.push((std::mem::take(&mut self.pending), number));
            return Ok(());
        };
        let separator = match rest.len() {
            0 => ", ".to_owned(),
            rank => format!(",{}{}", "\n".repeat(rank.min(2)), " ".repeat(depth + 1)),
        };
        self.pending.push('[');
        let mut index = 0;
        while index < extent {
            if index > 0 {
                self.pending += &separator;
            }
            if self.cells.len() >= MOST {
                self.pending += "...";
                break;
            } else if self.elide && index == EDGE && extent > 2 * EDGE {
                self.pending += "...";
                index = extent - EDGE;
            } else {
                self.add(&view.clone().select(0, index)?, depth + 1)?;
                index += 1;
            }
        }
        self.pending.push(']');
        Ok(())
    }

    fn number<T: Element>(&self, value: T) -> String {
        if T::DTYPE.is_integral() {
            return format!("{value:?}");
        }
        let part = |part: f64| match self.precision {
            Some(digits) => format!("{part:.digits$}"),
            None if T::DTYPE.is_double() => format!("{part:?}"),
            None => format!("{:?}", part as f32),
        };
        let value = value.to_complex();
        if !T::DTYPE.is_complex() {
            return part(value.re);
        }
        let sign = if value.im < 0.0 { '-' } else { '+' };
        format!("{}{sign}{}i", part(value.re), part(value.im.abs()))
    }
}

fn print<T: Element>(view: &TensorView<'_, T>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if view.shape().contains(&0) {
        return f.write_str("[]");
    }
    let mut page = Page::default();
    (page.precision, page.elide) = (f.precision(), view.layout.len() > WHOLE);
    if let Err(error) = page.add(view, 0) {
        return write!(f, "<{error}>");
    }
    let widths = page.cells.iter().map(|(_, number)| number.len());
    let width = widths.max().unwrap_or(0);
    for (before, number) in &page.cells {
        write!(f, "{before}{number:>width$}")?;
    }
    f.write_str(&page.pending)
}

macro_rules! display {
    ($($type:ty),+) => {$(
        /// The values, or the corners of a large tensor, which it waits for. `{:.3}` sets the digits.
        impl<T: Element> fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                print(&self.as_operand().view(), f)
            }
        }
    )+};
}

display!(Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>);
