//! Einsum expressions: parsed, and checked as far as is possible without shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::base::limits::{AXES, LABELS, OPERANDS, check_text};
use crate::{Error, Label, Result};

/// Labels as they would be typed.
pub(super) fn spell(labels: &[Label]) -> String {
    labels.iter().map(Label::to_string).collect()
}

/// At least one operand, with at most one ellipsis in each term, and an explicit output whose
/// labels all occur in some operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Expression {
    pub(super) inputs: Vec<Vec<Label>>,
    pub(super) output: Vec<Label>,
    /// Whether an extent of 1 matches any extent in another operand.
    pub(super) broadcasts: bool,
}

/// Takes terms as they come, and refuses as soon as there are too many, or too many labels.
#[derive(Default)]
struct Terms {
    inputs: Vec<Vec<Label>>,
    /// The term that has not ended, which may be the output.
    open: Vec<Label>,
    labels: usize,
}

fn too_many(limit: usize, what: &str) -> Error {
    Error::Expression(format!(
        "it has more than {limit} {what}, which is the limit"
    ))
}

impl Terms {
    fn of<L: Copy>(
        inputs: impl IntoIterator<Item: AsRef<[L]>>,
        label: impl Fn(L) -> Label,
    ) -> Result<Self> {
        let mut terms = Self::default();
        for term in inputs {
            (term.as_ref().iter()).try_for_each(|&own| terms.push(label(own)))?;
            terms.end_operand()?;
        }
        Ok(terms)
    }

    fn push(&mut self, label: Label) -> Result<()> {
        if self.open.len() == AXES {
            return Err(too_many(AXES, "labels in one term"));
        }
        if self.labels == LABELS {
            return Err(too_many(LABELS, "labels in all"));
        }
        self.open.push(label);
        self.labels += 1;
        Ok(())
    }

    fn end_operand(&mut self) -> Result<()> {
        if self.inputs.len() == OPERANDS {
            return Err(too_many(OPERANDS, "operands"));
        }
        self.inputs.push(std::mem::take(&mut self.open));
        Ok(())
    }
}

impl Expression {
    pub(super) fn from_labels<L: Copy + Into<Label>>(
        inputs: impl IntoIterator<Item: AsRef<[L]>>,
        output: Option<&[L]>,
    ) -> Result<Self> {
        let mut terms = Terms::of(inputs, L::into)?;
        for &label in output.unwrap_or_default() {
            terms.push(label.into())?;
        }
        Self::new(terms.inputs, output.and(Some(terms.open)))
    }

    fn new(inputs: Vec<Vec<Label>>, output: Option<Vec<Label>>) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::Expression(
                "there must be at least one operand".to_owned(),
            ));
        }
        let ellipses = |term: &[Label]| {
            term.iter()
                .filter(|&&label| label == Label::Ellipsis)
                .count()
        };
        if let Some(term) = inputs.iter().chain(&output).find(|term| ellipses(term) > 1) {
            return Err(Error::Expression(format!(
                "`{}` has more than one ellipsis",
                spell(term)
            )));
        }
        let output = output.unwrap_or_else(|| implicit_output(&inputs));
        let known: BTreeSet<&Label> = inputs.iter().flatten().chain([&Label::Ellipsis]).collect();
        if let Some(label) = output.iter().find(|label| !known.contains(label)) {
            return Err(Error::Expression(format!(
                "output label {label} is in no operand"
            )));
        }
        Ok(Self {
            inputs,
            output,
            broadcasts: true,
        })
    }

    pub(super) fn ncon(terms: impl IntoIterator<Item: AsRef<[isize]>>) -> Result<Self> {
        let label = |number: isize| match number {
            0.. => Label::Integer(number.unsigned_abs()),
            _ => Label::Negative(number.unsigned_abs()),
        };
        let inputs = Terms::of(terms, label)?.inputs;
        let mut output = Vec::new();
        for (label, count) in occurrences(&inputs) {
            let next = Label::Negative(output.len() + 1);
            let problem = match (label, count) {
                (Label::Integer(1..), 2) => continue,
                (_, 1) if label == next => {
                    output.push(label);
                    continue;
                }
                (Label::Integer(0), _) => "is neither positive nor negative".to_owned(),
                (Label::Integer(_), _) => format!("must occur twice, but occurs {count} time(s)"),
                (_, 1) => format!("leaves a gap in the output, which lacks {next}"),
                _ => format!("must occur once, but occurs {count} times"),
            };
            return Err(Error::Expression(format!("ncon label {label} {problem}")));
        }
        Ok(Self {
            broadcasts: false,
            ..Self::new(inputs, Some(output))?
        })
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        check_text(text)?;
        let mut terms = Terms::default();
        let mut in_output = false;
        let mut characters = text.chars().zip(1..).filter(|&(c, _)| !is_space(c));
        while let Some((character, position)) = characters.next() {
            let refuse = |problem: &str| {
                Err(Error::Expression(format!(
                    "{character:?} at position {position} {problem}"
                )))
            };
            let mut next_is = |wanted| characters.next().is_some_and(|(next, _)| next == wanted);
            match character {
                ',' | '-' if in_output => return refuse("comes after `->`"),
                ',' => terms.end_operand()?,
                '-' if next_is('>') => {
                    terms.end_operand()?;
                    in_output = true;
                }
                '-' | '>' => return refuse("is not part of `->`"),
                '.' if next_is('.') && next_is('.') => terms.push(Label::Ellipsis)?,
                '.' => return refuse("is not part of `...`"),
                label if label.is_ascii_alphabetic() || !label.is_ascii() => {
                    terms.push(label.into())?
                }
                _ => return refuse("is not a letter"),
            }
        }
        if !in_output {
            terms.end_operand()?;
        }
        Self::new(terms.inputs, in_output.then_some(terms.open))
    }
}

/// opt_einsum hands out every character from `À` on as a label, including the spaces among them.
fn is_space(character: char) -> bool {
    character.is_whitespace() && character < 'À'
}

fn occurrences(inputs: &[Vec<Label>]) -> BTreeMap<Label, usize> {
    let mut counts = BTreeMap::new();
    for &label in inputs.iter().flatten() {
        *counts.entry(label).or_insert(0_usize) += 1;
    }
    counts
}

/// The ellipsis if there is one, then the labels that occur once, in order.
fn implicit_output(inputs: &[Vec<Label>]) -> Vec<Label> {
    let mut counts = occurrences(inputs);
    counts.retain(|&label, &mut count| count == 1 || label == Label::Ellipsis);
    counts.into_keys().collect()
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<String> = self.inputs.iter().map(|term| spell(term)).collect();
        write!(f, "{}->{}", inputs.join(","), spell(&self.output))
    }
}
