//! Chooses the order in which operands are contracted, and the labels to slice.
//!
//! It knows only labels and extents. Sizes and costs are held as base-2 logarithms, so that
//! networks far too large to run can be ordered.

mod anneal;
mod cost;
mod cuts;
mod exact;
mod greedy;
mod optimal;
mod options;
mod path;
mod search;
mod slice;
mod sparse;
#[cfg(test)]
mod tests;
mod tree;

use crate::Result;
use crate::base::limits::PATH_LABELS;
use cost::Costs;
pub(crate) use cost::log_sum;
pub(crate) use exact::{Weigher, reorder};
use greedy::greedy;
pub use options::{Budget, Objective, Order};
pub(crate) use path::Path;
use search::Search;
pub(crate) use slice::{Fit, Slicing, slice};
pub(crate) use sparse::find_sparse_path;
use tree::Tree;
pub(crate) use tree::union;

/// [`Order::Auto`] is optimal for up to this many operands.
pub(crate) const FEW: usize = 8;

/// The size of the subtrees that [`Order::Auto`] reorders in a greedy path.
pub(crate) const QUICK_SUBTREE: usize = 6;

/// It leaves a tree with more labels as it is. Its mean tensor has over 64, so it cannot run whole.
const QUICK_TREE_LABELS: usize = 1 << 22;

/// [`Order::Auto`] anneals for about as long as a GPU would take to run its greedy path, …
const FLOPS_PER_ROTATION: f64 = 1e6;
/// … but for at most this many rotations times labels of a mean tensor, …
const QUICK_LABELS: f64 = 2e6;
/// … and not at all if that would be fewer rotations than this for each operand.
const FEWEST_SWEEPS: u64 = 200;

/// Tensors joined by labels, which are indices into `extents`.
pub(crate) struct Network {
    /// The labels of each operand, without repeats. There is at least one operand.
    pub(crate) inputs: Vec<Vec<usize>>,
    pub(crate) output: Vec<usize>,
    pub(crate) extents: Vec<usize>,
}

impl Network {
    pub(crate) fn new(inputs: Vec<Vec<usize>>, output: Vec<usize>, extents: Vec<usize>) -> Self {
        Self {
            inputs,
            output,
            extents,
        }
    }

    /// The number of elements of a tensor with these labels, saturating far below infinity.
    pub(crate) fn size(&self, labels: impl IntoIterator<Item = usize>) -> f64 {
        let extents = labels.into_iter().map(|label| self.extents[label] as f64);
        extents.product::<f64>().min(1e300)
    }
}

/// The path that `order` asks for.
///
/// `room` is the number of elements that a memory limit leaves for intermediates. With it, a search
/// compares paths by their cost once they are sliced to fit.
pub(crate) fn find_path(
    network: &Network,
    order: &Order,
    objective: Objective,
    room: Option<f64>,
) -> Result<Path> {
    let operands = network.inputs.len();
    let costs = || Costs::new(network, objective);
    Ok(match order {
        Order::Path(steps) => Path::from_positions(network, steps, objective)?,
        Order::Optimal if operands > optimal::MOST => {
            bail!(Order: "an optimal order can be found for up to {} operands, but there are \
                {operands}; use a search", optimal::MOST);
        }
        _ if operands <= 2 => Path::in_turn(operands),
        Order::Auto => automatic(network, &costs())?,
        Order::Optimal => best(network, &costs()),
        Order::Greedy => greedy(network, &costs(), None)?,
        Order::Search { seed, budget } => {
            Search::new(network, &costs(), room).find(*seed, *budget)?
        }
    })
}

fn automatic(network: &Network, costs: &Costs) -> Result<Path> {
    if network.inputs.len() <= FEW {
        return Ok(best(network, costs));
    }
    let tree = quick(network, costs)?;
    let labels = tree.label_count();
    let affordable = QUICK_LABELS * tree.nodes.len() as f64 / (labels + tree.nodes.len()) as f64;
    let rotations = affordable.min(libm::exp2(tree.cost()) / FLOPS_PER_ROTATION) as u64;
    if rotations < FEWEST_SWEEPS * network.inputs.len() as u64 {
        return Ok(tree.path());
    }
    let search = Search::new(network, costs, None);
    Ok(search.improve(tree.path(), 0, Budget::Iterations(rotations)))
}

