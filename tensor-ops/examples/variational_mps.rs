//! Finds the ground state of a Heisenberg chain of ten sites by descent along the gradient of its energy.
//!
//! Each site's tensor is the Q of a free matrix, so the state has norm 1 whatever the parameters are.
//!
//! `cargo run --release --example variational_mps [DEVICE]`

use tensor_ops::graph::{Adam, Graph, Lazy, Parameters};
use tensor_ops::{Device, Einsum, Result, Tensor};

const SITES: usize = 10;
const STEPS: usize = 1500;
const EXACT: f64 = -4.258_035_207_283;

/// Checks that the energy is within 10⁻⁶ of the exact one.
pub(crate) fn run(device: &Device) -> Result<()> {
    // `S·S` on two spins is half their exchange, less a quarter.
    let bond = Tensor::from_fn(device, [2; 4], |s| {
        f64::from(s[0] == s[3] && s[1] == s[2]) / 2.0
            - f64::from(s[0] == s[2] && s[1] == s[3]) / 4.0
    })?;
    let (mut graph, mut parameters) = (Graph::new(), Parameters::new());
    let (coupling, rate) = (graph.input("coupling", [2; 4])?, graph.input("rate", [])?);
    let width = |cut: usize| 1 << cut.min(SITES - cut);
    let mut sites = Vec::new();
    for site in 0..SITES {
        let start = Tensor::random_normal(device, [width(site), 2, width(site + 1)], site as u64)?;
        let free = parameters.add(&mut graph, (start / (width(site) as f64).sqrt()).eval()?)?;
        sites.push(graph.qr(free, [0, 1])?.q);
    }

    // The energy of the bonds so far, as an operator on the states of the sites so far.
    let (carry, pair) = (
        Einsum::new("ab,asc,bsd->cd")?,
        Einsum::new("stuv,asb,btc,aud,dve->ce")?,
    );
    let mut energy = Lazy::from(graph.full([2, 2], 0.0)?);
    for two in sites.windows(2) {
        energy = energy.einsum(&carry, [two[1]; 2])
            + coupling.einsum(&pair, [two[0], two[1], two[0], two[1]]);
    }
    let energy = parameters.minimize(
        &mut graph,
        energy,
        Adam::default()
            .learning_rate(0.05)
            .betas([0.9, 0.99])
            .schedule(rate),
    )?;
    let (energy, mut found) = (
        graph.output("energy", energy)?,
        Tensor::zeros(device, [1, 1])?,
    );

    let (mut plan, mut factor) = (graph.plan(device)?, Tensor::zeros(device, [])?);
    for step in 0..STEPS {
        factor.assign((1.0 - step as f64 / STEPS as f64).powi(2))?;
        let given = parameters
            .bind()
            .input(coupling, &bond)
            .input(rate, &factor);
        plan.run(given.output(energy, &mut found))?;
    }
    let found = found.item()?;
    println!(
        "the energy is {found:.9}, which is {:.1e} above the exact one",
        found - EXACT
    );
    assert!((found - EXACT).abs() < 1e-6);
    Ok(())
}

fn main() -> Result<()> {
    run(&std::env::args()
        .nth(1)
        .as_deref()
        .unwrap_or("auto")
        .parse()?)
}
