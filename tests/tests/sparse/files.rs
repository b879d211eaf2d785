//! Matrix Market and SciPy files. `data/make.py` wrote the .npz files.

use std::io::Cursor;

use tensor_ops::mtx::{self, Field, Symmetry, Writer};
use tensor_ops::{Complex64, Device, Element, SparseMatrix, Tensor};

use crate::{collection, fails};

fn dense<T: Element>(file: impl AsRef<[u8]>) -> tensor_ops::Result<Vec<T>> {
    mtx::read(file.as_ref())?
        .into_tensor(&Device::cpu())?
        .to_vec()
}

const GENERAL: &str = "%%MatrixMarket matrix coordinate real general\n";

#[test]
fn files_as_people_have_them() {
    let plain = format!("{GENERAL}% note\n2 2 3\n1 1 12\n2 1 3\n2 2 150\n");
    let utf16: Vec<u8> = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        plain.to_uppercase(),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace('\n', " \n\n\t"),
        plain.replace(' ', " \t"),
        format!("\u{feff}{plain}"),
        format!("{plain}\x1a"),
        format!("\n{}", &plain[1..].trim_end()),
        plain
            .replace("12", "12. % first")
            .replace("1 3", "+1 +3")
            .replace("2 150", "2.0 1.5D+02"),
        plain
            .replace("real", "integer")
            .replace("2 1 3", "% more\n2 1 3"),
    ];
    let latin = plain
        .replace("note", "\x01")
        .bytes()
        .map(|byte| if byte == 1 { 0xe9 } else { byte })
        .collect();
    for file in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16, latin])
    {
        assert_eq!(
            dense::<f64>(&file).unwrap(),
            [12.0, 0.0, 3.0, 150.0],
            "{}",
            file.escape_ascii()
        );
    }
}

#[test]
fn errors_give_the_line() {
    for (body, message) in [
        (
            "2 2 2\n1 1 1\n",
            "line 3: the file ends after 1 of the 2 entries",
        ),
        (
            "2 2 1\n1 1 1\n\n2 2 1\n",
            "line 5: there are more than the 1 entries",
        ),
        ("2 2 1\n1 1 1\n\0\0", "declares: \"\\0\\0\" follows them"),
        ("2 2 1\n3 1 1\n", "line 3: row 3 is out of range"),
        ("2 2 1\n1 0 1\n", "line 3: column 0 is out of range"),
        ("2 2 1\n-1 1 1\n", "line 3: the row -1 is out of range"),
        ("2 2 1\n1 1.5 1\n", "line 3: the column is \"1.5\""),
        ("2 2 1\n1 1\n", "line 3: the value is missing"),
        ("2 2 1\n1 1 1,5\n", "line 3: the value is \"1,5\""),
        ("2 2 1\n1 1 1 2\n", "line 3: \"2\" follows"),
        ("2 2\n", "line 2: the number of entries is missing"),
        ("% only\n", "line 3: the size line is missing"),
        ("1 2000000000 0\n", "line 2: it declares 2000000000 columns"),
        ("9999999999 1 0\n", "line 2: it declares 9999999999 rows"),
        (
            "9999999999 9 9999999999\n1 1 1\n",
            "the file ends after 1 of",
        ),
    ] {
        fails(dense::<f64>(format!("{GENERAL}{body}")), message);
    }
    let banner = |rest: &str| dense::<f64>(format!("%%MatrixMarket matrix {rest}"));
    fails(dense::<f64>("1 1 1\n"), "line 1: it does not start with");
    fails(dense::<f64>("a/a.mtx\0\0\0"), "unpack an archive");
    fails(
        dense::<f32>(format!("{GENERAL}1 1 1\n1 1 -1e39\n")),
        "it holds -1e39, which is too large for f32",
    );
    fails(
        banner("array real general\n99999 99999\n1\n"),
        "ends after 1 of",
    );
    fails(banner("coordinate real symmetric\n2 3 0\n"), "is square");
    fails(
        banner("coordinate real skew-symmetric\n2 2 1\n1 1 1\n"),
        "line 3: a skew",
    );
    fails(
        banner("array complex general\n1 1\n1 2\n"),
        "cannot be converted to f64",
    );
    fails(
        banner("array integer general\n1 1\n9007199254740993\n"),
        "no exact f64",
    );
}