/// The greedy order or that of the operands, whichever is cheaper, with optimal small subtrees.
fn quick(network: &Network, costs: &Costs) -> Result<Tree> {
    let mut tree = Tree::new(network, &greedy(network, costs, None)?, costs.clone());
    // People list the gates of a circuit or the sites of a lattice in an order that works well.
    if widest_in_turn(network, costs) < tree.cost() {
        let in_turn = Tree::new(network, &Path::in_turn(network.inputs.len()), costs.clone());
        if in_turn.cost() < tree.cost() {
            tree = in_turn;
        }
    }
    if tree.label_count() <= QUICK_TREE_LABELS {
        tree.improve(QUICK_SUBTREE, || true);
    }
    Ok(tree)
}

/// The size of the largest result along [`Path::in_turn`], found without forming the results.
/// It is infinite if they have too many labels.
fn widest_in_turn(network: &Network, costs: &Costs) -> f64 {
    let mut uses = PartialPath::new(network).uses;
    let mut seen = vec![false; uses.len()];
    let (mut size, mut widest) = (0.0, 0.0_f64);
    let (mut open, mut formed) = (0, 0);
    for labels in &network.inputs {
        for &label in labels {
            uses[label] -= 1;
            let opens = !std::mem::replace(&mut seen[label], true);
            size += costs.weights[label] * (f64::from(opens) - f64::from(uses[label] == 0));
            open = open + usize::from(opens) - usize::from(uses[label] == 0);
        }
        formed += open;
        if formed > PATH_LABELS {
            return f64::INFINITY;
        }
        widest = widest.max(size);
    }
    widest
}

/// The cheapest path, for at most [`optimal::MOST`] operands.
fn best(network: &Network, costs: &Costs) -> Path {
    let inputs: Vec<&[usize]> = network.inputs.iter().map(Vec::as_slice).collect();
    let path = optimal::optimal(&inputs, &network.output, costs);
    Tree::new(network, &path, costs.clone()).path()
}

/// A network part of the way along a path.
struct PartialPath {
    /// The sorted labels of every tensor so far, numbered as in a [`Path`].
    labels: Vec<Vec<usize>>,
    /// For each label, how many remaining tensors have it, the output included.
    uses: Vec<usize>,
    /// The labels of all results so far.
    formed: usize,
}

impl PartialPath {
    fn new(network: &Network) -> Self {
        let mut uses = vec![0; network.extents.len()];
        for &label in network.inputs.iter().flatten().chain(&network.output) {
            uses[label] += 1;
        }
        let mut labels = network.inputs.clone();
        labels.iter_mut().for_each(|labels| labels.sort_unstable());
        Self {
            labels,
            uses,
            formed: 0,
        }
    }

    fn has(&self, tensor: usize, label: usize) -> bool {
        self.labels[tensor].binary_search(&label).is_ok()
    }

    /// The sorted labels that the product of two tensors keeps, because something else needs them.
    fn kept(&self, [a, b]: [usize; 2]) -> impl Iterator<Item = usize> {
        let both = union(&self.labels[a], &self.labels[b]);
        both.filter(move |&l| {
            self.uses[l] > usize::from(self.has(a, l)) + usize::from(self.has(b, l))
        })
    }

    /// Replaces two tensors with their product, and returns its number.
    fn contract(&mut self, pair: [usize; 2]) -> usize {
        let [a, b] = pair.map(|tensor| &self.labels[tensor]);
        for &label in a.iter().chain(b) {
            self.uses[label] -= 1;
        }
        let mut kept = Vec::with_capacity(a.len() + b.len());
        kept.extend(union(a, b).filter(|&label| self.uses[label] > 0));
        for &label in &kept {
            self.uses[label] += 1;
        }
        self.formed += kept.len();
        self.labels.push(kept);
        self.labels.len() - 1
    }

    /// As [`contract`](Self::contract), for a path that is not yet known to keep the limit.
    fn checked_contract(&mut self, pair: [usize; 2]) -> Result<usize> {
        let result = self.contract(pair);
        if self.formed > PATH_LABELS {
            bail!(LimitExceeded { limit: PATH_LABELS }: "invalid contraction order: its steps' \
                results have more than {PATH_LABELS} labels in all, which is the limit");
        }
        Ok(result)
    }
}
