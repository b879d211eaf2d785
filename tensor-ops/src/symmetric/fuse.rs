//! Makes several legs one, and one several again.

use super::{Leg, SymmetricTensor, moves};
use crate::ir::grouped::JobList;
use crate::ir::sectors::{FusedLegs, PerLeg, Structure, packed_strides};
use crate::{Element, Result};

/// The structure in which each group of the axes of `apart` is one leg, and the copies to it or from it.
fn regrouped(
    apart: &Structure,
    groups: &[Vec<usize>],
    fusions: &[FusedLegs],
    fuses: bool,
) -> Result<(Structure, JobList)> {
    let legs = fusions.iter().map(|fusion| fusion.leg.clone()).collect();
    let fused = Structure::new(apart.symmetry(), legs, apart.charge())?;
    let axes = if fuses {
        groups.concat()
    } else {
        (0..apart.legs().len()).collect()
    };
    let mut list = JobList::new(axes.len().max(1), 0);
    for block in 0..apart.count() {
        let (shape, sectors) = (apart.shape(block), apart.sectors(block));
        let choice = |group: &[usize]| {
            group.iter().fold(0, |choice, &axis| {
                choice * apart.legs()[axis].sectors().len() + sectors[axis] as usize
            })
        };
        let places = Vec::from_iter(
            groups
                .iter()
                .zip(fusions)
                .map(|(group, fusion)| fusion.places[choice(group)]),
        );
        let whole = fused
            .find(places.iter().map(|place| place[0]))
            .expect("fusing conserves charges");
        let (mut start, mut within) = (fused.offset(whole), shape.clone());
        for ((group, place), mut stride) in groups
            .iter()
            .zip(&places)
            .zip(packed_strides(&fused.shape(whole)))
        {
            start += place[1] * stride;
            for &axis in group.iter().rev() {
                stride *= std::mem::replace(&mut within[axis], stride);
            }
        }
        let [shape, own, within] = [&shape, &packed_strides(&shape), &within]
            .map(|each| PerLeg::from_iter(axes.iter().map(|&axis| each[axis])));
        let ends = [(apart.offset(block), &own[..]), (start, &within[..])];
        list.copy(&shape, ends[usize::from(!fuses)], ends[usize::from(fuses)]);
    }
    Ok((fused, list))
}

impl<T: Element> SymmetricTensor<T> {
    /// A copy with one leg for each group of axes, which is [`Leg::fused`] of that group's legs. Each axis is
    /// in one group. A group of one keeps its leg, and an empty one gives a neutral leg of extent 1.
    ///
    /// A fused sector holds its parts' blocks one after another, so its indices are a permutation of those
    /// that a dense reshape gives. Dual legs fuse to dual legs.
    pub fn fuse(&self, groups: impl IntoIterator<Item: AsRef<[usize]>>) -> Result<Self> {
        let groups = Vec::from_iter(
            groups
                .into_iter()
                .take(crate::base::limits::AXES)
                .map(|group| group.as_ref().to_vec()),
        );
        self.check_order(&groups.concat())?;
        let fusion = |group: &Vec<usize>| {
            FusedLegs::new(
                self.symmetry(),
                &Vec::from_iter(group.iter().map(|&axis| self.legs()[axis].clone())),
            )
        };
        let fusions = groups.iter().map(fusion).collect::<Result<Vec<_>>>()?;
        let (structure, list) = regrouped(&self.structure, &groups, &fusions, true)?;
        let mut fused = Self::allocate(self.device(), structure)?;
        moves::run(list, &[self.values.view()], &mut fused.values).map(|()| fused)
    }

    /// Undoes [`fuse`](Self::fuse): a copy in which `parts` take the place of one leg.
    ///
    /// # Errors
    ///
    /// Unless the parts fuse to that leg.
    pub fn split(&self, axis: usize, parts: &[Leg]) -> Result<Self> {
        let (leg, mut fusion) = (self.leg(axis)?, FusedLegs::new(self.symmetry(), parts)?);
        if parts.is_empty() && fusion.leg.direction() != leg.direction() {
            fusion.leg = fusion.leg.dual();
        }
        if let Some(problem) = leg.mismatch(&fusion.leg, false) {
            bail!(Symmetry: "leg {axis} and the fusion of its parts differ: {problem}");
        }
        let (before, after) = (&self.legs()[..axis], &self.legs()[axis + 1..]);
        let apart = Structure::new(
            self.symmetry(),
            [before, parts, after].concat(),
            self.charge(),
        )?;
        let single = |(axis, leg): (usize, &Leg)| {
            Ok((
                vec![axis],
                FusedLegs::new(leg.symmetry(), std::slice::from_ref(leg))?,
            ))
        };
        let others = (0..).zip(before).chain((axis + parts.len()..).zip(after));
        let (mut groups, mut fusions): (Vec<_>, Vec<_>) =
            others.map(single).collect::<Result<_>>()?;
        groups.insert(axis, (axis..axis + parts.len()).collect());
        fusions.insert(axis, fusion);
        let (_, list) = regrouped(&apart, &groups, &fusions, false)?;
        let mut split = Self::allocate(self.device(), apart)?;
        moves::run(list, &[self.values.view()], &mut split.values).map(|()| split)
    }
}
