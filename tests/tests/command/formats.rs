//! An output is in the format that its name says, and standard output holds nothing else.

use std::fs;

use tempfile::tempdir;

use crate::{command, data, run, run_in};

const GZIP: &[u8] = b"\x1f\x8b";

#[test]
fn the_suffix_decides_the_format() {
    let folder = tempdir().unwrap();
    for input in ["f8.npy", "definite.mtx"] {
        fs::copy(data().join(input), folder.path().join(input)).unwrap();
        let run =
            |arguments: String| run_in(folder.path(), &format!("einsum {arguments} --device cpu"));
        let sums = run(format!("ij->j {input}")).expect(0, "");
        for (name, start) in [
            ("x.NPY", &b"\x93NUMPY"[..]),
            ("x.npz", b"PK"),
            ("x.Mtx", b"%%MatrixMarket"),
            ("x.npy.GZ", GZIP),
            ("x.mtx.gz", GZIP),
        ] {
            run(format!("ij {input} -o {name}")).expect(0, "computed");
            assert!(
                fs::read(folder.path().join(name))
                    .unwrap()
                    .starts_with(start),
                "{name}"
            );
            assert_eq!(run(format!("ij->j {name}")).expect(0, ""), sums, "{name}");
        }
        let unpacked = |name| tensor_ops::mtx::open(folder.path().join(name));
        assert!(unpacked("x.mtx.gz").is_ok() && unpacked("x.npy.GZ").is_err());
    }
}

#[test]
fn an_impossible_output_is_refused_before_computing() {
    let folder = tempdir().unwrap();
    // These operands could not even be allocated.
    let huge = "--shapes 1000000x1000000x1000000";
    for (arguments, message) in [
        (format!("einsum ijk {huge} -o x.mtx"), "one or two axes"),
        (
            format!("einsum ijk-> {huge} -o x.MTX.gz"),
            "one or two axes",
        ),
        (format!("einsum ijk {huge} -o x.CSV"), "a result can be"),
        (format!("einsum ijk {huge} -o x.csv.gz"), "a result can be"),
        (format!("einsum ijk {huge} -o x.npy.zst"), "a result can be"),
        (format!("einsum ijk {huge} -o x.npz.gz"), "a result can be"),
        ("solve absent.mtx -o x.svg".to_owned(), "a result can be"),
        (
            "solve absent.mtx -o - --json".to_owned(),
            "--json is printed there",
        ),
        (
            "plan a --shapes 2 --svg x.png".to_owned(),
            "a drawing can be",
        ),
        (
            "plan a --shapes 2 --svg - --json".to_owned(),
            "--json is printed there",
        ),
    ] {
        assert_eq!(run_in(folder.path(), &arguments).expect(1, message), "");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_dash_is_standard_output() {
    for arguments in [
        "einsum ij f8.npy -v --check -o -",
        "solve definite.mtx -o -",
    ] {
        let output = command(&data(), arguments).output().unwrap();
        assert!(output.status.success());
        // The reader refuses anything before or after the array.
        tensor_ops::npy::read(&output.stdout[..]).unwrap();
    }
    let matrix = run("einsum ij definite.mtx -o -").expect(0, "computed");
    tensor_ops::mtx::read(matrix.as_bytes()).unwrap();
    roxmltree::Document::parse(&run("plan a,a --shapes 2,2 --svg -").expect(0, "")).unwrap();
    assert!(!data().join("-").exists());
}
