//! The `programs` suite: the examples beside their twins in Python, each as a whole process.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::child::{self, Figures};
use crate::protocol::{Details, Measurement};
use crate::record::Implementation::{self, *};
use crate::results::Results;
use crate::run::Options;

struct Program {
    name: &'static str,
    dtype: &'static str,
    peer: Implementation,
    twin: &'static str,
    /// The arguments, the check and how far off that may be: on a card, and on the CPU.
    sizes: [(&'static str, f64, f64); 2],
}

const PROGRAMS: [Program; 6] = [
    Program {
        name: "dmrg",
        dtype: "f64",
        peer: Torch,
        twin: include_str!("../../../../xtask/peers/programs/dmrg.py"),
        // One sweep does not forget its random start.
        sizes: [("100 256 1", -44.12, 0.03), ("10 32 4", -4.258035, 1e-5)],
    },
    Program {
        name: "tebd",
        dtype: "complex128",
        peer: Torch,
        twin: include_str!("../../../../xtask/peers/programs/tebd.py"),
        sizes: [
            ("20 128 40", 0.025_828_81, 1e-8),
            ("8 16 10", 0.171_963_605_8, 2e-10),
        ],
    },
    Program {
        name: "decode",
        dtype: "f32",
        peer: Torch,
        twin: include_str!("../../../../xtask/peers/programs/decode.py"),
        sizes: [
            ("48 1024 32000", 21_186_612.0, 0.0),
            ("2 128 1000", 983_121.0, 0.0),
        ],
    },
    Program {
        name: "train",
        dtype: "f32",
        peer: Torch,
        twin: include_str!("../../../../xtask/peers/programs/train.py"),
        sizes: [
            ("4096 1024 4096 1000", 0.2945, 3e-3),
            ("64 32 64 10", 2.2156, 2e-4),
        ],
    },
    Program {
        name: "heat",
        dtype: "f64",
        peer: Cupy,
        twin: include_str!("../../../../xtask/peers/programs/heat.py"),
        sizes: [("160", 412.5013, 2e-4), ("32", 41.47099, 2e-5)],
    },
    Program {
        name: "dmrg-u1",
        dtype: "f64",
        peer: Tenpy,
        twin: include_str!("../../../../xtask/peers/programs/dmrg_u1.py"),
        // The last two sweeps are at the full bond.
        sizes: [
            ("heisenberg 100 1024 7", -44.127_739_893, 1e-6),
            ("heisenberg 10 32 4", -4.258_035_207, 1e-8),
        ],
    },
];

fn checked(figures: &Figures, expected: f64, tolerance: f64) -> Result<(Measurement, Option<f64>)> {
    let check = figures.get("check")?;
    ensure!(
        (check - expected).abs() <= tolerance,
        "wrong result: {check}, not {expected}"
    );
    let parts = ["setup", "compiling", "process"]
        .map(|part| Some(format!("{part} {} s", figures.get(part).ok()?)));
    let route = Some(Vec::from_iter(parts.into_iter().flatten()).join(", "));
    let (ms, details) = (
        1e3 * figures.get("seconds")?,
        Details {
            route,
            ..Details::default()
        },
    );
    Ok((
        Measurement {
            ms,
            values: Vec::new(),
            details,
        },
        None,
    ))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (own, device) = (env::current_exe()?, options.device());
    let mut results = Results::new(options, "programs", child::machine(device)?);
    for program in &PROGRAMS {
        let (arguments, expected, tolerance) = program.sizes[usize::from(options.cpu)];
        // An example lies in a bundle under one name, and in Cargo's folder under another.
        let places = ["example-", "examples/"].map(|prefix| {
            own.with_file_name(prefix.to_owned() + &program.name.replace("-u1", "_symmetric"))
        });
        let example = &places[usize::from(!places[0].exists())];
        let caches = tempfile::tempdir()?;
        // Whether the caches hold what a run of the example, and of its twin, leaves there.
        let mut warm = [false; 2];
        results.dtype = program.dtype;
        for one in [TensorOpsCold, TensorOps, program.peer] {
            if !options.selects(program.name)? || !options.wants(one) {
                continue;
            }
            let mut command = Command::new(if one.is_ours() {
                example
            } else {
                &options.python
            });
            command.args(["-c", program.twin].iter().filter(|_| !one.is_ours()));
            command.arg(device).args(arguments.split(' '));
            let mut command = child::with_caches(
                command,
                &caches.path().join("own"),
                &caches.path().join("driver"),
            );
            let mut run = || child::run(&mut command, options.timeout);
            let is_first = !std::mem::replace(&mut warm[usize::from(one.is_ours())], true);
            let figures = if is_first && !matches!(one, TensorOpsCold | Tenpy) {
                run().and_then(|_| run())
            } else {
                run()
            };
            results.note(
                program.name,
                one,
                figures.and_then(|figures| checked(&figures, expected, tolerance)),
            )?;
        }
    }
    results.finish()
}
