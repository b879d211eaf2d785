//! Work along an axis. The known answers are NumPy's and SciPy's.

use tensor_ops::{Complex64, Device, Element, Result, Tensor, bf16, norm};

use crate::{assert_near, assert_refused, tensor};

crate::on_every_device!(known_answers, special_values, lines_of_every_length);

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn known_answers(device: &Device) -> Result<()> {
    let x = tensor(device, &[2, 3], &[1., 3., 3., 2., -1., 0.5]);
    assert_eq!(
        (x.argmax(1)?.to_vec()?, x.argmin(0)?.to_vec()?),
        (vec![1, 0], vec![0, 1, 1])
    );
    assert_eq!(x.argsort(1, true)?.to_vec()?, [1, 2, 0, 0, 2, 1]);
    let (values, places) = x.top_k(1, 0)?;
    assert_eq!(
        (values.to_vec()?, places.to_vec()?),
        (vec![2., 3., 3.], vec![1, 0, 0])
    );
    assert_near(x.cumsum(0), &[1., 3., 3., 3., 2., 3.5]);
    assert_near(x.cumprod(1), &[1., 3., 9., 2., -2., -1.]);
    assert_near(x.var(1, 1.0), &[4. / 3., 2.25]);
    assert_near(x.var(0, 2.0), &[NAN; 3]);
    assert_near(x.clamp(0.0, 2.0).eval(), &[1., 2., 2., 2., 0., 0.5]);
    assert_near(x.logsumexp(1), &[3.7586236756795e+00, 2.2413112966572e+00]);
    assert_near(
        x.softmax(0),
        &[
            2.6894142137000e-01,
            9.8201379003791e-01,
            9.2414181997876e-01,
            7.3105857863000e-01,
            1.7986209962092e-02,
            7.5858180021244e-02,
        ],
    );
    assert_near(
        x.layer_norm(1, 1e-5),
        &[
            -1.4142056074889e+00,
            7.0710280374446e-01,
            7.0710280374446e-01,
            1.2247407889291e+00,
            -1.2247407889291e+00,
            0.0000000000000e+00,
        ],
    );
    assert_near(
        x.cross_entropy(tensor(device, &[2], &[0, 2])),
        &[2.2499674861683e+00],
    );
    assert_near(
        x.select(0, 1)?.erf().eval(),
        &[
            9.9532226501895e-01,
            -8.4270079294971e-01,
            5.2049987781305e-01,
        ],
    );
    assert_near(
        x.select(0, 1)?.gelu().eval(),
        &[
            1.9544997361036e+00,
            -1.5865525393146e-01,
            3.4573123063701e-01,
        ],
    );
    assert_near(
        (x.select(0, 1)? * 1e-9).expm1().eval(),
        &[
            2.0000000020000e-09,
            -9.9999999950000e-10,
            5.0000000012500e-10,
        ],
    );
    assert_near(
        (x.select(0, 1)? * 0.9).log1p().eval(),
        &[
            1.0296194171812e+00,
            -std::f64::consts::LN_10,
            3.7156355643248e-01,
        ],
    );
    let z = tensor(
        device,
        &[2],
        &[Complex64::new(1.0, 1.0), Complex64::new(-1.0, 3.0)],
    );
    assert_eq!(z.cumprod(0)?.to_vec()?[1], Complex64::new(-4.0, 2.0));
    assert_near(z.var(.., 0.0), &[2.0]);
    assert_refused(z.sort(0, false), "complex");
    assert_refused(x.slice(1, ..0, 1)?.argmax(1), "no elements");
    assert_near(x.slice(1, ..0, 1)?.logsumexp(1), &[-INFINITY; 2]);
    Ok(())
}

