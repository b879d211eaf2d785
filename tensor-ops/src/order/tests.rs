//! Checks the bookkeeping of trees, and slicing against a model of memory.

use rand::{RngExt, SeedableRng};

use super::anneal::{Annealer, Random};
use super::cuts::Cutter;
use super::slice::Cut;
use super::*;

const OBJECTIVES: [Objective; 2] = [Objective::Flops, Objective::FlopsAndTraffic];

/// With hyper-edges, labels of one operand only, open labels and scalars.
fn random_network(random: &mut Random, operands: usize) -> Network {
    let labels = operands * 3 / 2;
    let mut subset = |chance: f64| -> Vec<usize> {
        (0..labels).filter(|_| random.random_bool(chance)).collect()
    };
    let inputs = Vec::from_iter((0..operands).map(|_| subset(2.5 / operands as f64)));
    let mut output = subset(1.0 / labels as f64);
    output.retain(|label| inputs.iter().any(|labels| labels.contains(label)));
    let extents = (0..labels).map(|_| random.random_range(2..8)).collect();
    Network::new(inputs, output, extents)
}

/// A closed square lattice.
fn lattice(side: usize, extent: usize) -> Network {
    let mut inputs = vec![Vec::new(); side * side];
    let mut extents = Vec::new();
    for site in 0..side * side {
        let right = (site % side + 1 < side).then_some(site + 1);
        let below = (site / side + 1 < side).then_some(site + side);
        for other in right.into_iter().chain(below) {
            inputs[site].push(extents.len());
            inputs[other].push(extents.len());
            extents.push(extent);
        }
    }
    Network::new(inputs, Vec::new(), extents)
}

fn auto(network: &Network) -> Path {
    find_path(network, &Order::Auto, Objective::default(), None).unwrap()
}

/// The bytes of f64 intermediates that are alive at once, at most.
fn live_bytes(network: &Network, path: &Path, slicing: &Slicing) -> usize {
    let extents = slicing.narrow(&network.extents);
    let labels = path.labels(network);
    let intermediates = network.inputs.len()..labels.len() - 1;
    let bytes = |tensor: usize| match intermediates.contains(&tensor) {
        true => (labels[tensor].iter()).fold(8_u128, |n, &l| n * extents[l] as u128),
        false => 0,
    };
    let (mut live, mut peak) = (0, 0);
    for (&[a, b], result) in path.pairs.iter().zip(network.inputs.len()..) {
        live += bytes(result);
        peak = peak.max(live);
        live -= bytes(a) + bytes(b);
    }
    peak.try_into().unwrap_or(usize::MAX)
}

fn fit(network: &Network, path: &Path, limit: usize) -> Fit {
    let peak = |slicing: &Slicing| Ok(live_bytes(network, path, slicing));
    slice(network, path, Objective::default(), limit, peak).unwrap()
}

fn sliced_cost(network: &Network, path: &Path, limit: usize) -> f64 {
    let Fit::Within(slicing) = fit(network, path, limit) else {
        panic!("{limit} bytes are enough");
    };
    assert!(live_bytes(network, path, &slicing) <= limit);
    let lengths = slicing.narrow(&network.extents);
    let pieces = (network.extents.iter().zip(lengths)).map(|(e, l)| e.div_ceil(l));
    let tree = Tree::new(network, path, Costs::new(network, Objective::default()));
    Cutter::new(network, &tree).cost(&pieces.collect::<Vec<_>>())
}

#[test]
fn a_changed_tree_costs_what_its_path_does() {
    let mut random = Random::seed_from_u64(1);
    for objective in OBJECTIVES.repeat(15) {
        let network = random_network(&mut random, 20);
        let costs = Costs::new(&network, objective);
        let mut tree = Tree::new(&network, &Path::in_turn(20), costs.clone());
        let check = |tree: &Tree| {
            let fresh = Tree::new(&network, &tree.path(), costs.clone());
            assert!((tree.cost() - fresh.cost()).abs() < 1e-9);
            tree.cost()
        };
        let mut annealer = Annealer::new(&tree, None);
        (0..20).for_each(|_| annealer.sweep(&mut tree, 0.1, &mut random));
        let scrambled = check(&tree);
        assert!(tree.improve(6, || true));
        assert!(check(&tree) < scrambled);
    }
}

