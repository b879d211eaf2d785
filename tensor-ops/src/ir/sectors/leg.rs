//! The axes of symmetric tensors, and how several become one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Charge, Symmetry};
use crate::Result;
use crate::base::limits::{BLOCKS, LEGS};

/// Which way a [`Leg`] points. In every block, the charges that go out less those that come in make
/// the tensor's total charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Its charges are subtracted.
    In,
    /// Its charges are added.
    Out,
}

impl Direction {
    pub(crate) fn sign(self) -> i32 {
        if self == Self::Out { 1 } else { -1 }
    }
}

/// An axis with a direction, cut into sectors that each have a charge and an extent. Cheap to clone.
///
/// In a dense tensor the sectors lie one after another, in their order. A leg joins its [dual](Self::dual).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Leg {
    symmetry: Symmetry,
    direction: Direction,
    sectors: Arc<[(Charge, usize)]>,
}

/// Several legs as one.
pub(crate) struct FusedLegs {
    pub(crate) leg: Leg,
    /// The sector of each choice of the parts' sectors, and where in that it starts. The last part's
    /// choice changes fastest.
    pub(crate) places: Vec<[usize; 2]>,
}

impl Leg {
    /// Takes each sector's charge and extent, which may be zero.
    ///
    /// # Errors
    ///
    /// If a charge does not belong to the symmetry, or is given twice.
    pub fn new(
        symmetry: Symmetry,
        direction: Direction,
        sectors: impl IntoIterator<Item = (impl Into<Charge>, usize)>,
    ) -> Result<Self> {
        let admit =
            |(charge, extent): (_, usize)| Ok((symmetry.admit(Into::into(charge))?, extent));
        let sectors = sectors.into_iter().take(BLOCKS + 1).map(admit);
        let sectors: Arc<[_]> = sectors.collect::<Result<_>>()?;
        if sectors.len() > BLOCKS {
            bail!(LimitExceeded { limit: BLOCKS }: "a leg has more than {BLOCKS} sectors, which is the limit");
        }
        let mut charges = Vec::from_iter(sectors.iter().map(|sector| sector.0));
        charges.sort_unstable();
        if let Some([twice, _]) = charges.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(Symmetry: "a leg of {symmetry} has charge {twice} twice; make those sectors one");
        }
        if (sectors
            .iter()
            .try_fold(0_isize, |sum, sector| sum.checked_add_unsigned(sector.1)))
        .is_none()
        {
            bail!(TooLarge: "the extent of a leg");
        }
        Ok(Self {
            symmetry,
            direction,
            sectors,
        })
    }

    /// The leg that [`fuse`](crate::symmetric::SymmetricTensor::fuse) makes of these. It points as the
    /// first does, and unless that is alone its charges rise.
    pub fn fused(parts: &[Self]) -> Result<Self> {
        let first = parts
            .first()
            .ok_or_else(|| err!(Symmetry: "there is no leg to fuse"))?;
        Ok(FusedLegs::new(first.symmetry, parts)?.leg)
    }

    /// The same sectors, pointing the other way.
    #[must_use]
    pub fn dual(&self) -> Self {
        let direction = match self.direction {
            Direction::In => Direction::Out,
            Direction::Out => Direction::In,
        };
        Self {
            direction,
            ..self.clone()
        }
    }

    /// The group of its charges.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// Which way it points.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The charge and the extent of each sector.
    pub fn sectors(&self) -> &[(Charge, usize)] {
        &self.sectors
    }

    /// The sum of the sectors' extents.
    pub fn extent(&self) -> usize {
        self.sectors.iter().map(|sector| sector.1).sum()
    }

    /// Where each sector starts in a dense axis.
    pub(crate) fn starts(&self) -> Vec<usize> {
        let start = |end: &mut usize, sector: &(Charge, usize)| {
            Some(std::mem::replace(end, *end + sector.1))
        };
        self.sectors.iter().scan(0, start).collect()
    }

    pub(crate) fn position(&self, charge: Charge) -> Option<usize> {
        self.sectors.iter().position(|sector| sector.0 == charge)
    }

    /// What keeps it from being `other`, or from being its dual if the two are to be `joined`.
    pub(crate) fn mismatch(&self, other: &Self, joined: bool) -> Option<String> {
        if self.symmetry != other.symmetry {
            return Some(format!(
                "the first has {} and the second {}",
                self.symmetry, other.symmetry
            ));
        }
        let differs = |at: &usize| self.sectors.get(*at) != other.sectors.get(*at);
        let Some(at) = (0..self.sectors.len().max(other.sectors.len())).find(differs) else {
            let (own, theirs) = (self.direction, other.direction);
            return ((own == theirs) == joined).then(|| match joined {
                true => format!(
                    "both point {own:?}, with charges {self}; `conj` reverses a tensor's legs"
                ),
                false => format!(
                    "the first points {own:?} and the second {theirs:?}, with charges {self}"
                ),
            });
        };
        let charges = [self, other]
            .into_iter()
            .filter_map(|leg| Some(leg.sectors.get(at)?.0));
        let places = charges.map(|charge| (charge, [self, other].map(|leg| leg.position(charge))));
        let (charge, places) = places.min_by_key(|(_, places)| !places.contains(&None))?;
        Some(match places {
            [_, None] => format!("the second lacks charge {charge}"),
            [None, _] => format!("the first lacks charge {charge}"),
            [Some(own), Some(theirs)] if own != theirs => {
                format!("charge {charge} is sector {own} of the first but {theirs} of the second")
            }
            _ => {
                let (own, theirs) = (self.sectors[at].1, other.sectors[at].1);
                format!("charge {charge} has extent {own} in the first but {theirs} in the second")
            }
        })
    }
}

