//! Counts the elements and the products of tensors in blocks, without listing any block.

use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};

use crate::ir::sectors::{Charge, Leg, Symmetry};
use crate::order::Weigher;

/// No tensor whose legs make more sums of charges than this is worth ordering for.
const MOST_SUMS: usize = 1 << 14;

/// For each sum of some legs' signed charges, the elements that have it.
type Spread = Rc<HashMap<Charge, f64>>;

/// An operand or a product. Its legs are numbered across all operands, and rise.
#[derive(Clone)]
pub(super) struct LegSet {
    pub(super) legs: Vec<usize>,
    pub(super) charge: Charge,
}

/// The multiplications of a step, and the elements of its two inputs and its result.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub(super) products: f64,
    pub(super) sizes: [f64; 3],
}

pub(super) struct Census<'a> {
    symmetry: Symmetry,
    /// Each with the leg that it joins, if there is one.
    legs: Vec<(&'a Leg, Option<usize>)>,
    known: HashMap<Vec<usize>, Option<Spread>>,
}

impl<'a> Census<'a> {
    pub(super) fn new(symmetry: Symmetry, legs: Vec<(&'a Leg, Option<usize>)>) -> Self {
        let none = Rc::new(HashMap::from_iter([(symmetry.zero(), 1.0)]));
        Self {
            symmetry,
            legs,
            known: HashMap::from_iter([(Vec::new(), Some(none))]),
        }
    }

    fn spread(&mut self, legs: &[usize]) -> Option<Spread> {
        if let Some(known) = self.known.get(legs) {
            return known.clone();
        }
        let (&last, others) = legs
            .split_last()
            .filter(|_| legs.len() <= crate::base::limits::LEGS)?;
        let (leg, others) = (self.legs[last].0, self.spread(others)?);
        let fits = others.len() * leg.sectors().len() <= 64 * MOST_SUMS;
        let mut spread = HashMap::new();
        for (&sum, elements) in others.iter().filter(|_| fits) {
            for (charge, extent) in leg.sectors() {
                let sum = self.symmetry.add(sum, leg.direction().sign(), charge);
                *spread.entry(sum).or_insert(0.0) += elements * *extent as f64;
            }
        }
        let spread = (fits && spread.len() <= MOST_SUMS).then(|| Rc::new(spread));
        self.known.insert(legs.to_vec(), spread.clone());
        spread
    }

    /// The legs of `own` that `other` joins, and the rest.
    fn parted(&self, own: &LegSet, other: &LegSet) -> (Vec<usize>, Vec<usize>) {
        let joins = |&leg: &usize| {
            self.legs[leg]
                .1
                .is_some_and(|end| other.legs.binary_search(&end).is_ok())
        };
        own.legs.iter().copied().partition(joins)
    }

    /// The product, and its tally unless its legs combine in too many ways.
    pub(super) fn tally(&mut self, [a, b]: [&LegSet; 2]) -> (LegSet, Option<Tally>) {
        let ((summed, left), (_, right), symmetry) =
            (self.parted(a, b), self.parted(b, a), self.symmetry);
        let (mut legs, charge) = (
            [&left[..], &right].concat(),
            symmetry.add(a.charge, 1, &b.charge),
        );
        legs.sort_unstable();
        let [Some(summed), Some(left), Some(right)] =
            [summed, left, right].map(|legs| self.spread(&legs))
        else {
            return (LegSet { legs, charge }, None);
        };
        // These sums are of integers, so their order matters only past 2⁵³.
        let (mut products, mut sizes) = (0.0, [0.0; 3]);
        let at = |spread: &Spread, total, sign, part| {
            *spread.get(&symmetry.add(total, sign, part)).unwrap_or(&0.0)
        };
        for (sum, depth) in summed.iter() {
            let (rows, columns) = (at(&left, a.charge, -1, sum), at(&right, b.charge, 1, sum));
            products += rows * depth * columns;
            sizes[0] += rows * depth;
            sizes[1] += depth * columns;
        }
        sizes[2] = left
            .iter()
            .map(|(sum, rows)| rows * at(&right, charge, -1, sum))
            .sum();
        (LegSet { legs, charge }, Some(Tally { products, sizes }))
    }
}

impl Weigher for Census<'_> {
    type Tensor = LegSet;

    fn product(&mut self, pair: [&LegSet; 2], forced: bool) -> Option<(LegSet, [f64; 2])> {
        if !forced && self.parted(pair[0], pair[1]).0.is_empty() {
            return None;
        }
        let (product, tally) = self.tally(pair);
        // As with dense tensors, nothing is known of a step that is beyond any machine but that it is.
        let costs = tally.map_or([1e300, 0.0], |own| {
            [2.0 * own.products, own.sizes.iter().sum()]
        });
        Some((product, costs))
    }
}
