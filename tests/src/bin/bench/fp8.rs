//! The `fp8` suite: e4m3 into bf16, beside our own bf16 on the same values, and `torch._scaled_mm` in `fp8.py`.
//!
//! The values are normal. Each result is checked against a plain call in bf16.

use std::process::Command;

use anyhow::{Result, ensure};
use tensor_ops::{Device, Einsum, F8E4M3, Tensor, bf16, norm};

use crate::child;
use crate::record::Implementation::{self, *};
use crate::results::Results;
use crate::run::Options;
use crate::suite::{Case, Suite};
use crate::worker::time;

const PEER: &str = include_str!("../../../../xtask/peers/fp8.py");

/// The milliseconds, and the route.
fn ours(device: &Device, case: &Case, one: Implementation) -> Result<(f64, String)> {
    let (plain, [a, b, _]) = (
        Einsum::new(&case.contraction.expression())?,
        case.contraction.shapes(),
    );
    let random = |shape, seed| {
        Tensor::<f32>::random_normal(device, shape, seed)?
            .cast::<F8E4M3>()
            .eval()
    };
    let (a, b, wait) = (random(a, 1)?, random(b, 2)?, || Ok(device.synchronize()?));
    let wide = [a.cast::<bf16>().eval()?, b.cast().eval()?];
    let (expected, einsum) = (
        plain.run(&wide)?,
        if one == TensorOpsUntuned {
            plain
        } else {
            plain.tune()
        },
    );
    let mut out = Tensor::full(device, expected.shape(), bf16::NAN)?;
    let (ms, text) = if one == Bf16 {
        let mut plan = einsum.plan(&wide)?;
        (
            time(0.004, || Ok(plan.run_into(&wide, &mut out)?), wait)?,
            plan.to_string(),
        )
    } else {
        let mut plan = einsum.plan_fp8(&a, &b)?;
        (
            time(
                0.004,
                || Ok(plan.run_into((&a, 2.0), (&b, 0.5), &mut out)?),
                wait,
            )?,
            plan.to_string(),
        )
    };
    let error = norm(out.cast::<f32>() - expected.cast::<f32>())?.item()?
        / norm(expected.cast::<f32>())?.item()?;
    ensure!(error < 4e-3, "wrong result: it is off by {error:e}");
    let route = text
        .find("generated")
        .or(text.find("cutensor"))
        .and_then(|start| text[start..].lines().next());
    Ok((ms, route.unwrap_or_default().to_owned()))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (mut results, device) = (
        Results::new(options, "fp8", child::machine(options.device())?),
        options.device().parse()?,
    );
    let plain = Case::new("plain", "plain", "ac,bc->ab:a=8192,b=8192,c=8192".parse()?);
    for case in [plain].into_iter().chain(
        Suite::Tccg
            .cases(0, 0)
            .into_iter()
            .filter(|case| case.group == "ccsd"),
    ) {
        if !options.selects(&case.name)? {
            continue;
        }
        let all = [TensorOps, TensorOpsUntuned, Bf16, Torch].into_iter();
        for one in all.filter(|&one| options.wants(one) && (one != Torch || case.group == "plain"))
        {
            let outcome = match one {
                Torch => child::run(
                    Command::new(&options.python).args(["-c", PEER]),
                    options.timeout,
                )
                .and_then(|figures| Ok((figures.get("plain")?, String::new()))),
                _ => ours(&device, &case, one),
            };
            results.note_remarked(&case.name, one, outcome)?;
        }
    }
    results.finish()
}