#[test]
fn a_symmetric_file_may_use_either_triangle_but_not_both_for_one_pair() {
    let file =
        |entries| format!("%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n{entries}");
    assert_eq!(
        dense::<f64>(file("1 2 5\n3 1 7")).unwrap(),
        [0.0, 5.0, 7.0, 5.0, 0.0, 0.0, 7.0, 0.0, 0.0]
    );
    fails(
        dense::<f64>(file("3 1 7\n1 3 7")),
        "it lists both (1, 3) and (3, 1)",
    );
}

#[test]
fn a_long_file_keeps_its_line_numbers_and_memory() {
    let count = 400_000;
    let lines: String = (0..count)
        .map(|n| format!("{} {} 0.5\r\n", n % 1000 + 1, n / 1000 + 1))
        .collect();
    let file = |declared| format!("{GENERAL}1000 400 {declared}\r\n{lines}");
    assert!(dense::<f32>(file(count)).unwrap() == vec![0.5; count]);
    fails(
        dense::<f64>(file(count - 10)),
        "line 399993: there are more",
    );
    let lie = format!("{GENERAL}1000000 1000000 1000000000000\n1 1 1\n");
    let used = allocation_counter::measure(|| fails(dense::<f64>(&lie), "ends after"));
    assert!(used.bytes_max < 1 << 20);
}

#[test]
fn every_form_goes_round() {
    let (cpu, z) = (Device::cpu(), Complex64::new);
    for (symmetry, above, diagonal) in [
        (Symmetry::General, z(7.0, 0.0), z(1e-300, 1.0 / 3.0)),
        (Symmetry::Symmetric, z(2.0, 3.0), z(1e300, 0.1)),
        (Symmetry::SkewSymmetric, z(-2.0, -3.0), z(0.0, 0.0)),
        (Symmetry::Hermitian, z(2.0, -3.0), z(4.0, 0.0)),
    ] {
        let values = [diagonal, above, z(2.0, 3.0), z(0.0, 0.0)];
        let tensor = Tensor::from_slice(&cpu, [2, 2], &values).unwrap();
        let (writer, mut files) = (Writer::new().symmetry(symmetry), [Vec::new(), Vec::new()]);
        writer.write(&mut files[0], &tensor).unwrap();
        writer
            .gzip(true)
            .write(&mut files[1], SparseMatrix::from_dense(&tensor).unwrap())
            .unwrap();
        for file in &files {
            assert_eq!(dense::<Complex64>(file).unwrap(), values, "{symmetry}");
        }
        fails(
            dense::<Complex64>(&files[1][..files[1].len() - 12]),
            "cut short",
        );
    }
    let matrix = SparseMatrix::from_triplets(&cpu, [2, 2], [(0, 1, 2.0), (1, 1, -1e18)]).unwrap();
    for (field, expected) in [
        (Field::Integer, [0.0, 2.0, 0.0, -1e18]),
        (Field::Pattern, [0.0, 1.0, 0.0, 1.0]),
    ] {
        let mut file = Vec::new();
        Writer::new()
            .field(field)
            .write(&mut file, &matrix)
            .unwrap();
        assert_eq!(dense::<f64>(file).unwrap(), expected);
    }
    fails(
        Writer::new()
            .symmetry(Symmetry::Symmetric)
            .write(Vec::new(), &matrix),
        "not symmetric",
    );
    let half = Tensor::from_slice(&cpu, [1], &[0.5]).unwrap();
    fails(
        Writer::new().field(Field::Integer).write(Vec::new(), half),
        "not integer",
    );
}

#[test]
fn only_a_complex_file_is_declared_hermitian() {
    let entries = [(0, 1, 1.0), (1, 0, 1.0)];
    let matrix = SparseMatrix::from_triplets(&Device::cpu(), [2, 2], entries).unwrap();
    for (field, banner) in [
        (Field::Real, "real symmetric\n"),
        (Field::Integer, "integer symmetric\n"),
        (Field::Pattern, "pattern symmetric\n"),
        (Field::Complex, "complex hermitian\n"),
    ] {
        let (writer, mut file) = (Writer::new().symmetry(Symmetry::Hermitian), Vec::new());
        writer.field(field).write(&mut file, &matrix).unwrap();
        assert!(str::from_utf8(&file).unwrap().contains(banner), "{field}");
        assert_eq!(
            dense::<Complex64>(file).unwrap(),
            [0.0, 1.0, 1.0, 0.0].map(Complex64::from)
        );
    }
}

