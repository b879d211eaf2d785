//! Reads a network from JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::base::limits::LABELS;
use crate::{Einsum, Error, Order, Result, TensorNetwork};

/// The bytes of a label. A report repeats it in every step that has it.
const LONGEST_NAME: usize = 256;

#[derive(Deserialize)]
#[serde(expecting = "an object with `inputs`, `output` and `sizes`")]
struct File {
    inputs: Vec<Vec<Name>>,
    output: Vec<Name>,
    #[serde(alias = "size_dict")]
    sizes: Sizes,
    path: Option<Vec<Vec<Whole>>>,
}

/// A label. The number 3 and the string "3" are the same one, as a key of `sizes` is a string.
struct Name(String);

/// With escapes, since a control character would garble a message.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0.escape_debug())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NameVisitor).map(Self)
    }
}

/// Refuses a list or an object at its first byte, before it takes any memory.
struct NameVisitor;

impl Visitor<'_> for NameVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number or a string")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<String, E> {
        match name.len() {
            ..=LONGEST_NAME => Ok(name.to_owned()),
            len => Err(E::custom(format!(
                "a label has {len} bytes, and the limit is {LONGEST_NAME}"
            ))),
        }
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    /// The float 3.0 is displayed as 3.
    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// The extent of each label. A plain map would keep the last of two, and say nothing.
struct Sizes(BTreeMap<String, usize>);

impl<'de> Deserialize<'de> for Sizes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Sizes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with the extent of each label")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((label, Whole(extent))) = map.next_entry::<Name, _>()? {
            let first = *self.0.entry(label.0.clone()).or_insert(extent);
            if first != extent {
                return Err(de::Error::custom(format!(
                    "label {label} has both extent {first} and extent {extent}"
                )));
            }
        }
        Ok(self)
    }
}

/// An extent or a position, however the program that wrote it spells whole numbers.
#[derive(Deserialize)]
#[serde(try_from = "Name")]
struct Whole(usize);

impl TryFrom<Name> for Whole {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let number = text.0.parse().map(Self);
        number.map_err(|_| {
            format!(
                "expected a whole number from 0 to {}, not {text}",
                usize::MAX
            )
        })
    }
}

impl TensorNetwork {
    /// Reads `{"inputs": [[label, …], …], "output": [label, …], "sizes": {"label": extent, …}}`.
    /// Needs the feature `json`.
    ///
    /// Labels are numbers or strings. A `"path"` in opt_einsum's form becomes the einsum's
    /// [`Order`], `sizes` may be called `size_dict` as in cotengra, and other keys are ignored.
    ///
    /// ```
    /// # use tensor_ops::TensorNetwork;
    /// let text = r#"{"inputs": [["i", 7], [7]], "output": ["i"], "sizes": {"i": 2, "7": 3}}"#;
    /// assert_eq!(TensorNetwork::from_json(text)?.shapes(), [vec![2, 3], vec![3]]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn from_json(text: &str) -> Result<Self> {
        // This bounds the memory that parsing takes, before it takes any.
        if text
            .bytes()
            .filter(|&byte| byte == b',')
            .nth(LABELS)
            .is_some()
        {
            return Err(Error::Network(format!(
                "it has more than {LABELS} values, which is the limit"
            )));
        }
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let file: File = serde_json::from_str(text).map_err(|error| {
            Error::Network(match error.is_data() {
                true => error.to_string(),
                false => format!("it is not valid JSON: {error}"),
            })
        })?;
        let mut numbers = BTreeMap::new();
        let (mut names, mut inputs, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
        for (operand, term) in file.inputs.iter().enumerate() {
            let axes = term.iter().map(|label @ Name(name)| {
                let extent = file.sizes.0.get(name).ok_or_else(|| {
                    Error::Network(format!(
                        "label {label} of operand {operand} is not in `sizes`"
                    ))
                })?;
                let number = numbers.entry(name).or_insert_with(|| {
                    names.push(name.clone());
                    names.len() - 1
                });
                Ok((*number, *extent))
            });
            let (labels, shape): (Vec<usize>, Vec<usize>) = axes.collect::<Result<_>>()?;
            inputs.push(labels);
            shapes.push(shape);
        }
        let output = file.output.iter().map(|label @ Name(name)| {
            let missing = || Error::Network(format!("output label {label} is in no operand"));
            numbers.get(name).copied().ok_or_else(missing)
        });
        let output: Vec<usize> = output.collect::<Result<_>>()?;

        let positions = |step: Vec<Whole>| step.into_iter().map(|position| position.0).collect();
        let order = file.path.map_or(Order::Auto, |steps| {
            Order::Path(steps.into_iter().map(positions).collect())
        });
        Ok(Self {
            einsum: Einsum::from_labels(inputs, Some(&output))?.order(order),
            shapes,
            names,
        })
    }
}
