//! Which blocks a symmetric tensor has, and where they lie in its buffer.

mod charge;
mod leg;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

pub use charge::{Charge, Symmetry};
pub(crate) use leg::FusedLegs;
pub use leg::{Direction, Leg};

use crate::base::limits::{BLOCK_ELEMENTS, BLOCKS, LEGS};
use crate::{DType, Result};

/// A number for each leg.
pub(crate) type PerLeg = SmallVec<[usize; 8]>;

/// Legs and a total charge, with every block that they allow and that is not empty. Each block is packed
/// row-major, and they follow each other in the row-major order of their sectors. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Structure(Arc<BlockList>);

#[derive(Debug)]
struct BlockList {
    symmetry: Symmetry,
    legs: Vec<Leg>,
    charge: Charge,
    /// What each leg's sector counts for in a key.
    weights: Vec<u128>,
    /// Those of the blocks, rising.
    keys: Vec<u128>,
    /// For each block, the sector of each leg.
    sectors: Vec<u32>,
    /// Where each block starts, and where the last ends.
    offsets: Vec<usize>,
}

pub(crate) fn too_many_blocks(what: &str) -> crate::Error {
    err!(LimitExceeded { limit: BLOCKS }: "there are more than {BLOCKS} {what}, which is the limit")
}

pub(crate) fn check_type(dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 | DType::F64 | DType::C64 | DType::C128 => Ok(()),
        _ => {
            bail!(Unsupported: "a symmetric tensor holds f32, f64 or their complex types, not {dtype}")
        }
    }
}

impl Structure {
    pub(crate) fn new(symmetry: Symmetry, legs: Vec<Leg>, charge: Charge) -> Result<Self> {
        if let Some(other) = legs.iter().position(|leg| leg.symmetry() != symmetry) {
            bail!(Symmetry: "leg {other} has {}, but the tensor has {symmetry}", legs[other].symmetry());
        } else if legs.len() > LEGS {
            bail!(LimitExceeded { limit: LEGS }: "a tensor has {} legs, and the limit is {LEGS}", legs.len());
        }
        let (mut weights, mut weight) = (vec![0; legs.len()], 1_u128);
        for (own, leg) in weights.iter_mut().zip(&legs).rev() {
            let next = weight.checked_mul(leg.sectors().len().max(1) as u128);
            (*own, weight) = (weight, next.ok_or_else(|| too_many_blocks("blocks"))?);
        }
        let mut list = BlockList {
            charge: symmetry.admit(charge)?,
            symmetry,
            legs,
            weights,
            keys: Vec::new(),
            sectors: Vec::new(),
            offsets: vec![0],
        };
        let ways = list.ways()?;
        list.enumerate(&ways, 0, &mut Vec::new())?;
        Ok(Self(Arc::new(list)))
    }

    pub(crate) fn symmetry(&self) -> Symmetry {
        self.0.symmetry
    }

    pub(crate) fn legs(&self) -> &[Leg] {
        &self.0.legs
    }

    pub(crate) fn charge(&self) -> Charge {
        self.0.charge
    }

    /// The elements of all blocks.
    pub(crate) fn len(&self) -> usize {
        self.0.offsets[self.count()]
    }

    pub(crate) fn count(&self) -> usize {
        self.0.keys.len()
    }

    pub(crate) fn offset(&self, block: usize) -> usize {
        self.0.offsets[block]
    }

    pub(crate) fn sectors(&self, block: usize) -> &[u32] {
        &self.0.sectors[block * self.legs().len()..][..self.legs().len()]
    }

    fn along(&self, block: usize) -> impl Iterator<Item = &(Charge, usize)> {
        let pairs = self.legs().iter().zip(self.sectors(block));
        pairs.map(|(leg, &sector)| &leg.sectors()[sector as usize])
    }

    pub(crate) fn charges(&self, block: usize) -> Vec<Charge> {
        self.along(block).map(|sector| sector.0).collect()
    }

    pub(crate) fn shape(&self, block: usize) -> PerLeg {
        self.along(block).map(|sector| sector.1).collect()
    }

    /// What a leg's sector counts for in the key of a block.
    pub(crate) fn weight(&self, axis: usize) -> u128 {
        self.0.weights[axis]
    }

    pub(crate) fn with_key(&self, key: u128) -> Option<usize> {
        self.0.keys.binary_search(&key).ok()
    }

    pub(crate) fn find(&self, sectors: impl IntoIterator<Item = usize>) -> Option<usize> {
        let terms = sectors.into_iter().zip(&self.0.weights);
        self.with_key(terms.map(|(sector, weight)| sector as u128 * weight).sum())
    }

