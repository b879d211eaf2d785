//! Chains whose Hamiltonians conserve charges, and couple only neighbours.

use tensor_ops::symmetric::{Charge, Direction, Leg, SymmetricTensor, Symmetry};
use tensor_ops::{Device, Result};

/// An operator on one site, by its bra and its ket.
type Local = Box<dyn Fn(usize, usize) -> f64>;

pub(crate) struct Chain {
    symmetry: Symmetry,
    /// The charges of a site's states.
    states: Vec<Vec<i32>>,
    /// The states of the even and the odd sites at the start.
    start: [usize; 2],
    onsite: Local,
    /// The products of two neighbours' operators, each with the charge that its first factor adds.
    couplings: Vec<(Vec<i32>, Local, Local)>,
}

impl Chain {
    pub(crate) fn named(model: &str) -> Result<Self, String> {
        match model {
            "heisenberg" => Ok(Self::spins(1)),
            "spin1" => Ok(Self::spins(2)),
            "hubbard" => Ok(Self::hubbard(4.0)),
            _ => Err(format!(
                "unknown model {model:?}; expected one of: heisenberg, spin1, hubbard"
            )),
        }
    }

    /// `Σ S·S`, where the charge is twice `Sz`.
    fn spins(twice: usize) -> Self {
        let sz = move |bra, ket| f64::from(bra == ket) * (ket as f64 - twice as f64 / 2.0);
        let raise =
            move |bra, ket| f64::from(bra == ket + 1) * (((twice - ket) * bra) as f64 / 2.0).sqrt();
        let lower = move |bra, ket| raise(ket, bra);
        Self {
            symmetry: Symmetry::U1,
            states: (0..=twice as i32)
                .map(|state| vec![2 * state - twice as i32])
                .collect(),
            start: [twice, 0],
            onsite: Box::new(|_, _| 0.0),
            couplings: vec![
                (vec![0], Box::new(sz), Box::new(sz)),
                (vec![2], Box::new(raise), Box::new(lower)),
                (vec![-2], Box::new(lower), Box::new(raise)),
            ],
        }
    }

    /// `−Σ (c†c + h.c.) + U Σ n↑n↓`. A state has a bit for each spin, and so a charge. With all the electrons
    /// of one spin ordered before the others, a hop between neighbours passes none and has no sign.
    fn hubbard(u: f64) -> Self {
        let mut couplings: Vec<(_, Local, Local)> = Vec::new();
        for (bit, charge) in [(1, [1, 0]), (2, [0, 1])] {
            let create =
                move |bra: usize, ket: usize| f64::from(ket & bit == 0 && bra == ket | bit);
            couplings.push((
                charge.into(),
                Box::new(create),
                Box::new(move |bra, ket| -create(ket, bra)),
            ));
            couplings.push((
                charge.map(|own| -own).into(),
                Box::new(move |bra, ket| -create(ket, bra)),
                Box::new(create),
            ));
        }
        Self {
            symmetry: Symmetry::new(&[0, 0]).expect("it has two factors"),
            states: (0..4).map(|state| vec![state % 2, state / 2]).collect(),
            start: [1, 2],
            onsite: Box::new(move |bra, ket| u * f64::from([bra, ket] == [3; 2])),
            couplings,
        }
    }

    fn physical(&self) -> Result<Leg> {
        let sectors = self.states.iter().map(|state| Ok((Charge::new(state)?, 1)));
        Leg::new(
            self.symmetry,
            Direction::Out,
            sectors.collect::<Result<Vec<_>>>()?,
        )
    }

    /// One site as a matrix product operator: `[left, right, bra, ket]`. Its bond has an index before any term,
    /// one after, and one for each coupling.
    pub(crate) fn hamiltonian(&self, device: &Device) -> Result<SymmetricTensor<f64>> {
        let (zero, physical) = (self.symmetry.zero(), self.physical()?);
        let mut sectors = std::collections::BTreeMap::from([(zero, vec![0, 1])]);
        for (coupling, index) in self.couplings.iter().zip(2..) {
            sectors
                .entry(Charge::new(&coupling.0)?)
                .or_default()
                .push(index);
        }
        let bond = Leg::new(
            self.symmetry,
            Direction::Out,
            sectors.iter().map(|(&charge, own)| (charge, own.len())),
        )?;
        let legs = [bond.clone(), bond.dual(), physical.clone(), physical.dual()];
        SymmetricTensor::from_fn(device, legs, zero, |charges, at| {
            let [bra, ket] = [2, 3].map(|leg| {
                self.states
                    .iter()
                    .take_while(|state| *state != charges[leg].values())
                    .count()
            });
            match [0, 1].map(|leg| sectors[&charges[leg]][at[leg]]) {
                [0, 0] | [1, 1] => f64::from(bra == ket),
                [0, 1] => (self.onsite)(bra, ket),
                [0, index] => self.couplings[index - 2].1(bra, ket),
                [index, 1] => self.couplings[index - 2].2(bra, ket),
                _ => 0.0,
            }
        })
    }

    /// Each bond has the charge of all the sites before it.
    pub(crate) fn product_state(
        &self,
        device: &Device,
        sites: usize,
    ) -> Result<Vec<SymmetricTensor<f64>>> {
        let (zero, physical) = (self.symmetry.zero(), self.physical()?);
        let (mut left, mut state) = (
            Leg::new(self.symmetry, Direction::Out, [(zero, 1)])?,
            Vec::new(),
        );
        for site in 0..sites {
            let occupied = Leg::new(
                self.symmetry,
                Direction::Out,
                [physical.sectors()[self.start[site % 2]]],
            )?;
            let right = Leg::fused(&[left.clone(), occupied])?;
            state.push(SymmetricTensor::from_fn(
                device,
                [left, physical.clone(), right.dual()],
                zero,
                |_, _| 1.0,
            )?);
            left = right;
        }
        Ok(state)
    }
}
