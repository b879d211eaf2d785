//! Integers and `bool`, and einsums of mixed types. The expected values are NumPy's.

use tensor_ops::{Complex64, Device, Einsum, Result, SparseMatrix, Tensor, bf16, einsum, norm};

use crate::{assert_refused, distance, tensor};

crate::on_every_device!(
    arithmetic_wraps_and_rounds_down,
    comparisons_casts_and_reductions,
    floating_work_is_refused,
    einsums_of_mixed_types,
);

fn arithmetic_wraps_and_rounds_down(device: &Device) -> Result<()> {
    let (a, b) = (
        tensor(device, &[5], &[7, -7, 7, i32::MIN, 5]),
        tensor(device, &[5], &[2, 2, -2, -1, 0]),
    );
    assert_eq!((&a / &b).eval()?.to_vec()?, [3, -4, -4, i32::MIN, 0]);
    assert_eq!((&a % &b).eval()?.to_vec()?, [1, 1, -1, 0, 0]);
    assert_eq!(
        ((&a - 1) >> 1).eval()?.to_vec()?,
        [3, -4, 3, i32::MAX >> 1, 2]
    );
    assert_eq!((&a << &b).eval()?.to_vec()?, [28, -28, 0, 0, 5]);
    assert_eq!((!&a & 6 | 1).eval()?.to_vec()?, [1, 7, 1, 7, 3]);
    let bytes = tensor(device, &[3], &[200_u8, 3, 255]);
    assert_eq!(((&bytes + 100) / 2).eval()?.to_vec()?, [22, 51, 49]);
    assert_eq!(bytes.sum(..)?.item()?, 202);
    let large = tensor(device, &[2], &[i64::MAX, (1 << 53) + 1]);
    assert_eq!(
        (&large + 2).eval()?.to_vec()?,
        [i64::MIN + 1, (1 << 53) + 3]
    );
    assert_eq!(
        large.to_string(),
        "[9223372036854775807,    9007199254740993]"
    );
    assert_eq!(
        einsum(
            "i,j->j",
            (&large.slice(0, 1.., 1)?, tensor(device, &[2], &[1_i64, -3]))
        )?
        .to_vec()?,
        [(1 << 53) + 1, -3 * ((1 << 53) + 1)]
    );
    let square = Tensor::<i32>::arange(device, 0.0, 4.0, 1.0)?.reshape([2, 2])?;
    assert_eq!(square.matmul(&square)?.to_vec()?, [2, 3, 6, 11]);
    Ok(())
}

fn comparisons_casts_and_reductions(device: &Device) -> Result<()> {
    let x = tensor(device, &[2, 3], &[-1.5, 0.0, 2.7, f64::NAN, 1e30, 300.0]);
    assert_eq!(
        x.cast::<i32>().eval()?.to_vec()?,
        [-1, 0, 2, 0, i32::MAX, 300]
    );
    assert_eq!(x.cast::<u8>().eval()?.to_vec()?, [0, 0, 2, 0, 255, 255]);
    let mask = (x.greater(0.0) & !x.greater_equal(1e3)).eval()?;
    assert_eq!(mask.to_vec()?, [false, false, true, false, false, true]);
    assert_eq!(
        (mask.any(0)?.to_vec()?, x.all(1)?.to_vec()?),
        (vec![false, false, true], vec![false, true])
    );
    assert_eq!(
        x.where_(&mask, -1.0).eval()?.to_vec()?,
        [-1.0, -1.0, 2.7, -1.0, -1.0, 300.0]
    );
    let complex = x.cast::<tensor_ops::Complex64>().eval()?;
    assert_eq!(complex.all(1)?.to_vec()?, [false, true]);
    let none = x.slice(1, ..0, 1)?;
    assert_eq!(
        (none.any(..)?.item()?, none.all(..)?.item()?),
        (false, true)
    );
    // Past one block, and past what an f64 holds.
    let many = (Tensor::<i64>::arange(device, 0.0, 1e6, 1.0)? + (1 << 40)).eval()?;
    assert_eq!(
        many.sum(..)?.item()?,
        499_999_500_000 + 1_000_000 * (1 << 40)
    );
    assert_eq!(
        ((-&many).max(..)?.item()?, many.min(..)?.item()?),
        (-(1 << 40), 1 << 40)
    );
    assert_eq!((&many % 3).equal(0).cast::<i32>().sum(..)?.item()?, 333_333);
    assert_eq!(
        tensor(device, &[], &[(1_i64 << 53) + 1])
            .broadcast([3])?
            .sum(..)?
            .item()?,
        3 * ((1 << 53) + 1)
    );
    Ok(())
}

fn floating_work_is_refused(device: &Device) -> Result<()> {
    let a = tensor(device, &[1, 1], &[4_i32]);
    for outcome in [
        a.sqrt().eval(),
        a.mean(..),
        norm(&a),
        a.softmax(0),
        a.var(.., 0.0),
        Tensor::random_normal(device, [1], 0),
    ] {
        assert_refused(outcome, "needs a floating-point type, not i32");
    }
    assert_refused(
        SparseMatrix::from_dense(&a),
        "a sparse matrix needs a floating-point type",
    );
    assert_refused((&a * 0.5).eval(), "0.5 is not exactly a number of type i32");
    assert_refused((a.cast::<f32>() & 1.0).eval(), "needs an integer type");
    assert_refused(Tensor::<u8>::arange(device, 0.0, 300.0, 1.0), "reaches 299");
    Ok(())
}

fn einsums_of_mixed_types(device: &Device) -> Result<()> {
    let (z, x) = (
        Tensor::<Complex64>::random_normal(device, [2, 40, 30], 1)?,
        Tensor::<f64>::random_normal(device, [30, 20], 2)?,
    );
    let (product, wide) = (
        Einsum::new("...ij,jk->...ki")?,
        x.cast::<Complex64>().eval()?,
    );
    for view in [z.view(), z.conj(), z.reverse(1)?.slice(1, 1.., 2)?] {
        assert!(
            distance(
                product.run_mixed([&view], [&x])?,
                product.run((&view, &wide))?
            )? < 1e-13
        );
    }
    let three = Einsum::new("aij,bij,jk->abk")?;
    assert!(
        distance(
            three.run_mixed([&z, &z], [&x])?,
            three.run([&z, &z, &wide])?
        )? < 1e-11
    );
    let ones = Tensor::full(device, [64, 257], bf16::from_f32(1.0 + 1.0 / 128.0))?;
    let sums = Einsum::new("ik,jk->ij")?.run_widened([&ones, &ones])?;
    assert!(
        sums.to_vec()?
            .iter()
            .all(|&sum| sum == 257.0 * (129.0 * 129.0) / 16384.0)
    );
    Ok(())
}
