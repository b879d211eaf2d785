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
        (
            "rounded.mtx",
            "coordinate real general\n2 2 4\n1 1 4\n1 2 1\n2 1 1.000000000000001\n2 2 3\n",
        ),
        (
            "singular.mtx",
            "coordinate pattern general\n2 2 4\n1 1\n1 2\n2 1\n2 2\n",
        ),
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
    let report =
        json(run("a.mtx --preconditioner jacobi --json -o s.npy").expect(0, "cg with jacobi on"));
    assert!(
        report["converged"] == true && report["iterations"] == 2,
        "{report}"
    );
    assert!(
        report["relative_residual"].as_f64().unwrap() < 1e-14
            && folder.path().join("s.npy").exists()
    );
    assert_eq!(
        run("u.mtx --rhs b.mtx").expect(0, "gmres with ilu on"),
        "[[1.0],\n [0.0]]\n"
    );

    let report = json(
        run("a.mtx --method cg --preconditioner none --max-iterations 1 --json -o t.npy")
            .expect(1, "did not converge in 1"),
    );
    assert!(report["converged"] == false && !folder.path().join("t.npy").exists());
    run("swap.mtx --rhs b.mtx --method cg").expect(1, "broke down");
    run("swap.mtx --preconditioner jacobi").expect(1, "zero in row 0");
    run("u.mtx --method cg").expect(1, "the matrix is not Hermitian");
    run("b.mtx --method gmres").expect(1, "must be square");
    run("b.mtx --preconditioner amg").expect(1, "none or jacobi");
    run("a.mtx --method newton").expect(2, "cg, minres, bicgstab, gmres, lsqr");

    for (arguments, method, preconditioner) in [
        ("a.mtx", "cg", "amg"),
        ("rounded.mtx", "cg", "amg"),
        ("swap.mtx --rhs b.mtx", "minres", "none"),
        ("u.mtx", "gmres", "ilu"),
        ("b.mtx", "lsqr", "none"),
        ("a.mtx --preconditioner ilu", "cg", "ilu"),
        ("a.mtx --preconditioner dense", "cg", "dense"),
        ("swap.mtx --preconditioner dense", "gmres", "dense"),
        (
            "u.mtx --method lsqr --preconditioner jacobi",
            "lsqr",
            "jacobi",
        ),
        ("singular.mtx --rhs b.mtx --method lsqr", "lsqr", "none"),
    ] {
        let report = json(run(&format!("{arguments} --json")).expect(0, method));
        assert!(
            report["method"] == method
                && report["preconditioner"] == preconditioner
                && report["setup_seconds"].is_f64(),
            "{report}"
        );
    }
    let report = json(run("singular.mtx --rhs b.mtx --json").expect(1, "trying lsqr"));
    assert!(
        report["converged"] == false && report["relative_residual"].as_f64().unwrap() < 0.71,
        "{report}"
    );
}

/// A path's Laplacian with its rows shuffled and in unequal units, where incomplete factors are of no use.
fn inverts_when_all_else_fails(device: &str) {
    let folder = tempfile::tempdir().unwrap();
    let run = |order: usize, scale: f64, options: &str| {
        let entries = (0..order).flat_map(|row| {
            let unit = scale * 10_f64.powi(row as i32 * 5 % 9 - 4);
            (row.saturating_sub(1)..order.min(row + 2)).map(move |column| {
                let value = unit * if column == row { 2.5 } else { -1.0 };
                format!("{} {} {value:e}\n", (row * 37 + 11) % order + 1, column + 1)
            })
        });
        let header = format!(
            "%%MatrixMarket matrix coordinate real general\n{order} {order} {}\n",
            3 * order - 2
        );
        fs::write(
            folder.path().join("a.mtx"),
            header + &String::from_iter(entries),
        )
        .unwrap();
        run_in(
            folder.path(),
            &format!("solve a.mtx --device {device} {options}"),
        )
    };
    for scale in [1.0, 1e-200, 1e200] {
        let x = run(200, scale, "--max-iterations 60 -o x.mtx");
        x.expect(0, "gmres with dense on");
        let text = fs::read_to_string(folder.path().join("x.mtx")).unwrap();
        let x = Vec::from_iter(text.lines().filter_map(|line| line.parse::<f64>().ok()));
        assert!(
            x.len() == 200 && x.iter().all(|own| (own - 1.0).abs() < 1e-10),
            "{text}"
        );
    }
    run(4097, 1.0, "--preconditioner dense").expect(1, "at most 4096 rows");
}

