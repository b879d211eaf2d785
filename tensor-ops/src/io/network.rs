//! Reads a network from JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::base::limits::LABELS;
use crate::{Einsum, Error, Order, Result, TensorNetwork};

/// The bytes of a label. A report repeats it in every step that has it.
const LONGEST_NAME: usize = 256;

/// OMEinsum's form of an expression.
#[derive(Deserialize)]
#[serde(expecting = "an object with `ixs` and `iy`")]
struct EinCode {
    ixs: Vec<Vec<Name>>,
    iy: Vec<Name>,
}

/// Reads the value of one key of an object, and skips the others whatever they hold.
struct Key<T>(&'static str, PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Key<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `inputs`, `output` and `sizes`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<T>, A::Error> {
        let mut value = None;
        while let Some(key) = map.next_key::<String>()? {
            if key != self.0 {
                map.next_value::<IgnoredAny>()?;
            } else if value.replace(map.next_value()?).is_some() {
                return Err(de::Error::duplicate_field(self.0));
            }
        }
        Ok(value.flatten())
    }
}

/// The value of the first of these keys that the text has.
fn find<T: DeserializeOwned>(text: &str, keys: &[&'static str]) -> Result<Option<T>> {
    let read = |&key| {
        let mut json = serde_json::Deserializer::from_str(text);
        let value = json.deserialize_map(Key(key, PhantomData));
        value
            .and_then(|value| json.end().map(|()| value))
            .transpose()
    };
    keys.iter().find_map(read).transpose().map_err(|error| {
        Error::Network(match error.is_data() {
            true => error.to_string(),
            false => format!("it is not valid JSON: {error}"),
        })
    })
}

fn require<T: DeserializeOwned>(text: &str, keys: &[&'static str]) -> Result<T> {
    let missing = || Error::Network(format!("missing field `{}`", keys.join("` or `")));
    find(text, keys)?.ok_or_else(missing)
}

fn numbers(lists: Vec<Vec<Whole>>) -> Vec<Vec<usize>> {
    let unwrap = |list: Vec<Whole>| list.into_iter().map(|number| number.0).collect();
    lists.into_iter().map(unwrap).collect()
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
    /// Reads a network in one of these forms. Needs the feature `json`.
    ///
    /// - `{"inputs": [[label, …], …], "output": [label, …], "sizes": {"label": extent, …}}`
    /// - `{"einsum": {"ixs": [[label, …], …], "iy": [label, …]}, "size": {"label": extent, …}}`
    /// - `{"format_string": "ab,bc->ac", "shapes": [[extent, …], …]}`
    ///
    /// Labels are numbers or strings. `sizes`, `size_dict` and `size` mean the same, as do
    /// `format_string`, `eq` and `equation`; `ixs` and `iy` may also be at the top. A `"path"` in
    /// opt_einsum's form becomes the einsum's [`Order`], and other keys are ignored.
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
        let network = if let Some(inputs) = find(text, &["inputs", "ixs"])? {
            Self::labelled(text, inputs, require(text, &["output", "iy"])?)?
        } else if let Some(expression) = find::<String>(text, &["format_string", "eq", "equation"])?
        {
            Self::new(
                Einsum::new(&expression)?,
                numbers(require(text, &["shapes"])?),
            )?
        } else if let Some(EinCode { ixs, iy }) = find(text, &["einsum"])? {
            Self::labelled(text, ixs, iy)?
        } else {
            let problem = "missing field `inputs`, `einsum` or `format_string`";
            return Err(Error::Network(problem.to_owned()));
        };
        let order = find(text, &["path"])?.map_or(Order::Auto, |path| Order::Path(numbers(path)));
        Ok(network.with(|einsum| einsum.order(order)))
    }

    /// Numbers the labels, and takes their extents from the text.
    fn labelled(text: &str, terms: Vec<Vec<Name>>, output: Vec<Name>) -> Result<Self> {
        let Sizes(sizes) = require(text, &["sizes", "size_dict", "size"])?;
        let mut numbers = BTreeMap::new();
        let (mut names, mut inputs, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
        for (operand, term) in terms.iter().enumerate() {
            let axes = term.iter().map(|label @ Name(name)| {
                let extent = sizes.get(name).ok_or_else(|| {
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
        let output = output.iter().map(|label @ Name(name)| {
            let missing = || Error::Network(format!("output label {label} is in no operand"));
            numbers.get(name).copied().ok_or_else(missing)
        });
        let output: Vec<usize> = output.collect::<Result<_>>()?;
        Ok(Self {
            einsum: Einsum::from_labels(inputs, Some(&output))?,
            shapes,
            names,
        })
    }
}
