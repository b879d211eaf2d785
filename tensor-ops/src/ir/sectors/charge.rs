//! Abelian symmetry groups, and their charges.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::Result;
use crate::base::limits::{CHARGE, FACTORS};

/// An integer for each factor of a [`Symmetry`]. An `i32` converts into one, and so does an array.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Charge {
    values: [i32; FACTORS],
    len: u8,
}

impl Charge {
    /// Takes from 1 to 8 integers.
    pub fn new(values: &[i32]) -> Result<Self> {
        if !(1..=FACTORS).contains(&values.len()) {
            bail!(LimitExceeded { limit: FACTORS }:
                "a symmetry has from 1 to {FACTORS} factors, not {}", values.len());
        }
        Ok(Self::of(values))
    }

    fn of(given: &[i32]) -> Self {
        let (mut values, len) = ([0; FACTORS], given.len() as u8);
        values[..given.len()].copy_from_slice(given);
        Self { values, len }
    }

    /// The integer of each factor.
    pub fn values(&self) -> &[i32] {
        &self.values[..usize::from(self.len)]
    }
}

impl From<i32> for Charge {
    fn from(value: i32) -> Self {
        Self::of(&[value])
    }
}

impl<const N: usize> From<[i32; N]> for Charge {
    fn from(values: [i32; N]) -> Self {
        const { assert!(N >= 1 && N <= FACTORS, "a symmetry has from 1 to 8 factors") };
        Self::of(&values)
    }
}

impl Hash for Charge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u8(self.len);
        i32::hash_slice(self.values(), state);
    }
}

impl fmt::Display for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.values() {
            [only] => write!(f, "{only}"),
            all => write!(f, "{all:?}"),
        }
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// U(1), Zₙ, or a product of up to 8 of those.
///
/// ```
/// # use tensor_ops::symmetric::Symmetry;
/// let number_and_parity = Symmetry::U1.times(Symmetry::cyclic(2)?)?;
/// assert_eq!(number_and_parity.to_string(), "U(1)×Z2");
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Symmetry(Charge);

impl Symmetry {
    /// Charges are integers, and add as such.
    pub const U1: Self = Self(Charge {
        values: [0; FACTORS],
        len: 1,
    });

    /// Zₙ: charges add modulo `n`.
    pub fn cyclic(n: i32) -> Result<Self> {
        match n {
            0 => bail!(Symmetry: "a cyclic group has at least one element"),
            _ => Self::new(&[n]),
        }
    }

    /// A product whose factors have these moduli, with 0 for U(1).
    pub fn new(moduli: &[i32]) -> Result<Self> {
        if let Some(modulus) = moduli
            .iter()
            .find(|modulus| !(0..=CHARGE).contains(modulus))
        {
            bail!(Symmetry: "a modulus lies between 0 and {CHARGE}, but one is {modulus}");
        }
        Charge::new(moduli).map(Self)
    }

    /// The product with another group, whose factors come last.
    pub fn times(self, other: Self) -> Result<Self> {
        Self::new(&[self.moduli(), other.moduli()].concat())
    }

    /// That of each factor, with 0 for U(1).
    pub fn moduli(&self) -> &[i32] {
        self.0.values()
    }

    /// The neutral charge.
    pub fn zero(self) -> Charge {
        Charge {
            values: [0; FACTORS],
            ..self.0
        }
    }

    /// Checks that a charge belongs to the group, and reduces it by the moduli.
    pub(crate) fn admit(&self, charge: Charge) -> Result<Charge> {
        if charge.len != self.0.len {
            bail!(Symmetry: "a charge of {self} has {} integer(s), but one is {charge}", self.0.len);
        }
        let reduced = self.add(self.zero(), 1, &charge);
        if reduced
            .values()
            .iter()
            .any(|value| !(-CHARGE..=CHARGE).contains(value))
        {
            bail!(LimitExceeded { limit: CHARGE as usize }: "charge {charge} is past the limit of ±{CHARGE}");
        }
        Ok(reduced)
    }

    /// `sum + sign · other`, where the sign is 1 or −1.
    #[inline]
    pub(crate) fn add(&self, mut sum: Charge, sign: i32, other: &Charge) -> Charge {
        for ((own, other), &modulus) in sum.values.iter_mut().zip(other.values).zip(self.moduli()) {
            *own = own.wrapping_add(other.wrapping_mul(sign));
            if modulus > 0 {
                *own = own.rem_euclid(modulus);
            }
        }
        sum
    }
}

impl fmt::Display for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let factor = |&modulus: &i32| match modulus {
            0 => "U(1)".to_owned(),
            _ => format!("Z{modulus}"),
        };
        f.write_str(&Vec::from_iter(self.moduli().iter().map(factor)).join("×"))
    }
}

impl fmt::Debug for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
