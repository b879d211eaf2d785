//! The cases of the `everyday` suite that work along the rows of a 256 MiB matrix of f32. `rows.py` does the same.
//!
//! The floor is the time of a copy, scaled by the bytes that a case must move.

use std::process::Command;

use anyhow::{Result, ensure};
use tensor_ops::{Device, Element, Tensor};

use crate::child;
use crate::protocol::Measurement;
use crate::record::Implementation::*;
use crate::results::Results;
use crate::run::Options;
use crate::worker::time;

const PEER: &str = include_str!("../../../../xtask/peers/rows.py");
pub(crate) const CASES: [&str; 5] = [
    "rows/softmax",
    "rows/argmax",
    "rows/cumsum",
    "rows/gather",
    "rows/sort",
];
const COLUMNS: usize = 4096;

/// Times `call`, and compares the last row of its result with `expected`.
fn measure<T: Element>(
    device: &Device,
    call: impl Fn() -> tensor_ops::Result<Tensor<T>>,
    expected: &[f64],
) -> Result<f64> {
    let result = call()?;
    let found = result.select(0, result.shape()[0] - 1)?.to_vec()?;
    let near = |(found, expected): (&T, &f64)| {
        (found.to_complex().re - expected).abs() <= 1e-5 * expected.abs()
    };
    ensure!(
        found.len() == expected.len() && found.iter().zip(expected).all(near),
        "wrong result"
    );
    time(0.02, || Ok(call().map(drop)?), || Ok(device.synchronize()?))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut results = Results::new(options, "everyday", child::machine(options.device())?);
    results.dtype = "f32";
    let (device, rows): (Device, usize) = (
        options.device().parse()?,
        if options.cpu { 64 } else { 16384 },
    );
    let x = Tensor::<f32>::random_uniform(&device, [rows, COLUMNS], 1)?;
    let order = Tensor::from_fn(&device, [rows], |at| {
        ((at[0] + 1) * 7919 % rows + rows - 1) as i64 % rows as i64
    })?;
    let last = Vec::from_iter(x.select(0, rows - 1)?.to_vec()?.into_iter().map(f64::from));
    let (total, mut sorted) = (last.iter().map(|x| x.exp()).sum::<f64>(), last.clone());
    sorted.sort_by(f64::total_cmp);
    let copy = measure(&device, || x.expr().eval(), &last)?;
    let peer = options.wants(Torch).then(|| {
        let mut command = Command::new(&options.python);
        child::run(
            command.args([
                "-c",
                PEER,
                options.device(),
                &rows.to_string(),
                &COLUMNS.to_string(),
            ]),
            options.timeout,
        )
    });
    for case in CASES {
        if !options.selects(case)? {
            continue;
        }
        let own = match case {
            "rows/softmax" => measure(
                &device,
                || x.softmax(1),
                &Vec::from_iter(last.iter().map(|x| x.exp() / total)),
            ),
            "rows/argmax" => measure(
                &device,
                || x.argmax(1),
                &[last
                    .iter()
                    .take_while(|&&x| x < sorted[COLUMNS - 1])
                    .count() as f64],
            ),
            "rows/cumsum" => measure(
                &device,
                || x.cumsum(1),
                &Vec::from_iter((1..=COLUMNS).map(|end| last[..end].iter().sum())),
            ),
            "rows/gather" => measure(&device, || x.take(&order, 0), &last),
            _ => measure(&device, || x.sort(1, false), &sorted),
        };
        let floor = Ok(if case == "rows/argmax" {
            copy / 2.0
        } else {
            copy
        });
        let torch = peer.as_ref().map(|peer| {
            (
                Torch,
                peer.as_ref()
                    .map_err(|error| anyhow::anyhow!("{error:#}"))
                    .and_then(|figures| figures.get(case)),
            )
        });
        for (one, ms) in [(TensorOps, own), (Floor, floor)].into_iter().chain(torch) {
            results.note(
                case,
                one,
                ms.map(|ms| {
                    (
                        Measurement {
                            ms,
                            ..Measurement::default()
                        },
                        None,
                    )
                }),
            )?;
        }
    }
    results.finish()
}