fn eigenpairs(device: &str) {
    let folder = folder();
    let run = |arguments: &str| {
        run_in(
            folder.path(),
            &format!("eigs {arguments} --device {device}"),
        )
    };
    let exact = [3.5 - 1.25_f64.sqrt(), 3.5 + 1.25_f64.sqrt()];
    for preconditioner in ["auto", "none", "jacobi", "ilu", "amg", "dense"] {
        for (arguments, expected) in [
            ("a.mtx", &exact[..]),
            ("a.mtx --which highest --count 1", &exact[1..]),
            ("swap.mtx", &[-1.0, 1.0]),
        ] {
            let text = run(&format!(
                "{arguments} --preconditioner {preconditioner} --json -o v.npy"
            ))
            .expect(0, "converged");
            let report: Value = serde_json::from_str(&text).unwrap();
            let near = |(at, exact): (usize, &f64)| {
                (report["values"][at].as_f64().unwrap() - exact).abs() < 1e-12
                    && report["residuals"][at].as_f64().unwrap() < 1e-8
            };
            assert!(
                report["converged"] == true && expected.iter().enumerate().all(near),
                "{report}"
            );
        }
    }
    assert_eq!(run("a.mtx").expect(0, "").lines().count(), 2);
    let gram = run_in(folder.path(), "einsum ij,ij-> v.npy v.npy --device cpu").expect(0, "");
    assert!((gram.trim().parse::<f64>().unwrap() - 2.0).abs() < 1e-9);
    run("u.mtx").expect(1, "is not Hermitian");
    run("a.mtx --count 3").expect(1, "does not have 3");
}

#[test]
fn eigs_finds_either_end() {
    eigenpairs("cpu");
}

/// The values are the lowest and the tenth lowest from NumPy's `eigvalsh`.
fn public_matrices(device: &str) {
    let folder = tensor_ops_tests::data::require("mtx");
    let run = |arguments: String| {
        serde_json::from_str::<Value>(
            &run_in(&folder, &format!("{arguments} --json --device {device}")).expect(0, ""),
        )
        .unwrap()
    };
    for name in [
        "1138_bus", "bcsstk13", "bcsstk21", "young1c", "zenios", "ash219", "lp_e226",
    ] {
        assert!(
            run(format!("solve {name}.mtx"))["relative_residual"]
                .as_f64()
                .unwrap()
                <= 1e-8,
            "{name}"
        );
    }
    for (name, exact) in [
        ("1138_bus", [0.00351686001, 0.261119647]),
        ("bcsstk21", [7.21414712, 149.932745]),
        ("bcsstk13", [284.332813, 1551.98592]),
    ] {
        let report = run(format!("eigs {name}.mtx --count 10"));
        let near = |(at, exact): (usize, f64)| {
            (report["values"][at].as_f64().unwrap() / exact - 1.0).abs() < 1e-6
        };
        assert!([0, 9].into_iter().zip(exact).all(near), "{name}: {report}");
    }
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_needs_no_options() {
    public_matrices("cpu");
}

#[test]
#[ignore = "needs a GPU, and the data in TENSOR_OPS_DATA"]
fn heavy_gpu_public_data_needs_no_options() {
    public_matrices("cuda");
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
fn solve_inverts_a_small_matrix_when_all_else_fails() {
    inverts_when_all_else_fails("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn heavy_gpu_sparse_commands() {
    sparse_einsums("cuda");
    solves("cuda");
    inverts_when_all_else_fails("cuda");
    eigenpairs("cuda");
}