    /// Fails unless the two are equal. `what` names them, this one first.
    pub(crate) fn check_same(&self, other: &Self, what: impl std::fmt::Display) -> Result<()> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ok(());
        }
        let [own, theirs] = [self, other].map(Self::legs);
        for (axis, (own, theirs)) in own.iter().zip(theirs).enumerate() {
            if let Some(problem) = own.mismatch(theirs, false) {
                bail!(Symmetry: "{what} differ in leg {axis}: {problem}");
            }
        }
        if own.len() != theirs.len() {
            bail!(Symmetry: "{what} have {} and {} legs", own.len(), theirs.len());
        } else if self != other {
            bail!(Symmetry: "{what} have the total charges {} and {}", self.charge(), other.charge());
        }
        Ok(())
    }
}

/// The strides of a packed row-major block.
pub(crate) fn packed_strides(shape: &[usize]) -> PerLeg {
    let (mut strides, mut step) = (PerLeg::from_slice(shape), 1);
    for stride in strides.iter_mut().rev() {
        step *= std::mem::replace(stride, step);
    }
    strides
}

/// For each leg, and each charge that it and the later legs may have to make: the sectors with which
/// they can, and the number of the charge that is then left.
type Ways = Vec<Vec<Vec<(u32, usize)>>>;

impl BlockList {
    /// Finds the ways without listing blocks, so that too many are refused quickly.
    fn ways(&self) -> Result<Ways> {
        let (mut ways, mut wanted, mut tried) = (Ways::new(), vec![self.charge], 0_usize);
        for (axis, leg) in self.legs.iter().enumerate() {
            let (sectors, sign) = (leg.sectors().iter().zip(0..), leg.direction().sign());
            let sectors = sectors.filter(|(sector, _)| sector.1 > 0);
            if axis + 1 == self.legs.len() {
                let made = sectors.map(|(sector, at)| {
                    (self.symmetry.add(self.symmetry.zero(), sign, &sector.0), at)
                });
                let made = HashMap::from_iter(made);
                let last = wanted
                    .iter()
                    .map(|charge| Vec::from_iter(made.get(charge).map(|&at| (at, 0))));
                ways.push(last.collect());
                break;
            }
            tried = tried.saturating_add(wanted.len().saturating_mul(leg.sectors().len()));
            if tried > 4 * BLOCKS {
                return Err(too_many_blocks("sums of charges to try"));
            }
            let (mut numbers, mut left) = (HashMap::new(), Vec::new());
            let mut step = |charge: Charge, (sector, at): (&(Charge, usize), u32)| {
                let rest = self.symmetry.add(charge, -sign, &sector.0);
                let number = numbers.entry(rest).or_insert_with(|| {
                    left.push(rest);
                    left.len() - 1
                });
                (at, *number)
            };
            let own = wanted
                .iter()
                .map(|&charge| sectors.clone().map(|sector| step(charge, sector)).collect());
            ways.push(own.collect());
            wanted = left;
        }
        let mut counts = vec![1_usize];
        for level in ways.iter_mut().rev() {
            level
                .iter_mut()
                .for_each(|steps| steps.retain(|step| counts[step.1] > 0));
            let count = |steps: &Vec<(u32, usize)>| {
                steps
                    .iter()
                    .fold(0, |sum, step| counts[step.1].saturating_add(sum))
            };
            counts = level.iter().map(count).collect();
        }
        match counts[0] {
            ..=BLOCKS => Ok(ways),
            _ => Err(too_many_blocks("blocks")),
        }
    }

    /// Adds the blocks that start with the `chosen` sectors, which leave the charge with this number.
    fn enumerate(&mut self, ways: &Ways, left: usize, chosen: &mut Vec<u32>) -> Result<()> {
        if let Some(level) = ways.get(chosen.len()) {
            for &(sector, rest) in &level[left] {
                chosen.push(sector);
                self.enumerate(ways, rest, chosen)?;
                chosen.pop();
            }
        } else if !chosen.is_empty() || self.charge == self.symmetry.zero() {
            let (mut key, mut size) = (0, 1_usize);
            for ((&sector, leg), weight) in chosen.iter().zip(&self.legs).zip(&self.weights) {
                key += u128::from(sector) * weight;
                size = size.saturating_mul(leg.sectors()[sector as usize].1);
            }
            if size > BLOCK_ELEMENTS {
                bail!(LimitExceeded { limit: BLOCK_ELEMENTS }:
                    "the block of sectors {chosen:?} has more than {BLOCK_ELEMENTS} elements, which is the limit");
            }
            self.offsets.push(self.offsets[self.keys.len()] + size);
            self.keys.push(key);
            self.sectors.extend_from_slice(chosen);
        }
        Ok(())
    }
}

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        (self.symmetry(), self.charge(), self.legs())
            == (other.symmetry(), other.charge(), other.legs())
    }
}

impl Hash for Structure {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.symmetry(), self.charge(), self.legs()).hash(state);
    }
}
