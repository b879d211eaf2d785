//! The public networks, against the figures in their `index.tsv`.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use tensor_ops::{Budget, Order, TensorNetwork};

use crate::{ordered, search};

/// Each network with the numbers in its row.
fn networks() -> Vec<(String, TensorNetwork, HashMap<String, f64>)> {
    let folder = tensor_ops_tests::data::require("networks");
    let index = fs::read_to_string(folder.join("index.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = index
        .lines()
        .map(|line| line.split('\t').collect())
        .collect();
    assert!(rows.len() > 1);
    let networks = rows[1..].iter().map(|row| {
        let text = fs::read_to_string(folder.join(format!("{}.json", row[0]))).unwrap();
        let cells = rows[0].iter().zip(row);
        let figures = cells.filter_map(|(&key, cell)| Some((key.to_owned(), cell.parse().ok()?)));
        (
            row[0].to_owned(),
            TensorNetwork::from_json(&text).unwrap(),
            figures.collect(),
        )
    });
    networks.collect()
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_paths_cost_what_their_sources_say() {
    for (name, network, figures) in networks() {
        if let Some(flops) = figures.get("pub_log10_flops") {
            let info = network.find_path().unwrap();
            assert!((info.log10_flops() - flops).abs() < 1e-4, "{name}");
            assert!(
                (info.log2_size() - figures["pub_log2_size"]).abs() < 1e-4,
                "{name}"
            );
        }
    }
}

/// Asserts that `order` costs at most `factor` times the least of the figures named `peers`.
fn compare(order: &Order, factor: f64, peers: &[&str]) {
    let mut misses = Vec::new();
    for (name, network, figures) in networks() {
        let known = peers
            .iter()
            .filter_map(|peer| figures.get(&format!("{peer}_log10_flops")));
        let best = known.copied().fold(f64::INFINITY, f64::min);
        let ratio = 10_f64.powf(ordered(&network, order.clone()).log10_flops() - best);
        if ratio > factor {
            misses.push((name, ratio));
        }
    }
    assert_eq!(misses, []);
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn on_public_data_a_brief_search_matches_the_greedy_order_of_opt_einsum() {
    compare(&search(0, 100_000), 1.001, &["greedy"]);
}

#[test]
#[ignore = "takes 70 s, and needs --release, idle cores and the data in TENSOR_OPS_DATA"]
fn ten_seconds_of_search_come_within_a_tenth_of_the_best_known() {
    let budget = Budget::Time(Duration::from_secs(10));
    compare(&Order::search(0, budget), 1.1, &["greedy", "ctg", "pub"]);
}