#[test]
fn scipy_arrays_that_are_not_matrices_load_as_tensors() {
    let cpu = Device::cpu();
    let read = |file: &[u8]| mtx::read_npz(Cursor::new(file));
    let cube = include_bytes!("data/cube.npz");
    let files: [(&[u8], &[usize], &[f64]); 4] = [
        (
            include_bytes!("data/vector_csr.npz"),
            &[4],
            &[1.0, 0.0, 2.0, 0.0],
        ),
        (
            include_bytes!("data/vector_coo.npz"),
            &[4],
            &[1.0, 0.0, 2.0, 0.0],
        ),
        (cube, &[2, 1, 4], &[1.0, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0, 4.0]),
        (include_bytes!("data/zeros.npz"), &[1, 2, 1], &[0.0; 2]),
    ];
    for (file, shape, values) in files {
        let tensor = read(file).unwrap().into_tensor::<f64>(&cpu).unwrap();
        assert_eq!(
            (tensor.shape(), &tensor.to_vec().unwrap()[..]),
            (shape, values)
        );
    }
    fails(
        read(cube).unwrap().into_sparse::<f64>(&cpu),
        "only as a dense tensor",
    );
    fails(
        read(include_bytes!("data/huge.npz")),
        "at most 67108864 more elements",
    );
}

#[test]
fn scipy_files_in_every_format() {
    let files: [&[u8]; 5] = [
        include_bytes!("data/csr.npz"),
        include_bytes!("data/csc.npz"),
        include_bytes!("data/coo.npz"),
        include_bytes!("data/bsr.npz"),
        include_bytes!("data/dia.npz"),
    ];
    let read =
        |file: &[u8]| mtx::read_npz(Cursor::new(file))?.into_sparse::<Complex64>(&Device::cpu());
    let expected = [1.0, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0, 4.0].map(Complex64::from);
    for file in files {
        let mut again = Cursor::new(Vec::new());
        mtx::write_npz(&mut again, &read(file).unwrap()).unwrap();
        assert_eq!(
            read(again.get_ref())
                .unwrap()
                .to_dense()
                .unwrap()
                .to_vec()
                .unwrap(),
            expected
        );
        assert!(read(&file[..file.len() / 2]).is_err());
    }
}

/// From SciPy 1.17: the stored entries, and the sum of each value times (row + 2 · column + 3).
const CHECKSUMS: [(&str, usize, [f64; 2]); 14] = [
    ("1138_bus.mtx", 4054, [4412.1660308878245, 0.0]),
    ("Ragusa16.mtx", 81, [4229.0, 0.0]),
    ("array_general.mtx", 9, [25.143, 0.0]),
    ("array_hermitian.mtx", 9, [1296.0, -4.0]),
    ("ash219.mtx", 438, [84096.0, 0.0]),
    ("bcsstk13.mtx", 83883, [8.988691585684504e+16, 0.0]),
    ("bcsstk21.mtx", 26600, [203023553384952.0, 0.0]),
    ("ca-AstroPh.mtx", 396160, [11160328155.0, 0.0]),
    ("complex_symmetric.mtx", 3, [30.0, 42.0]),
    ("duplicates.mtx", 5, [960.0, 0.0]),
    ("lp_e226.mtx", 2768, [-2650822.0645000003, 0.0]),
    ("nist_ex1_crlf.mtx", 8, [-589.385, 0.0]),
    ("young1c.mtx", 4089, [24478440.21198473, -7965311.412]),
    ("zenios.mtx", 27191, [254012.2711291737, 0.0]),
];

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_matrices_match_scipy() {
    for (path, columns) in collection() {
        let matrix = mtx::open(path)
            .unwrap()
            .into_sparse::<Complex64>(&Device::cpu())
            .unwrap();
        let (_, entries, [re, im]) = CHECKSUMS
            .into_iter()
            .find(|(name, ..)| *name == columns[0])
            .unwrap();
        let terms = || {
            matrix
                .triplets()
                .unwrap()
                .map(|(i, j, value)| value * (i + 2 * j + 3) as f64)
        };
        let error = (terms().sum::<Complex64>() - Complex64::new(re, im)).norm();
        assert_eq!(
            (matrix.shape().map(|n| n.to_string()), matrix.nnz()),
            ([1, 2].map(|at| columns[at].clone()), entries)
        );
        assert!(
            error <= 1e-12 * terms().map(|term| term.norm()).sum::<f64>(),
            "{}",
            columns[0]
        );
    }
}
