//! Improves a path by costs that only the caller can work out, such as those of tensors in blocks.

use super::{Objective, Path};

/// What it costs to multiply tensors.
pub(crate) trait Weigher {
    type Tensor: Clone;

    /// The product, its flops, and the elements that it reads and writes. `None` for an outer product,
    /// unless that is `forced`.
    fn product(
        &mut self,
        pair: [&Self::Tensor; 2],
        forced: bool,
    ) -> Option<(Self::Tensor, [f64; 2])>;
}

struct Subtree<T> {
    tensor: T,
    children: Option<[usize; 2]>,
    /// That of its last step.
    cost: f64,
}

/// Reorders the steps below each step of `path` optimally, as far down as `window` tensors.
pub(crate) fn reorder<W: Weigher>(
    weigher: &mut W,
    operands: Vec<W::Tensor>,
    path: &Path,
    objective: Objective,
    window: usize,
) -> Path {
    let count = operands.len();
    let leaf = |tensor| Subtree {
        tensor,
        children: None,
        cost: 0.0,
    };
    let mut tree = Vec::from_iter(operands.into_iter().map(leaf));
    let mut join = |pair: [&W::Tensor; 2], children, forced| {
        let (tensor, [flops, moved]) = weigher.product(pair, forced)?;
        Some(Subtree {
            tensor,
            children: Some(children),
            cost: flops + objective.traffic() * moved,
        })
    };
    for &pair in &path.pairs {
        tree.extend(join(pair.map(|child| &tree[child].tensor), pair, true));
    }
    let root = tree.len() - 1;
    for top in if count <= window { root } else { count }..=root {
        // The costliest steps come first.
        let (mut leaves, mut inner) = (vec![top], Vec::new());
        while leaves.len() < window {
            let open = (0..leaves.len()).filter_map(|at| Some((at, tree[leaves[at]].children?)));
            let Some((at, children)) =
                open.max_by(|x, y| tree[leaves[x.0]].cost.total_cmp(&tree[leaves[y.0]].cost))
            else {
                break;
            };
            inner.push(leaves.swap_remove(at));
            leaves.extend(children);
        }
        // For each set of the leaves: the least cost, and its last step, whose children are sets.
        let mut best: Vec<Option<(f64, Subtree<W::Tensor>)>> = vec![None];
        for set in 1_usize..1 << leaves.len() {
            let only = set.is_power_of_two().then(|| leaves[set.ilog2() as usize]);
            let mut found = only.map(|only| (0.0, leaf(tree[only].tensor.clone())));
            let mut part = (set - 1) & set;
            while part > set - part {
                if let (Some(x), Some(y)) = (&best[part], &best[set - part])
                    && found.as_ref().is_none_or(|found| x.0 + y.0 < found.0)
                    && let Some(step) = join([&y.1.tensor, &x.1.tensor], [set - part, part], false)
                    && found
                        .as_ref()
                        .is_none_or(|found| x.0 + y.0 + step.cost < found.0)
                {
                    found = Some((x.0 + y.0 + step.cost, step));
                }
                part = (part - 1) & set;
            }
            best.push(found);
        }
        let (all, old) = (
            best.len() - 1,
            inner.iter().map(|&node| tree[node].cost).sum::<f64>(),
        );
        if best[all].as_ref().is_none_or(|new| new.0 >= old) {
            continue;
        }
        let mut waiting = vec![(all, inner.remove(0))];
        while let Some((set, node)) = waiting.pop() {
            let (_, mut step) = best[set].take().expect("each part was solved");
            for child in step.children.iter_mut().flatten() {
                let set = *child;
                *child = if set.is_power_of_two() {
                    leaves[set.ilog2() as usize]
                } else {
                    inner.remove(0)
                };
                waiting.extend((!set.is_power_of_two()).then_some((set, *child)));
            }
            tree[node] = step;
        }
    }

    let (mut steps, mut waiting) = (Vec::new(), vec![root]);
    while let Some(node) = waiting.pop() {
        if let Some(children) = tree[node].children {
            steps.push((node, children));
            waiting.extend(children);
        }
    }
    let mut numbers = Vec::from_iter(0..tree.len());
    let pairs = steps
        .into_iter()
        .rev()
        .zip(count..)
        .map(|((node, children), number)| {
            numbers[node] = number;
            children.map(|child| numbers[child])
        });
    Path {
        pairs: pairs.collect(),
    }
}
