//! Runs the launches of a `ShippedCall` on the CPU.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::emulate;
use crate::DType;
use crate::backend::cuda::call::{Address, ShippedCall};
use crate::base::convert;
use crate::base::dtype::with_element;

const SOURCES: [&str; 8] = [
    include_str!("../kernels/shipped/rows.cu"),
    include_str!("../kernels/shipped/grouped_product.cu"),
    include_str!("../kernels/shipped/grouped_stream.cu"),
    include_str!("../kernels/shipped/search.cu"),
    include_str!("../kernels/shipped/indexed.cu"),
    include_str!("../kernels/shipped/normalize.cu"),
    include_str!("../kernels/shipped/scan.cu"),
    include_str!("../kernels/shipped/sort.cu"),
];

/// The first file has the number of addresses and then the parameter, with a file's number atop each address.
const RELOCATE: &str = "#undef run
namespace host { extern char* memory[32]; }
template <class Task> void call(void (*kernel)(Task), u64* words) {
    u64 own[32];
    memcpy(own, words + 1, sizeof(Task));
    for (u64 i = 0; i < words[0]; i++) if (own[i]) own[i] = u64(host::memory[own[i] >> 56]) + own[i] % (1ull << 56);
    kernel(*reinterpret_cast<Task*>(own));
}
void run(u64* words) { call(unplaced, words); }";

/// Gives the last operand, which is the output, and the mailbox.
pub(super) fn emulated(root: &Path, script: &ShippedCall, operands: &[Vec<u8>]) -> [Vec<u8>; 2] {
    let mut workspace = vec![0xff; script.bytes[0]];
    workspace[..script.bytes[1]].fill(0);
    let mut memory = [
        &[
            vec![0; 32],
            workspace,
            bytemuck::cast_slice(&script.table).to_vec(),
        ],
        operands,
    ]
    .concat();
    let files = Vec::from_iter((0..=memory.len()).map(|index| (index.to_string(), 256)));
    for launch in &script.launches {
        let place = |&address: &Address| match address {
            Address::Null => 0,
            Address::Mailbox => 1 << 56,
            Address::Workspace(offset) => 2 << 56 | offset as u64,
            Address::Table(word) => 3 << 56 | (8 * word as u64),
            Address::Operand(index) => (4 + index as u64) << 56,
        };
        let addresses = Vec::from_iter(launch.addresses.iter().map(place));
        let words = [&[addresses.len() as u64], &addresses[..], &launch.numbers].concat();
        let (name, folder) = (launch.ptx.name, root.join(launch.ptx.name));
        let text = SOURCES
            .iter()
            .find(|text| text.contains(&format!("module {name}:")));
        let source = emulate::shipped(
            name,
            &format!("#define run unplaced\n{}\n{RELOCATE}", text.unwrap()),
        );
        fs::create_dir_all(&folder).unwrap();
        let contents = [bytemuck::cast_slice(&words)]
            .into_iter()
            .chain(memory.iter().map(Vec::as_slice));
        for (file, bytes) in files.iter().zip(contents) {
            fs::write(folder.join(&file.0), bytes).unwrap();
        }
        emulate::run(&folder, &source, launch.grid, &files)
            .unwrap_or_else(|fault| panic!("{name}: {fault}"));
        memory = Vec::from_iter(
            files[1..]
                .iter()
                .map(|file| fs::read(folder.join(&file.0)).unwrap()),
        );
    }
    [memory.pop().unwrap(), memory.swap_remove(0)]
}

/// Small integers, so that many are equal and sums are exact.
pub(super) fn values(dtype: DType, bytes: usize, range: std::ops::Range<i64>) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(bytes as u64);
    let numbers = (0..bytes / dtype.size()).map(|_| random.random_range(range.clone()));
    with_element!(dtype, T => bytemuck::cast_slice(&Vec::from_iter(numbers.map(convert::<i64, T>))).to_vec())
}
