//! Gathers, scatters and rearrangements. The expected values are NumPy's.

use tensor_ops::graph::{Bindings, Graph};
use tensor_ops::{Complex64, Device, Element, Result, Tensor, f16, stack};

use crate::{assert_near, assert_refused, counting, tensor};

crate::on_every_device!(
    known_answers,
    many_indices_of_every_width,
    a_bad_index_is_named_and_the_device_goes_on,
    shapes_that_do_not_fit,
);

fn known_answers(device: &Device) -> Result<()> {
    let (x, at) = (
        counting(device, &[2, 3]),
        tensor(device, &[2, 2], &[2_i64, 0, -2, 1]),
    );
    assert_eq!(x.take(&at, 1)?.shape(), [2, 2, 2]);
    assert_near(x.take(&at, 1), &[2., 0., 1., 1., 5., 3., 4., 4.]);
    assert_near(x.gather(&at, 1), &[2., 0., 4., 4.]);
    let values = tensor(device, &[2, 2], &[10., 20., 30., 40.]);
    assert_near(x.scatter(&at, &values, 1), &[20., 1., 10., 3., 40., 5.]);
    assert_near(x.scatter_add(&at, &values, 1), &[20., 1., 12., 3., 74., 5.]);
    assert_near(
        x.masked_select(tensor(device, &[3], &[true, false, true])),
        &[0., 2., 3., 5.],
    );
    assert_near(x.masked_select(x.less(0.0).eval()?), &[]);
    assert_near(x.take(tensor(device, &[0], &[]), 0), &[]);
    assert_near(
        stack([x.select(0, 1)?, x.select(0, 0)?], 1),
        &[3., 0., 4., 1., 5., 2.],
    );
    assert_near(
        x.pad([[1, 0], [0, 1]], -1.0),
        &[-1., -1., -1., -1., 0., 1., 2., -1., 3., 4., 5., -1.],
    );
    assert_near(x.triu(1), &[0., 1., 2., 0., 0., 5.]);
    assert_near(x.tril(isize::MIN), &[0.; 6]);
    assert_near(x.tril(-1), &[0., 0., 0., 3., 0., 0.]);
    assert_near(
        x.kron(tensor(device, &[2], &[1., 10.])),
        &[0., 0., 1., 10., 2., 20., 3., 30., 4., 40., 5., 50.],
    );
    assert_near(
        x.tensordot(&values, [[0, 1]]),
        &[60., 120., 90., 190., 120., 260.],
    );
    assert_near(
        counting(device, &[2, 1, 2]).matmul(&x),
        &[3., 4., 5., 9., 14., 19.],
    );
    Ok(())
}

fn check<T: Element>(device: &Device, [extent, count, inner]: [usize; 3]) -> Result<()> {
    let place = |at: usize| at * at * 31 % extent;
    let indices = Tensor::from_fn(device, [count], |at| {
        place(at[0]) as i64 - (at[0] % 2 * extent) as i64
    })?;
    let number = |n: usize| T::from_complex((n as f64).into());
    let table = Tensor::from_fn(device, [extent, inner], |at| number((at[0] + at[1]) % 2))?;
    let (list, mut sums) = (table.take(&indices, 0)?, vec![0; extent * inner]);
    for (flat, found) in list.to_vec()?.into_iter().enumerate() {
        let (row, column) = (place(flat / inner), flat % inner);
        assert_eq!(found, number((row + column) % 2));
        sums[row * inner + column] += (row + column) % 2;
    }
    let found = Tensor::<T>::zeros(device, [extent, inner])?.scatter_add(&indices, &list, 0)?;
    assert!(
        found.to_vec()?.into_iter().eq(sums.into_iter().map(number)),
        "{}",
        T::DTYPE
    );
    Ok(())
}

fn many_indices_of_every_width(device: &Device) -> Result<()> {
    for size in [
        [1, 1, 1],
        [7, 200, 3],
        [1001, 5000, 16],
        [70_001, 30_000, 1],
    ] {
        check::<bool>(device, size)?;
        check::<f16>(device, size)?;
        check::<i32>(device, size)?;
        check::<f64>(device, size)?;
        check::<Complex64>(device, size)?;
    }
    // The terms of one place are added in turn, so the bits are those of a plain loop.
    let (values, same) = (
        Tensor::<f32>::random_normal(device, [9999], 1)?,
        Tensor::zeros(device, [9999])?,
    );
    let sum = Tensor::zeros(device, [1])?
        .scatter_add(&same, &values, 0)?
        .item()?;
    assert_eq!(sum, values.to_vec()?.into_iter().sum::<f32>());
    Ok(())
}

fn a_bad_index_is_named_and_the_device_goes_on(device: &Device) -> Result<()> {
    let x = counting(device, &[2, 3]);
    let mut graph = Graph::new();
    let (table, chosen) = (
        graph.input::<f64>("x", [2, 3])?,
        graph.input::<i64>("at", [2])?,
    );
    let (taken, mut out) = (
        graph.output("taken", table.take(chosen, 1))?,
        Tensor::zeros(device, [2, 2])?,
    );
    let mut plan = graph.plan(device)?;
    let mut replay = |at: &Tensor<i64>| {
        plan.run(
            Bindings::new()
                .input(table, &x)
                .input(chosen, at)
                .output(taken, &mut out),
        )?;
        out.to_vec()
    };
    for bad in [3, -4, i64::MAX, i64::MIN] {
        let (at, name) = (tensor(device, &[2], &[0, bad]), format!("index {bad} "));
        assert_refused(x.take(&at, 1).and_then(|found| found.to_vec()), &name);
        assert_refused(
            x.scatter_add(&at, x.slice(1, ..2, 1)?, 1)
                .and_then(|found| found.to_vec()),
            &name,
        );
        assert_refused(replay(&at), &name);
        assert_eq!(replay(&tensor(device, &[2], &[2, 0]))?, [2., 0., 5., 3.]);
    }
    assert_refused(
        x.cross_entropy(tensor(device, &[2], &[0, -1]))
            .and_then(|loss| loss.item()),
        "index -1 ",
    );
    Ok(())
}

fn shapes_that_do_not_fit(device: &Device) -> Result<()> {
    let (x, at) = (
        counting(device, &[2, 3]),
        Tensor::<i64>::zeros(device, [3, 1])?,
    );
    assert_refused(x.gather(&at, 1), "do not fit shape [2, 3] along axis 1");
    assert_refused(x.take(&at, 2), "axis 2");
    assert_refused(x.slice(0, ..0, 1)?.take(&at, 0), "no index is in range");
    assert_refused(x.top_k(4, 1), "fewer than 4");
    assert_refused(x.tensordot(&x, [[0, 0], [0, 0]]), "not distinct pairs");
    assert_refused(x.pad([[1, 1]], 0.0), "a pair of widths for each axis");
    assert_refused(x.pad([[usize::MAX, 1], [0, 0]], 0.0), "large");
    assert_refused(x.cross_entropy(&at), "a label for each line");
    assert_refused(stack([x.view(), x.select(0, 0)?], 0), "equal shapes");
    Ok(())
}