impl FusedLegs {
    /// No parts give one neutral sector.
    pub(crate) fn new(symmetry: Symmetry, parts: &[Leg]) -> Result<Self> {
        if let [only] = parts
            && only.symmetry == symmetry
        {
            let places = (0..only.sectors.len()).map(|sector| [sector, 0]).collect();
            return Ok(Self {
                leg: only.clone(),
                places,
            });
        }
        let direction = parts.first().map_or(Direction::Out, Leg::direction);
        let mut choices = vec![(symmetry.zero(), 1_usize)];
        for (index, part) in parts.iter().enumerate() {
            if part.symmetry != symmetry {
                bail!(Symmetry: "leg {index} has {}, but it needs {symmetry}", part.symmetry);
            } else if index == LEGS || choices.len().saturating_mul(part.sectors.len()) > BLOCKS {
                bail!(LimitExceeded { limit: BLOCKS }:
                    "the legs to fuse are more than {LEGS}, or their sectors combine in more than {BLOCKS} ways");
            }
            let sign = direction.sign() * part.direction.sign();
            let longer = choices.iter().flat_map(|&(sum, size)| {
                let sectors = part.sectors.iter();
                sectors.map(move |(charge, extent)| {
                    (
                        symmetry.add(sum, sign, charge),
                        size.saturating_mul(*extent),
                    )
                })
            });
            choices = longer.collect();
        }
        let mut extents = BTreeMap::new();
        let starts = Vec::from_iter(choices.iter().map(|&(charge, size)| {
            let extent = extents.entry(charge).or_insert(0_usize);
            std::mem::replace(extent, extent.saturating_add(size))
        }));
        let leg = Leg::new(symmetry, direction, extents)?;
        let sector = |charge| leg.sectors.partition_point(|other| other.0 < charge);
        let places = choices
            .iter()
            .zip(starts)
            .map(|(choice, start)| [sector(choice.0), start]);
        Ok(Self {
            places: places.collect(),
            leg,
        })
    }
}

/// Each sector's charge and extent.
impl fmt::Display for Leg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sectors = self
            .sectors
            .iter()
            .map(|(charge, extent)| format!("{charge}: {extent}"));
        write!(f, "{{{}}}", Vec::from_iter(sectors).join(", "))
    }
}

impl fmt::Debug for Leg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {self}", self.direction)
    }
}
