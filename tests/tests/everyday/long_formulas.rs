//! Formulas that no single kernel holds.

use std::time::Instant;

use tensor_ops::{Device, Expr, Result, Tensor, f16, norm};

use crate::{counting, tensor};

crate::on_every_device!(
    a_formula_takes_hundreds_of_scalars,
    a_formula_takes_hundreds_of_tensors,
    splitting_rounds_nothing,
    heavy_a_loop_of_sums_is_linear_and_needs_no_deep_stack,
);

fn a_formula_takes_hundreds_of_scalars(device: &Device) -> Result<()> {
    let points = [0.5, -0.99, 1.0];
    let (x, coefficients) = (tensor(device, &[3], &points), (0..300).map(f64::from));
    let horner = coefficients.clone().fold(x.expr(), |sum, c| sum * &x + c);
    let right = points.map(|x| coefficients.clone().fold(x, |sum, c| sum * x + c));
    assert_eq!(horner.eval()?.to_vec()?, right);
    assert_eq!(horner.max(..)?.item()?, right[2]);

    // Every part reads the old values of the tensor that the last one writes.
    let mut y = tensor(device, &[3], &points);
    y.update(|y| coefficients.fold(y.clone(), |sum, c| sum * y.clone() + c))?;
    assert_eq!(y.to_vec()?, right);
    Ok(())
}

fn a_formula_takes_hundreds_of_tensors(device: &Device) -> Result<()> {
    // Rows, columns and matrices take turns, so the parts differ in shape.
    let shapes = [&[3][..], &[2, 1], &[2, 3]];
    let terms = (0..300).map(|k| Tensor::full(device, shapes[k / 100], k as f64));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let mut level: Vec<_> = terms.iter().map(Tensor::expr).collect();
    let chain = level
        .iter()
        .cloned()
        .reduce(|sum, term| sum + term)
        .unwrap();
    while level.len() > 1 {
        let pairs = level
            .chunks(2)
            .map(|pair| pair.iter().cloned().reduce(|x, y| x + y));
        level = pairs.flatten().collect();
    }
    for sum in [chain, level.remove(0)] {
        assert_eq!(sum.eval()?.to_vec()?, [44_850.0; 6]);
        assert_eq!(sum.mean(0)?.to_vec()?, [44_850.0; 3]);
        assert_eq!(norm(sum - 44_849.0)?.item()?, 6.0_f64.sqrt());
    }
    Ok(())
}

/// An f16 cannot hold the odd numbers on the way.
fn splitting_rounds_nothing(device: &Device) -> Result<()> {
    let x = tensor(device, &[1], &[f16::from_f32(4096.0)]);
    let sum = (0..200).fold(x.expr(), |sum, _| sum + 1.0);
    assert_eq!(sum.eval()?.item()?.to_f32(), 4296.0);
    Ok(())
}

fn heavy_a_loop_of_sums_is_linear_and_needs_no_deep_stack(device: &Device) -> Result<()> {
    let x = counting(device, &[3]);
    let seconds = |terms: usize| -> Result<f64> {
        // A new stream has an empty cache, so each call plans.
        let (start, mut out) = (Instant::now(), Tensor::zeros(&device.new_stream()?, [3])?);
        let (mut left, mut right): (Expr<f64>, Expr<f64>) = (x.expr(), x.expr());
        for _ in 1..terms {
            (left, right) = (left + &x, &x + right);
        }
        out.assign(right.clone())?;
        assert_eq!(out.to_vec()?, [0.0, terms as f64, 2.0 * terms as f64]);
        assert!(format!("{right:?}").len() > terms);
        drop((left, right));
        Ok(start.elapsed().as_secs_f64())
    };
    seconds(1000)?;
    // Quadratic work would take 100 times as long. Other tests may slow one try down.
    for _ in 0..3 {
        if seconds(100_000)? < 30.0 * seconds(10_000)? {
            return Ok(());
        }
    }
    panic!("ten times the terms took over 30 times as long");
}
