//! What gradients do at their edges. The crate's own tests check each rule against finite differences.

use tensor_ops::graph::{Adam, Bindings, Graph, Lazy, Optimizer, Parameters, Sgd, Value};
use tensor_ops::{Complex64, Device, Element, Result, Tensor};

use crate::{assert_near, assert_refused, tensor};

crate::on_every_device!(conventions, optimizers_take_their_steps);

fn slope<T: Element>(
    at: &Tensor<T>,
    function: impl FnOnce(&mut Graph, Value<T>) -> Result<Lazy<f64>>,
) -> Result<Tensor<T>> {
    let mut graph = Graph::new();
    let x = graph.input("x", at.shape())?;
    let scalar = function(&mut graph, x)?;
    let slope = graph.gradient(scalar, [x])?[0];
    let (slope, mut found) = (
        graph.output("slope", slope)?,
        Tensor::zeros(at.device(), at.shape())?,
    );
    graph
        .plan(at.device())?
        .run(Bindings::new().input(x, at).output(slope, &mut found))?;
    Ok(found)
}

fn conventions(device: &Device) -> Result<()> {
    let x = tensor(device, &[3], &[0.0, 4.0, 4.0]);
    assert_near(
        slope(&x, |_, x| Ok((x * x.stop_gradient()).sum(..))),
        &[0.0, 4.0, 4.0],
    );
    assert_near(slope(&x, |_, x| Ok(x.max(..))), &[0.0, 0.5, 0.5]);
    assert_near(
        slope(&x, |_, x| Ok(x.cumprod(0).sum(..) + x.product(..))),
        &[37.0, 0.0, 0.0],
    );
    assert_near(
        slope(&x, |_, x| Ok(x.sqrt().where_(x.greater(0.0), 0.0).sum(..))),
        &[0.0, 0.25, 0.25],
    );
    assert_near(slope(&x, |_, x| Ok(x.argmax(0).cast())), &[0.0; 3]);
    let z = tensor(device, &[], &[Complex64::new(3.0, 4.0)]);
    assert!((slope(&z, |_, z| Ok(z.abs()))?.item()? - Complex64::new(0.6, 0.8)).norm() < 1e-15);
    let half = tensor(device, &[2], &[1.0, 2.0].map(tensor_ops::bf16::from_f32));
    assert_near(
        slope(&half, |_, x| Ok((x * x).mean(..).cast()))?
            .cast()
            .eval(),
        &[1.0, 2.0],
    );
    Ok(())
}

/// The figures follow from two steps of the documented rules.
fn optimizers_take_their_steps(device: &Device) -> Result<()> {
    let sgd = Sgd::new(0.1).momentum(0.5).weight_decay(1.0);
    let adamw = Adam::adamw().learning_rate(0.1).epsilon(0.0);
    for (optimizer, expected) in [(Optimizer::from(sgd), 0.28), (adamw.into(), 0.798_101)] {
        let (mut graph, mut parameters) = (Graph::new(), Parameters::new());
        let x = parameters.add(&mut graph, tensor(device, &[], &[1.0]))?;
        parameters.minimize(&mut graph, x * 2.0, optimizer)?;
        let mut plan = graph.plan(device)?;
        (0..2).try_for_each(|_| plan.run(parameters.bind()))?;
        assert_near(parameters.get(x)?.expr().eval(), &[expected]);
    }
    Ok(())
}

#[test]
fn what_has_no_gradient_is_named() -> Result<()> {
    let mut graph = Graph::new();
    let (x, y) = (
        graph.variable::<f64>("x", [2])?,
        graph.variable::<f64>("y", [2])?,
    );
    assert_refused(graph.gradient(x, [x]), "one real floating-point number");
    let early = graph.eval((x * y).sum(..))?;
    graph.axpy(y, x, x)?;
    assert_refused(graph.gradient(early, [x]), "operation 2 (axpy)");
    assert_refused(graph.gradient(y.sum(..), [x]), "(axpy): it writes in place");
    Ok(())
}

#[test]
fn a_long_chain_is_added_and_dropped_without_recursion() -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input::<f32>("x", [])?;
    let chain = (0..20_000).fold(Lazy::from(x), |chain, _| chain.sin());
    graph.eval(&chain)?;
    graph.eval(chain)?;
    assert_eq!(graph.operations().len(), 20_000);
    Ok(())
}

#[cfg(feature = "optional")]
mod decompositions {
    use tensor_ops::linalg::Truncation;

    use super::*;

    crate::on_every_device!(degenerate_values_stay_finite);

    fn degenerate_values_stay_finite(device: &Device) -> Result<()> {
        for a in [
            Tensor::identity(device, 3)?,
            Tensor::zeros(device, [3, 3])?,
            Tensor::full(device, [3, 3], 1e-100)?,
        ] {
            let found = slope::<f64>(&a, |graph, a| {
                let (qr, eigh) = (graph.qr(a, [0])?, graph.eigh(a, [0])?);
                let svd = graph.svd(a, [0], Truncation::NONE.max_rank(2))?;
                Ok((qr.q * qr.r
                    + eigh.vectors.pow(2.0) * eigh.values
                    + (svd.u * svd.s).matmul(svd.vh))
                .sum(..))
            })?;
            assert!(found.to_vec()?.iter().all(|x| x.is_finite()), "{found}");
        }
        // The unitary factor of the identity turns with the skew part of a change.
        let turn = slope::<f64>(&Tensor::identity(device, 2)?, |graph, a| {
            Ok(graph.polar(a, [0])?.0.select(0, 0).select(0, 1))
        });
        assert_near(turn, &[0.0, 0.5, -0.5, 0.0]);
        assert_refused(
            slope::<f64>(&Tensor::identity(device, 2)?, |graph, a| {
                Ok(graph.lu(a, [0])?.1.sum(..))
            }),
            "lu): it has no rule",
        );
        Ok(())
    }
}
