//! Lists the blocks that one step multiplies, and lays out its result for the next.

use smallvec::SmallVec;

use crate::base::limits::BLOCKS;
use crate::ir::grouped::{Grouped, JobList};
use crate::ir::sectors::{PerLeg, Structure, packed_strides, too_many_blocks};
use crate::ir::{Buffer, Program, Step, Workload};
use crate::ops::View;
use crate::ops::contract::bind::Bound;
use crate::ops::fused::fill;
use crate::{DType, Result};

#[derive(Clone)]
pub(super) struct Labelled {
    pub(super) view: View,
    pub(super) structure: Structure,
    pub(super) labels: Vec<usize>,
}

/// Labels that are walked as one mode, because they follow each other in every tensor that has them.
type LabelRun = Vec<usize>;

impl Labelled {
    fn axes(&self, label: usize) -> impl Iterator<Item = usize> {
        (0..self.labels.len()).filter(move |&axis| self.labels[axis] == label)
    }

    /// Whether a label takes no room in any block.
    fn is_unit(&self, label: usize) -> bool {
        let leg = |axis: usize| self.structure.legs()[axis].sectors();
        self.axes(label).flat_map(leg).all(|sector| sector.1 <= 1)
    }

    /// For each block, the extent and the stride of each run. One that it lacks has 1 and 0.
    fn modes(&self, runs: &[LabelRun]) -> Vec<[usize; 2]> {
        let axes = |run: &LabelRun| {
            let first = run.iter().filter_map(|&label| self.axes(label).next());
            (
                PerLeg::from_iter(first),
                PerLeg::from_iter(run.last().into_iter().flat_map(|&last| self.axes(last))),
            )
        };
        let axes = Vec::from_iter(runs.iter().map(axes));
        let mut modes = Vec::with_capacity(self.structure.count() * runs.len());
        for block in 0..self.structure.count() {
            let shape = self.structure.shape(block);
            let strides = packed_strides(&shape);
            modes.extend(axes.iter().map(|(all, last)| {
                [
                    all.iter().map(|&axis| shape[axis]).product(),
                    last.iter().map(|&axis| strides[axis]).sum(),
                ]
            }));
        }
        modes
    }

    /// For each block on its diagonals: the key of its sectors along the labels of `shared`, its part of the
    /// key of a block of `out`, and its number.
    fn keys(&self, shared: &Self, out: &Self) -> Vec<(u128, u128, usize)> {
        let weight = |of: &Self, label| of.axes(label).next().map(|axis| of.structure.weight(axis));
        let weights = Vec::from_iter(self.labels.iter().map(|&label| {
            let (first, kept) = (self.axes(label).next().unwrap_or(0), weight(out, label));
            (
                first,
                kept.map_or(weight(shared, label).unwrap_or(0), |_| 0),
                kept.unwrap_or(0),
            )
        }));
        let keys = (0..self.structure.count()).filter_map(|block| {
            let sectors = self.structure.sectors(block);
            sectors.iter().zip(&weights).try_fold(
                (0, 0, block),
                |keys, (&sector, &(first, summed, kept))| {
                    let own = u128::from(sector);
                    (sectors[first] == sector).then(|| {
                        (
                            own.wrapping_mul(summed).wrapping_add(keys.0),
                            keys.1 + own * kept,
                            block,
                        )
                    })
                },
            )
        });
        keys.collect()
    }
}

pub(super) struct StepWriter<'a> {
    pub(super) program: Program,
    pub(super) bound: &'a Bound,
    pub(super) dtype: DType,
}

/// Whether the labels lie together and in this order, but for those that take no room.
fn is_run(order: &[usize], labels: &[usize], matters: impl Fn(&usize) -> bool) -> bool {
    let [order, labels] =
        [order, labels].map(|own| Vec::from_iter(own.iter().copied().filter(&matters)));
    labels.is_empty() || order.windows(labels.len()).any(|window| window == labels)
}

fn without(labels: &[usize], others: &[usize]) -> Vec<usize> {
    labels
        .iter()
        .copied()
        .filter(|label| !others.contains(label))
        .collect()
}

