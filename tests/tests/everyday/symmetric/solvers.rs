//! Symmetric tensors as the vectors of solvers.

use tensor_ops::symmetric::SymmetricTensor;
use tensor_ops::{
    Complex64, Device, EigenMethod, Eigensolver, Einsum, Exponential, Lanczos, Method, Operator,
    Outcome, Result, Solver, Tensor, einsum,
};

use super::{assert_same, leg};
use crate::assert_refused;

crate::on_every_device!(solvers_keep_to_the_sector_of_their_vector);

fn solvers_keep_to_the_sector_of_their_vector(device: &Device) -> Result<()> {
    let own = leg(&[(0, 3), (1, 40), (2, 2)]);
    // Its eigenvalues are 1 + charge + index / 10, on vectors that a unitary turns.
    let values = Tensor::from_slice(
        device,
        [45],
        &Vec::from_iter((0..3).flat_map(|charge| {
            (0..own.sectors()[charge].1).map(move |at| 1.0 + charge as f64 + at as f64 / 10.0)
        })),
    )?;
    let random = |charge, seed| {
        SymmetricTensor::<Complex64>::random_normal(device, [own.clone(), own.dual()], charge, seed)
    };
    let turn = tensor_ops::symmetric::qr(&random(0, 1)?, [0])?.q;
    let a = einsum("ik,jk->ij", [turn.scale_leg(1, &values)?, turn.conj()?])?;
    let product = Einsum::new("ij,jk->ik")?;
    let limited = product.clone().memory_limit(1 << 20);
    for (einsum, charge, lowest) in [(&product, 0, 1.0), (&product, 1, 2.0), (&limited, 2, 3.0)] {
        let pair =
            Lanczos::new(Operator::symmetric(einsum, 1, [&a])).lowest(&random(charge, 2)?)?;
        assert!(
            pair.outcome == Outcome::Converged && (pair.value - lowest).abs() < 1e-10,
            "{pair:?}"
        );
        assert_eq!(pair.vector.charge(), charge.into());
    }
    let (start, operator) = (random(1, 2)?, || Operator::symmetric(&product, 1, [&a]));
    for method in [EigenMethod::Lanczos, EigenMethod::Lobpcg] {
        let pairs = Eigensolver::new(operator())
            .method(method)
            .lowest(4, &start)?;
        assert!(
            pairs
                .values
                .iter()
                .zip([2.0, 2.0, 2.0, 2.1])
                .all(|(found, exact)| (found - exact).abs() < 1e-10),
            "{pairs:?}"
        );
        let later = Exponential::new(operator())
            .apply(1.0, &pairs.vectors[0])?
            .x;
        assert!((later.norm()?.item()? - 2_f64.exp()).abs() < 1e-8);
    }
    for method in [Method::Cg, Method::BiCgStab, Method::Gmres, Method::Minres] {
        let mut solver = Solver::new(method, Operator::symmetric(&product, 1, [&a])).rtol(1e-14);
        // The last two have as many elements as each other, in other blocks.
        for b in [random(0, 3)?, random(1, 4)?, random(-1, 5)?] {
            let x = solver.solve(&b)?.x;
            assert_same(product.run([&a, &x])?.values(), b.values(), method);
            assert!(solver.solve_from(&b, &x)?.iterations < 10);
        }
        assert_refused(solver.solve(&values.cast().eval()?), "the vector is dense");
        assert_refused(
            solver.solve_from(&random(1, 1)?, &random(-1, 1)?),
            "total charges 1 and -1",
        );
    }
    let (raising, start) = (random(1, 6)?, random(0, 7)?);
    assert_refused(
        Lanczos::new(Operator::symmetric(&product, 1, [&raising])).lowest(&start),
        "the vector and its image",
    );
    assert_refused(
        Lanczos::new(&a.to_dense()?).lowest(&start),
        "the vector is symmetric",
    );
    Ok(())
}
