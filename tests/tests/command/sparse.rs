//! Sparse operands of `einsum`, and `solve`.

use std::fs;

use serde_json::Value;

use crate::run_in;

/// A folder with a definite matrix, one that is not symmetric, and one without a diagonal.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "a.mtx",
            "coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n",
        ),
        (
            "u.mtx",
            "coordinate integer general\n2 2 3\n1 1 1\n1 2 2\n2 2 1\n",
        ),
        ("swap.mtx", "coordinate pattern general\n2 2 2\n1 2\n2 1\n"),
        ("b.mtx", "array real general\n2 1\n1\n0\n"),
        ("bad.mtx", "coordinate real general\n2 2 1\n3 1 1\n"),
    ] {
        fs::write(
            folder.path().join(name),
            format!("%%MatrixMarket matrix {text}"),
        )
        .unwrap();
    }
    folder
}

fn sparse_einsums(device: &str) {
    let folder = folder();
    let run = |arguments: &str| {
        run_in(
            folder.path(),
            &format!("einsum {arguments} --device {device}"),
        )
    };
    assert_eq!(
        run("ij,jk->i a.mtx b.mtx --check").expect(0, "check passed"),
        "[4.0, 1.0]\n"
    );
    let square = run("ij,jk->ik u.mtx u.mtx --check").expect(0, "sparse f64 [2, 2] with 3 entries");
    assert!(
        square.ends_with("general\n2 2 3\n1 1 1\n1 2 4\n2 2 1\n"),
        "{square}"
    );
    for name in ["c.mtx", "c.mtx.gz", "c.npz", "c.npy"] {
        run(&format!("ij,jk->ik u.mtx u.mtx -o {name}")).expect(0, "");
        assert_eq!(run(&format!("ij->j {name}")).expect(0, ""), "[1.0, 5.0]\n");
    }
    assert!(
        fs::read(folder.path().join("c.npy"))
            .unwrap()
            .starts_with(b"\x93NUMPY")
    );
    run("ij,kl->ijkl a.mtx a.mtx").expect(1, "cannot be done sparsely");
    run("ij->i bad.mtx").expect(1, "line 3: row 3 is out of range");
}

fn solves(device: &str) {
    let folder = folder();
    let run = |arguments: &str| {
        run_in(
            folder.path(),
            &format!("solve {arguments} --device {device}"),
        )
    };
    let json = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let report = json(run("a.mtx --preconditioner jacobi --json -o s.npy").expect(0, "cg on"));
    assert!(
        report["converged"] == true && report["iterations"] == 2,
        "{report}"
    );
    assert!(
        report["relative_residual"].as_f64().unwrap() < 1e-14
            && folder.path().join("s.npy").exists()
    );
    assert_eq!(
        run("u.mtx --rhs b.mtx").expect(0, "gmres on"),
        "[[1.0],\n [0.0]]\n"
    );

    let report =
        json(run("a.mtx --max-iterations 1 --json -o t.npy").expect(1, "did not converge in 1"));
    assert!(report["converged"] == false && !folder.path().join("t.npy").exists());
    run("swap.mtx --rhs b.mtx").expect(1, "broke down");
    run("swap.mtx --preconditioner jacobi").expect(1, "zero in row 0");
    run("b.mtx").expect(1, "must be square");
    run("a.mtx --method newton").expect(2, "cg, bicgstab, gmres");
}

#[test]
fn einsum_takes_and_writes_matrix_files() {
    sparse_einsums("cpu");
}

#[test]
fn sparse_arrays_that_are_not_matrices_are_dense_operands() {
    let operands = "../../sparse/data/cube.npz ../../sparse/data/vector_csr.npz";
    let printed = crate::run(&format!("einsum ijk,k->i {operands}")).expect(0, "computed");
    assert_eq!(printed, "[5.0, 0.0]\n");
}

#[test]
fn solve_reports_each_outcome() {
    solves("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn heavy_gpu_sparse_commands() {
    sparse_einsums("cuda");
    solves("cuda");
}
