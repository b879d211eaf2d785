//! Reading and writing .npy files.

use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir};
use tensor_ops::{Complex64, DType, Device, npy};

use crate::{data, run, run_in};

fn load(path: &Path) -> (DType, Vec<usize>, Vec<Complex64>) {
    let array = npy::read(fs::File::open(path).unwrap()).unwrap();
    (
        array.dtype(),
        array.shape().to_vec(),
        array.into_tensor(&Device::cpu()).unwrap().to_vec().unwrap(),
    )
}

/// A new folder with copies of some of NumPy's files.
fn folder_with(names: &[&str]) -> TempDir {
    let folder = tempdir().unwrap();
    for name in names {
        fs::copy(data().join(name), folder.path().join(name)).unwrap();
    }
    folder
}

#[test]
fn every_numeric_file_loads() {
    let real = "[[1.0, -2.0, 3.0],\n [4.0, 5.0, -6.0]]";
    let complex = "[[1.0+2.0j, -2.0-4.0j, 3.0+6.0j],\n [4.0+8.0j, 5.0+10.0j, -6.0-12.0j]]";
    let cube = "[[[0.0, 1.0],\n  [2.0, 3.0],\n  [4.0, 5.0]],\n\n [[6.0, 7.0],\n  [8.0, 9.0],\n  [10.0, 11.0]]]";
    let files = [
        (
            "i1 i2_big_endian i4 i8 f8 f8_big_endian f8_version2",
            "f64 [2, 3]",
            real,
        ),
        ("f4 f4_version3", "f32 [2, 3]", real),
        ("f2 f2_big_endian", "f16 [2, 3]", real),
        ("c8", "complex64 [2, 3]", complex),
        ("c16_big_endian_fortran", "complex128 [2, 3]", complex),
        ("fortran", "f64 [2, 3, 2]", cube),
        ("bool", "f64 [2]", "[1.0, 0.0]"),
        ("u1", "f64 [2]", "[255.0, 0.0]"),
        ("u8", "f64 [2]", "[9.223372036854776e18, 1.0]"),
        ("scalar", "f64 []", "2.5"),
        ("empty", "f64 [0, 3]", "[]"),
        #[cfg(target_arch = "x86_64")]
        (
            "x86_long_double",
            "rounded to f64",
            "[0.1, -0.0, 1e-310, -1e308, inf, NaN]",
        ),
    ];
    for (names, message, expected) in files {
        for name in names.split(' ') {
            let printed = run(&format!("einsum ... {name}.npy --device cpu")).expect(0, message);
            assert_eq!(printed.trim_end(), expected, "{name}");
        }
    }
}

#[test]
fn mixed_types_promote() {
    let pairs = [
        ("f2.npy f4.npy", "f32", "91.0"),
        ("f2.npy i1.npy", "f64", "91.0"),
        ("f4.npy c8.npy", "complex64", "91.0+182.0j"),
        ("c8.npy f8.npy", "complex128", "91.0+182.0j"),
        ("f8.npy i4.npy --dtype bf16", "bf16", "91.0"),
    ];
    for (files, dtype, expected) in pairs {
        let printed =
            run(&format!("einsum ij,ij {files}")).expect(0, &format!("computed {dtype} []"));
        assert_eq!(printed.trim_end(), expected);
    }
    run("einsum ij c8.npy --dtype f32").expect(1, "complex values cannot be converted to f32");
}

#[test]
fn a_contraction_agrees_with_numpy() {
    let folder = folder_with(&["x.npy", "y.npy"]);
    let printed = run_in(
        folder.path(),
        "einsum abc,cdb->da x.npy y.npy -o z.npy --check",
    )
    .expect(0, "check passed");
    assert_eq!(printed, "");
    let (found, expected) = (
        load(&folder.path().join("z.npy")),
        load(&data().join("x_times_y.npy")),
    );
    assert_eq!((found.0, found.1), (expected.0, expected.1));
    assert!(
        found
            .2
            .iter()
            .zip(expected.2)
            .all(|(found, expected)| (found - expected).norm() < 1e-13)
    );
}

#[test]
fn results_are_written_in_their_own_type() {
    for name in ["f2.npy", "f4.npy", "c8.npy", "scalar.npy", "empty.npy"] {
        let folder = folder_with(&[name]);
        run_in(folder.path(), &format!("einsum ... {name} -o copy.npy")).expect(0, "computed");
        assert_eq!(
            load(&folder.path().join("copy.npy")),
            load(&data().join(name))
        );
    }
    let folder = folder_with(&["f8.npy"]);
    run_in(folder.path(), "einsum ... f8.npy --dtype bf16 -o f4.npy").expect(0, "bf16");
    assert_eq!(
        load(&folder.path().join("f4.npy")),
        load(&data().join("f4.npy"))
    );
}