impl StepWriter<'_> {
    /// The product of two tensors, laid out as the output if it `is_last`, or else to suit a matrix product
    /// with a `partner` that has these labels.
    pub(super) fn product(
        &mut self,
        pair: [&Labelled; 2],
        streamed: bool,
        partner: Option<&[usize]>,
        is_last: bool,
    ) -> Result<Labelled> {
        let mut pair = pair.map(Labelled::clone);
        pair.sort_by_key(|tensor| std::cmp::Reverse(tensor.structure.len()));
        let units = Vec::from_iter(pair.iter().flat_map(|own| {
            own.labels
                .iter()
                .copied()
                .filter(|&label| own.is_unit(label))
        }));
        let matters = |label: &usize| !units.contains(label);
        let mut free = [0, 1].map(|side| without(&pair[side].labels, &pair[1 - side].labels));
        let summed = without(&pair[0].labels, &free[0]);
        let output = &self.bound.output;
        let joined = |labels: &[usize]| {
            partner.map_or(Vec::new(), |own| without(own, &without(own, labels)))
        };
        if streamed {
            // The larger input's fastest label stays so.
            let mut labels = [&free[1][..], &free[0]].concat();
            if is_last {
                labels.clone_from(output);
            } else if partner.is_some() {
                let mut parts = [without(&labels, &joined(&labels)), joined(&labels)];
                parts[0].sort_by_key(|label| output.iter().position(|own| own == label));
                if labels
                    .iter()
                    .rfind(|label| matters(label))
                    .is_some_and(|last| parts[0].contains(last))
                {
                    parts.reverse();
                }
                labels = parts.concat();
            }
            return self.stream(&pair.each_ref(), &labels, is_last);
        }
        for (tensor, free) in pair.iter_mut().zip(&mut free) {
            if !is_run(&tensor.labels, &summed, matters) || !is_run(&tensor.labels, free, matters) {
                free.sort_by_key(|label| output.iter().position(|own| own == label));
                *tensor = self.stream(&[tensor], &[&free[..], &summed].concat(), false)?;
            }
        }
        // Either side's labels may come first. A long last one suits any step that follows.
        let wanted = if is_last {
            output.clone()
        } else {
            joined(&free.concat())
        };
        let orders = [[1, 0], [0, 1]].map(|[x, y]| [&free[x][..], &free[y]].concat());
        let merit = |order: &&Vec<usize>| {
            let suits =
                is_run(order, &wanted, matters) && is_run(order, &without(order, &wanted), matters);
            (
                suits,
                order
                    .iter()
                    .rfind(|label| matters(label))
                    .map(|&last| self.bound.extents[last]),
            )
        };
        let best = orders.iter().max_by_key(merit).unwrap_or(&orders[0]);
        let ends_here = is_last && merit(&best).0;
        let out = self.result(
            &pair.each_ref(),
            if ends_here { output } else { best },
            ends_here,
        )?;
        let runs = [&free[0], &free[1], &summed].map(|labels| without(labels, &units));
        self.step(&pair.each_ref(), &out, &runs, 2, true)?;
        if is_last && !ends_here {
            self.stream(&[&out], output, true)
        } else {
            Ok(out)
        }
    }

    /// Any step of one or two inputs, straight from memory to memory.
    pub(super) fn stream(
        &mut self,
        inputs: &[&Labelled],
        labels: &[usize],
        is_last: bool,
    ) -> Result<Labelled> {
        let out = self.result(inputs, labels, is_last)?;
        let tensors = || inputs.iter().copied().chain([&out]);
        let matters = |label: &usize| !tensors().all(|tensor| tensor.is_unit(*label));
        let follow = |&x: &usize, &y: &usize| {
            tensors().all(
                |tensor| match [x, y].map(|label| tensor.axes(label).count()) {
                    [0, 0] => true,
                    counts => counts == [1, 1] && is_run(&tensor.labels, &[x, y], matters),
                },
            )
        };
        let runs = |labels: &[usize]| {
            let mut own = Vec::<usize>::new();
            labels
                .iter()
                .filter(|label| matters(label))
                .for_each(|label| own.extend((!own.contains(label)).then_some(label)));
            Vec::from_iter(own.chunk_by(follow).map(<[usize]>::to_vec))
        };
        let mut kept = runs(labels);
        kept.resize(kept.len().max(1), Vec::new());
        let count = kept.len();
        kept.extend(runs(&without(&inputs[0].labels, labels)));
        self.step(inputs, &out, &kept, count, false).map(|()| out)
    }

    fn result(
        &mut self,
        inputs: &[&Labelled],
        labels: &[usize],
        is_last: bool,
    ) -> Result<Labelled> {
        let leg = |&label: &usize| {
            inputs
                .iter()
                .find_map(|own| Some(own.structure.legs()[own.axes(label).next()?].clone()))
        };
        let symmetry = inputs[0].structure.symmetry();
        let charge = inputs.iter().fold(symmetry.zero(), |sum, own| {
            symmetry.add(sum, 1, &own.structure.charge())
        });
        let structure = Structure::new(symmetry, labels.iter().filter_map(leg).collect(), charge)?;
        let view = match is_last {
            true => View::packed(Buffer::Output(0), &[structure.len()], self.dtype),
            false => View::temporary(&mut self.program, &[structure.len()], self.dtype),
        };
        Ok(Labelled {
            view: view?,
            structure,
            labels: labels.to_vec(),
        })
    }

    /// The first `kept` of the `runs` are those of `out`, and the others are summed.
    fn step(
        &mut self,
        inputs: &[&Labelled],
        out: &Labelled,
        runs: &[LabelRun],
        kept: usize,
        matrices: bool,
    ) -> Result<()> {
        let terms = terms(inputs, out)?;
        if terms.is_empty() {
            return fill(&mut self.program, &out.view, 0.0);
        }
        let (mut list, mut terms) = (
            JobList::new(kept, runs.len() - kept),
            terms.iter().peekable(),
        );
        list.matrices = matrices;
        let (of_out, of_a) = (out.modes(&runs[..kept]), inputs[0].modes(runs));
        let of_b = inputs.get(1).map(|b| (b.modes(runs), &b.structure));
        for (block, modes) in of_out.chunks(kept).enumerate() {
            list.job(out.structure.offset(block), modes.iter().copied());
            while let Some(&[_, a, b]) = terms.next_if(|term| term[0] == block) {
                let in_a = |run: usize| of_a[a * runs.len() + run];
                let in_b = |run: usize| {
                    of_b.as_ref()
                        .map_or(0, |own| own.0[b * runs.len() + run][1])
                };
                let summed = (kept..runs.len()).map(|run| [in_a(run)[0], in_a(run)[1], in_b(run)]);
                list.term(
                    [
                        inputs[0].structure.offset(a),
                        of_b.as_ref().map_or(0, |own| own.1.offset(b)),
                    ],
                    (0..kept).map(|run| [in_a(run)[1], in_b(run)]),
                    &SmallVec::<[_; 4]>::from_iter(summed),
                );
            }
        }
        let spell = |tensor: &Labelled| {
            String::from_iter(
                tensor
                    .labels
                    .iter()
                    .map(|&label| self.bound.names[label].to_string()),
            )
        };
        let name = format!(
            "{}->{}",
            Vec::from_iter(inputs.iter().map(|own| spell(own))).join(","),
            spell(out)
        );
        let (views, len) = (
            Vec::from_iter(inputs.iter().map(|own| &own.view)),
            out.structure.len(),
        );
        let Some((parts, list)) = list.in_parts(len) else {
            self.push(list, &views, &out.view, name);
            return Ok(());
        };
        let partials = View::temporary(&mut self.program, &[parts * len], self.dtype)?;
        self.push(list, &views, &partials, format!("{name} in {parts} parts"));
        let mut sum = JobList::new(1, 1);
        sum.job(0, [[len, 1]]);
        sum.term([0, 0], [[1, 0]], &[[parts, len, 0]]);
        self.push(sum, &[&partials], &out.view, "sum of the parts".to_owned());
        Ok(())
    }

    fn push(&mut self, list: JobList, inputs: &[&View], out: &View, name: String) {
        let lens = Vec::from_iter(inputs.iter().map(|view| view.layout.len()));
        let work = Workload::Grouped(Grouped::new(list, self.dtype, &lens, out.layout.len()));
        self.program.steps.push(Step::new(
            work,
            inputs.iter().map(|view| view.access()),
            [out.access()],
            [],
            name,
        ));
    }
}

/// The numbers of each block of `out` and of the inputs' blocks that add to it, sorted.
fn terms(inputs: &[&Labelled], out: &Labelled) -> Result<Vec<[usize; 3]>> {
    let first = inputs[0].keys(inputs[0], out);
    let mut second = inputs
        .get(1)
        .map_or(vec![(0, 0, 0)], |b| b.keys(inputs[0], out));
    second.sort_unstable();
    let mut terms = Vec::new();
    for (summed, kept, a) in first {
        let summed = if inputs.len() == 1 { 0 } else { summed };
        let partners = second[second.partition_point(|own| own.0 < summed)..].iter();
        for &(_, more, b) in partners.take_while(|own| own.0 == summed) {
            terms.push([
                out.structure
                    .with_key(kept + more)
                    .expect("charges are conserved"),
                a,
                b,
            ]);
        }
        if terms.len() > BLOCKS {
            return Err(too_many_blocks("pairs of blocks in one step"));
        }
    }
    terms.sort_unstable();
    Ok(terms)
}
