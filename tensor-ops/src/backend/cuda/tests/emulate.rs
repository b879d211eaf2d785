//! Runs a recipe's kernels on the CPU, under the address sanitizer, and checks what they write.

use std::fs;
use std::path::Path;
use std::process::Command;

use rand::rngs::StdRng;

use crate::backend::cuda::generate::{Argument, FILES, KernelSource, Recipe, as_map_reduce};
use crate::backend::cuda::launch::scalar_slots;
use crate::backend::reference::Case;
use crate::ir::problem::Problem;

const SHIPPED_HEADERS: [(&str, &str); 5] = [
    (
        "grouped.cuh",
        include_str!("../kernels/shipped/grouped.cuh"),
    ),
    ("lines.cuh", include_str!("../kernels/shipped/lines.cuh")),
    (
        "columns.cuh",
        include_str!("../kernels/shipped/columns.cuh"),
    ),
    ("faults.cuh", include_str!("../kernels/shipped/faults.cuh")),
    ("matrix.cuh", include_str!("../kernels/shipped/matrix.cuh")),
];

fn succeed(command: &mut Command) -> Result<(), String> {
    let output = command
        .output()
        .map_err(|error| format!("{command:?}: {error}"))?;
    output.status.success().then_some(()).ok_or_else(|| {
        String::from_utf8_lossy(&output.stderr)
            .chars()
            .take(3000)
            .collect()
    })
}

/// The source of a shipped module, whose file has this text.
pub(super) fn shipped(module: &str, text: &str) -> KernelSource {
    let prefix = format!("// module {module}:");
    let macros = text
        .lines()
        .find_map(|line| line.strip_prefix(&prefix))
        .unwrap();
    KernelSource {
        file: "problem.h",
        header: macros.replace(' ', "\n#define ").replace('=', " ") + "\n" + text,
    }
}

/// Runs one kernel. Each argument is a file in `folder`, with the alignment that it gets.
pub(in crate::backend::cuda) fn run(
    folder: &Path,
    source: &KernelSource,
    grid: cuda_safe::Grid,
    files: &[(String, u32)],
) -> Result<(), String> {
    let own = [
        ("instructions.cuh", include_str!("host_instructions.cuh")),
        ("hopper.cuh", include_str!("host_hopper.cuh")),
        ("launch.cpp", include_str!("host_launch.cpp")),
        ("kernel.cu", &format!("#include \"{}\"\n", source.file)),
        ("problem.h", &source.header),
    ];
    let is_there =
        |(name, text)| fs::read_to_string(folder.join(name)).is_ok_and(|old| old == text);
    let built = own.into_iter().all(is_there);
    for (name, text) in FILES.into_iter().chain(SHIPPED_HEADERS).chain(own) {
        fs::write(folder.join(name), text).unwrap();
    }
    let flags = [
        "-std=c++20",
        "-w",
        "-fsanitize=address,alignment,signed-integer-overflow",
        "-fno-sanitize-recover",
        "--param=asan-stack=0",
    ];
    if !built {
        let files = ["launch.cpp", "-o", "launch"];
        succeed(
            Command::new("c++")
                .current_dir(folder)
                .args(flags)
                .args(files),
        )?;
    }
    let mut command = Command::new(folder.join("launch"));
    command.args(
        [grid.blocks[0], grid.threads[0], grid.shared_bytes].map(|number| number.to_string()),
    );
    command.args(
        files
            .iter()
            .flat_map(|(name, alignment)| [name.clone(), (alignment % 256).to_string()]),
    );
    succeed(
        command
            .current_dir(folder)
            .env("ASAN_OPTIONS", "detect_leaks=0"),
    )
}

/// Runs the recipe on small integers, and compares with the reference within `tolerance`.
pub(super) fn check(
    problem: &Problem,
    recipe: &Recipe,
    random: &mut StdRng,
    tolerance: f64,
) -> Result<(), String> {
    let (folder, operands) = (tempfile::tempdir().unwrap(), problem.modes().1);
    let (folder, expression) = (folder.path(), as_map_reduce(problem));
    let case = Case::new(&expression, random);
    for (index, bytes) in case.bytes().iter().enumerate() {
        fs::write(folder.join(format!("operand{index}")), bytes).unwrap();
    }
    for launch in &recipe.launches {
        let slots = scalar_slots(&case.host_scalars(), &launch.scalars);
        fs::write(folder.join("scalars"), bytemuck::cast_slice(&slots)).unwrap();
        let (operand, mut partials) = (
            |index: usize| (format!("operand{index}"), operands[index].alignment),
            0,
        );
        let file = |argument: &Argument| match *argument {
            Argument::Input(index) => operand(index),
            // The tensors follow the kernel's four arguments, as files of their own.
            Argument::Mapped(index, map) => {
                let (name, size) = (format!("map{index}"), map.element.size() as u64);
                let words = [
                    &[4 + index as u64, size],
                    &map.extents[..],
                    &[size],
                    &map.strides,
                    &[map.lines.into()],
                ]
                .concat();
                assert!(
                    map.strides.iter().all(|stride| stride % 16 == 0)
                        && operands[index].alignment >= 16
                );
                fs::write(folder.join(&name), bytemuck::cast_slice(&words)).unwrap();
                (name, 256)
            }
            Argument::Output(index) => operand(problem.input_count() + index),
            Argument::NewPartials | Argument::Partials => {
                partials += 1;
                if *argument == Argument::NewPartials {
                    fs::write(
                        folder.join(format!("partials{partials}")),
                        vec![0xff; recipe.partial_bytes],
                    )
                    .unwrap();
                }
                (format!("partials{partials}"), 256)
            }
        };
        run(
            folder,
            &launch.source,
            launch.grid,
            &launch
                .arguments
                .iter()
                .map(file)
                .chain([("scalars".to_owned(), 256)])
                .chain(
                    (0..2)
                        .filter(|_| matches!(launch.arguments[0], Argument::Mapped(..)))
                        .map(operand),
                )
                .collect::<Vec<_>>(),
        )?;
    }
    let read = |index| fs::read(folder.join(format!("operand{index}"))).unwrap();
    case.check((0..operands.len()).map(read), tolerance)
}
