//! Symmetric tensors, each operation beside its dense counterpart, over random charges.

mod algebra;
mod decompositions;
mod files;
mod refusals;
mod solvers;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tensor_ops::symmetric::{Charge, Direction, Leg, SymmetricTensor, Symmetry};
use tensor_ops::{Device, Element, Result, Tensor, norm};

/// Draws the legs and the tensors of one case.
struct Draw<'a> {
    device: &'a Device,
    random: StdRng,
    symmetry: Symmetry,
}

impl<'a> Draw<'a> {
    fn new(device: &'a Device, seed: u64) -> Self {
        let moduli = [&[0][..], &[2], &[0, 0], &[3], &[0, 2], &[1], &[0]][seed as usize % 7];
        Self {
            device,
            random: StdRng::seed_from_u64(seed),
            symmetry: Symmetry::new(moduli).unwrap(),
        }
    }

    fn charge(&mut self) -> Charge {
        let value = |&modulus: &i32| {
            if modulus == 0 {
                self.random.random_range(-1..2)
            } else {
                self.random.random_range(0..modulus)
            }
        };
        Charge::new(&Vec::from_iter(self.symmetry.moduli().iter().map(value))).unwrap()
    }

    /// Its sectors are in no order, and each has one of these extents.
    fn leg(&mut self, extents: &[usize]) -> Leg {
        let mut charges =
            Vec::from_iter((0..self.random.random_range(1..6)).map(|_| self.charge()));
        charges.sort();
        charges.dedup();
        charges.shuffle(&mut self.random);
        let direction = *[Direction::In, Direction::Out]
            .choose(&mut self.random)
            .unwrap();
        let sectors = charges
            .into_iter()
            .map(|charge| (charge, *extents.choose(&mut self.random).unwrap()));
        Leg::new(self.symmetry, direction, sectors).unwrap()
    }

    fn legs(&mut self, count: usize, extents: &[usize]) -> Vec<Leg> {
        (0..count).map(|_| self.leg(extents)).collect()
    }

    fn tensor<T: Element>(&mut self, legs: &[Leg]) -> Result<SymmetricTensor<T>> {
        let charge = if self.random.random() {
            self.charge()
        } else {
            self.symmetry.zero()
        };
        SymmetricTensor::random_normal(self.device, legs.to_vec(), charge, self.random.random())
    }
}

const SMALL: &[usize] = &[0, 1, 1, 1, 2, 2, 3, 4];

fn leg(sectors: &[(i32, usize)]) -> Leg {
    Leg::new(Symmetry::U1, Direction::Out, sectors.iter().copied()).unwrap()
}

/// Within some hundred roundings of the larger of 1 and the expected norm.
#[track_caller]
fn assert_same<T: Element>(found: &Tensor<T>, expected: &Tensor<T>, context: impl std::fmt::Debug) {
    assert_eq!(found.shape(), expected.shape(), "{context:?}");
    let [gap, size] = [norm(found - expected), norm(expected)]
        .map(|own| own.unwrap().item().unwrap().to_complex().re);
    let rounding = if size_of::<T::Real>() == 4 {
        1e-4
    } else {
        2e-13
    };
    assert!(
        gap <= rounding * size.max(1.0),
        "off by {gap:e} of {size:e}: {context:?}"
    );
}

/// Calls a generic check with each type in turn, for seeds below a count.
macro_rules! each_type {
    ($check:ident, $device:expr, $count:expr $(, $more:expr)*) => {
        (0..$count).try_for_each(|seed| {
            let draw = &mut super::Draw::new($device, seed);
            match seed % 4 {
                0 => $check::<f64>(draw $(, $more)*),
                1 => $check::<tensor_ops::Complex64>(draw $(, $more)*),
                2 => $check::<f32>(draw $(, $more)*),
                _ => $check::<tensor_ops::Complex32>(draw $(, $more)*),
            }
        })
    };
}
use each_type;
