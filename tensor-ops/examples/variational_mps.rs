//! Finds the ground state of a Heisenberg chain of ten sites by descent along the gradient of its energy.
//!
//! Each site's tensor is the Q of a free matrix, and a matrix of norm 1 joins the two halves. So the state has
//! norm 1 whatever the parameters are.
//!
//! `cargo run --release --example variational_mps [DEVICE]`

use tensor_ops::graph::{Graph, Lazy, Parameters, Sgd};
use tensor_ops::{Device, Einsum, Result, Tensor};

const SITES: usize = 10;
const EXACT: f64 = -4.258_035_207_283;

/// Checks that the energy is within 10⁻⁶ of the exact one.
pub(crate) fn run(device: &Device) -> Result<()> {
    // `S·S` on two spins is half their exchange, less a quarter.
    let bond = Tensor::from_fn(device, [2; 4], |s| {
        f64::from(s[0] == s[3] && s[1] == s[2]) / 2.0
            - f64::from(s[0] == s[2] && s[1] == s[3]) / 4.0
    })?;
    let (mut graph, mut parameters) = (Graph::new(), Parameters::new());
    let coupling = graph.input("coupling", [2; 4])?;
    let (carry, pair) = (
        Einsum::new("ab,asc,bsd->cd")?,
        Einsum::new("stuv,asb,btc,aud,dve->ce")?,
    );
    // The energy within half the chain, as an operator on its states, and its innermost site.
    let mut half = || -> Result<_> {
        let mut sites = Vec::new();
        for width in (0..SITES / 2).map(|site| 1 << site) {
            let start = Tensor::identity(device, 2 * width)?.reshape([width, 2, 2 * width])?;
            let free = parameters.add(&mut graph, start)?;
            sites.push(graph.qr(free, [0, 1])?.q);
        }
        let mut energy = Lazy::from(graph.full([2, 2], 0.0)?);
        for two in sites.windows(2) {
            energy = energy.einsum(&carry, [two[1]; 2])
                + coupling.einsum(&pair, [two[0], two[1], two[0], two[1]]);
        }
        Ok((energy, Lazy::from(sites[SITES / 2 - 1])))
    };
    let ((left, a), (right, b), width) = (half()?, half()?, 1 << (SITES / 2));
    let start = Tensor::<f64>::random_normal(device, [width; 2], 1)? / width as f64;
    let free = parameters.add(&mut graph, start.eval()?)?;
    let centre = free / free.norm();

    let state = centre.einsum(&Einsum::new("ij,asi,btj->astb")?, [a, b]);
    let across = coupling.einsum(&Einsum::new("stuv,astb,auvb->")?, [&state; 2]);
    let within = ((left.matmul(&centre) + centre.matmul(right)) * &centre).sum(..);
    let energy = parameters.minimize(&mut graph, within + across, Sgd::new(0.03).momentum(0.8))?;
    // Each step lengthens it, which would slow the later ones.
    graph.assign(free, free / free.norm())?;
    let (energy, mut found) = (graph.output("energy", energy)?, Tensor::zeros(device, [])?);

    let mut plan = graph.plan(device)?;
    for _ in 0..150 {
        plan.run(
            parameters
                .bind()
                .input(coupling, &bond)
                .output(energy, &mut found),
        )?;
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