#[test]
fn a_batch_label_is_cut_into_the_longest_ranges_that_fit() {
    // ab,cbe,ae->ac, whose intermediate has 2000 elements for each value of `a`.
    let inputs = vec![vec![0, 1], vec![2, 1, 3], vec![0, 3]];
    let network = Network::new(inputs, vec![0, 2], vec![100_000, 100, 20, 100]);
    let path = auto(&network);
    let Fit::Within(slicing) = fit(&network, &path, 80 << 20) else {
        panic!("80 MiB are enough");
    };
    let (label, length) = (0, 5000);
    assert_eq!(slicing.cuts, [Cut { label, length }]);
    assert_eq!(slicing.count(&network.extents), 20);
    let ample = fit(&network, &path, 1_600_000_000);
    assert_eq!(ample, Fit::Within(Slicing::default()));
}

#[test]
fn every_limit_from_the_least_upwards_is_kept() {
    let mut random = Random::seed_from_u64(2);
    let networks = (3..14).map(|operands| random_network(&mut random, operands));
    for network in networks.chain([lattice(7, 4)]) {
        let path = auto(&network);
        let Fit::Impossible { least } = fit(&network, &path, 0) else {
            panic!("intermediates take memory");
        };
        assert_eq!(fit(&network, &path, least - 1), Fit::Impossible { least });
        for limit in [least, least + 1, 3 * least, 100 * least] {
            sliced_cost(&network, &path, limit);
        }
    }
}

#[test]
fn slicing_costs_little_more_than_the_best_of_all_slicings() {
    let mut random = Random::seed_from_u64(3);
    let mut excesses = Vec::new();
    for _ in 0..20 {
        let mut network = random_network(&mut random, 7);
        network.extents.fill(2);
        let path = auto(&network);
        let limit = (live_bytes(&network, &path, &Slicing::default()) / 4).max(32);
        let tree = Tree::new(&network, &path, Costs::new(&network, Objective::default()));
        let cutter = Cutter::new(&network, &tree);
        let labels = 0..network.extents.len();
        let costs = (0..1_usize << labels.len()).filter_map(|set| {
            let pieces: Vec<usize> = labels.clone().map(|label| 1 + (set >> label & 1)).collect();
            let cuts = cuts::cut_labels(&pieces).map(|label| Cut { label, length: 1 });
            let cuts = cuts.collect();
            let slicing = Slicing { cuts };
            (live_bytes(&network, &path, &slicing) <= limit).then(|| cutter.cost(&pieces))
        });
        let least = costs.fold(f64::INFINITY, f64::min);
        excesses.push(sliced_cost(&network, &path, limit) - least);
    }
    let mean = excesses.iter().sum::<f64>() / excesses.len() as f64;
    assert!(mean.exp2() < 1.05, "{excesses:.2?}");
}

#[test]
fn a_search_that_knows_the_limit_slices_more_cheaply() {
    let network = lattice(7, 8);
    let (order, room) = (Order::search(0, Budget::Iterations(150_000)), 1 << 14);
    let [blind, aware] = [None, Some(room as f64)].map(|known| {
        let path = find_path(&network, &order, Objective::default(), known).unwrap();
        sliced_cost(&network, &path, 8 * room)
    });
    assert!(aware < blind - 1.0, "2^{aware} against 2^{blind}");
}

#[test]
fn an_error_from_the_memory_planner_is_passed_on() {
    let network = lattice(3, 4);
    let refuse = |_: &Slicing| bail!(Shape: "refused");
    let error = slice(&network, &auto(&network), Objective::Flops, 0, refuse).unwrap_err();
    assert_eq!(error.to_string(), "refused");
}