#[test]
fn files_without_usable_numbers_are_refused() {
    let files = [
        ("inexact.npy", "9007199254740993 has no exact f64 value"),
        ("text.npy", "is not a number"),
        ("records.npy", "holds records"),
        ("make.py", "does not start with %%MatrixMarket"),
        ("absent.npy", "cannot read absent.npy"),
    ];
    for (name, message) in files {
        run(&format!("einsum ... {name}")).expect(1, message);
    }
}

#[test]
fn headers_are_not_trusted() {
    let file = |shape: &str| {
        let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}, }}\n");
        [
            b"\x93NUMPY\x01\x00",
            &(header.len() as u16).to_le_bytes()[..],
            header.as_bytes(),
            &[0; 16],
        ]
        .concat()
    };
    let files = [
        (
            file("(1000000000000,)"),
            "needs 8000000000000 bytes of data, but there are 16",
        ),
        (file("(1,)"), "more than the 8 bytes"),
        (file("(4294967296, 4294967296, 0)"), "invalid or too large"),
        (file("(-2,)"), "invalid or too large"),
        (file(&"(".repeat(5000)), "records"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(),
            "claims 4294967295 bytes",
        ),
        (b"\x93NUMPY\x04\x00".to_vec(), "version 4.0"),
        (b"PK\x03\x04".to_vec(), ".npz"),
    ];
    for (bytes, message) in files {
        let error = npy::read(&bytes[..]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(npy::read(&file("(2L, 1L)")[..]).unwrap().shape(), [2, 1]);
    assert_eq!(npy::read(&file("(2,)").repeat(2)[..]).unwrap().shape(), [2]);
}

#[test]
fn every_truncation_is_an_error_and_no_damaged_byte_is_a_panic() {
    let whole = fs::read(data().join("f8.npy")).unwrap();
    for at in 0..whole.len() {
        assert!(npy::read(&whole[..at]).is_err(), "{at}");
        for byte in *b"\0\xff9(),'\\" {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            if let Ok(array) = npy::read(&damaged[..]) {
                assert_eq!(array.into_tensor::<f64>(&Device::cpu()).unwrap().len(), 6);
            }
        }
    }
}

#[test]
fn a_failed_run_leaves_the_output_as_it_was() {
    let folder = folder_with(&["f8.npy"]);
    run_in(folder.path(), "einsum ij,jk --shapes 2x3,2x3 -o f8.npy")
        .expect(1, "label j has extent 3");
    run_in(folder.path(), "einsum ij f8.npy -o absent/out.npy")
        .expect(1, "its folder does not exist");
    run_in(folder.path(), "einsum ij f8.npy -o .").expect(1, "it is a folder");
    assert_eq!(
        fs::read(folder.path().join("f8.npy")).unwrap(),
        fs::read(data().join("f8.npy")).unwrap()
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn replacing_a_file_keeps_its_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = folder_with(&["f8.npy"]);
    let [file, link] = ["f8.npy", "link.npy"].map(|name| folder.path().join(name));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    run_in(folder.path(), "einsum ij->j --shapes 2x3 -o link.npy").expect(0, "computed");
    assert!(link.is_symlink());
    assert_eq!(load(&file).1, [3]);
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn a_file_of_many_blocks_goes_round() {
    let (folder, shape) = (tempdir().unwrap(), [701, 1001]);
    let value = |at: &[usize]| (at[0] * 1001 + at[1]) as f64;
    let tensor = tensor_ops::Tensor::from_fn(&Device::cpu(), shape, value).unwrap();
    npy::write(
        fs::File::create(folder.path().join("a.npy")).unwrap(),
        &tensor,
    )
    .unwrap();
    for dtype in ["f64", "f32"] {
        let einsum = format!("einsum ij->ij a.npy --dtype {dtype}");
        run_in(folder.path(), &format!("{einsum} -o b.npy")).expect(0, "computed");
        let values = load(&folder.path().join("b.npy")).2.into_iter();
        assert!(values.eq((0..701 * 1001).map(|at| Complex64::from(f64::from(at)))));
        assert_eq!(
            run_in(folder.path(), &einsum).expect(0, "computed"),
            format!(
                "{dtype} [701, 1001] with norm 3.393650e8: [0.0, 1.0, 2.0, ..., 701698.0, 701699.0, 701700.0]\n"
            )
        );
    }
    run_in(folder.path(), "einsum ij a.npy --dtype f16").expect(1, "is too large for f16");
}