fn special_values(device: &Device) -> Result<()> {
    let x = tensor(device, &[5], &[NAN, INFINITY, 0., -INFINITY, -0.]);
    assert_eq!(x.argsort(0, false)?.to_vec()?, [3, 2, 4, 1, 0]);
    assert_eq!(
        (x.reverse(0)?.argmax(0)?.item()?, x.argmin(0)?.item()?),
        (4, 0)
    );
    // One block takes the first length, and several passes the second.
    for len in [2, 200_000] {
        let rows = tensor(
            device,
            &[4, 2],
            &[1e4, 1e4, -INFINITY, 0., -INFINITY, -INFINITY, INFINITY, 0.],
        );
        let rows = rows.pad([[0, 0], [0, len - 2]], -INFINITY)?;
        assert_near(
            rows.logsumexp(1),
            &[1e4 + 2_f64.ln(), 0., -INFINITY, INFINITY],
        );
        assert_near(
            rows.softmax(1)?.slice(1, ..2, 1)?.to_tensor(),
            &[0.5, 0.5, 0., 1., NAN, NAN, NAN, NAN],
        );
    }
    for scale in [1e-300, 1e300] {
        assert_near(
            (norm(tensor(device, &[2], &[3. * scale, 4. * scale]))? / scale).eval(),
            &[5.],
        );
    }
    Ok(())
}

fn check<T: Element>(device: &Device, [count, len]: [usize; 2], tolerance: f64) -> Result<()> {
    let x = Tensor::<T>::random_normal(device, [count, len], 1)?;
    let last = |x: Tensor<T>| x.select(0, count - 1)?.cast::<f64>().eval()?.to_vec();
    let row = last(x.expr().eval()?)?;
    let near = |what: &str, found: Tensor<T>, expected: Vec<f64>| {
        let scale = expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        let right = last(found)?
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() <= tolerance * scale);
        assert!(right, "{what} of {count} × {len} {}", T::DTYPE);
        Result::<()>::Ok(())
    };
    let (total, mean) = (
        row.iter().map(|x| x.exp()).sum::<f64>(),
        row.iter().sum::<f64>() / len as f64,
    );
    let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64 + 0.1).sqrt();
    let each = |function: &dyn Fn(f64) -> f64| Vec::from_iter(row.iter().copied().map(function));
    near("softmax", x.softmax(1)?, each(&|x| x.exp() / total))?;
    near(
        "log_softmax",
        x.log_softmax(1)?,
        each(&|x| x.exp().ln() - total.ln()),
    )?;
    near(
        "layer_norm",
        x.layer_norm(1, 0.1)?,
        each(&|x| (x - mean) / deviation),
    )?;
    near(
        "cumsum",
        x.cumsum(1)?,
        row.iter()
            .scan(0.0, |sum, x| Some(std::mem::replace(sum, *sum + x) + x))
            .collect(),
    )?;
    let mut order = Vec::from_iter(0..len as i64);
    order.sort_by(|&a, &b| row[b as usize].partial_cmp(&row[a as usize]).unwrap());
    near(
        "sort",
        x.sort(1, true)?,
        order.iter().map(|&at| row[at as usize]).collect(),
    )?;
    assert!(x.argsort(1, true)?.select(0, count - 1)?.to_vec()? == order);
    assert_eq!(x.permute([1, 0])?.argmax(0)?.to_vec()?[count - 1], order[0]);
    Ok(())
}

fn lines_of_every_length(device: &Device) -> Result<()> {
    for size in [
        [3, 1],
        [300, 7],
        [140, 33],
        [5, 1000],
        [33, 2049],
        [2, 20_000],
        [1, 140_001],
    ] {
        check::<f64>(device, size, 1e-11)?;
        check::<f32>(device, size, 2e-5)?;
        check::<bf16>(device, size, 1e-2)?;
    }
    // Many blocks share this line, in any order.
    let long = Tensor::<f32>::random_normal(device, [1 << 20], 2)?;
    let first = long.cumsum(0)?.to_vec()?;
    for _ in 0..3 {
        assert!(long.cumsum(0)?.to_vec()? == first);
    }
    Ok(())
}
