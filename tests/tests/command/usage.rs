//! Options, messages and exit statuses.

use crate::{command, data, run};

#[test]
fn bad_usage_exits_with_2() {
    let mistakes = [
        ("", "Usage"),
        ("einsum ij", "required"),
        ("einsum --chek ij f8.npy", "no such option"),
        ("einsum i1 --shapes 2x2", "is not a letter"),
        ("einsum ij f8.npy --shapes 2x2", "cannot be used with"),
        ("einsum ij --shapes 2xx2", "not an extent"),
        ("einsum ij --shapes 2x2 --dtype f8", "unknown element type"),
        ("einsum ij f8.npy --precision low", "full, tf32, f16, bf16"),
        ("einsum ij f8.npy --route fast", "auto, cutensor, generated"),
        ("einsum ij f8.npy --device tpu", "unknown device"),
        ("doctor --device tpu", "unknown device"),
    ];
    for (arguments, message) in mistakes {
        assert_eq!(run(arguments).expect(2, message), "");
    }
}

#[test]
fn bad_data_exits_with_1() {
    let mistakes = [
        (
            "einsum ij,jk --shapes 2x3,4x5",
            "label j has extent 3 in operand 0 but 4 in operand 1",
        ),
        ("einsum ij,jk f8.npy", "2 operand(s), but 1"),
        ("einsum ij --shapes 4294967296x4294967296", "too large"),
        ("einsum ij --shapes 1000000000x1000000000", "out of memory"),
        (
            "einsum ij->i --shapes 1000000x1000000 --memory-limit 1GB",
            "the least that would do",
        ),
        ("einsum ij f8.npy -o new/", "it names a folder"),
        ("einsum ij f8.npy --device cuda:4096", "cuda:4096"),
        ("doctor --device cuda:4096", "cuda:4096"),
    ];
    for (arguments, message) in mistakes {
        assert_eq!(run(arguments).expect(1, message), "");
    }
}

#[test]
fn random_operands_follow_the_seed() {
    let print = |seed| {
        run(&format!(
            "einsum ,i->i --shapes ,3 --device cpu --seed {seed}"
        ))
        .expect(0, "f64 [3] on cpu")
    };
    assert_eq!(print(1), print(1));
    assert_ne!(print(1), print(2));
}

#[test]
fn a_large_result_is_summarised() {
    let printed = run("einsum i,j --shapes 100,200 --dtype f32").expect(0, "computed");
    assert!(
        printed.starts_with("f32 [100, 200] with norm") && printed.len() < 200,
        "{printed}"
    );
}

#[test]
fn an_expression_may_start_with_an_arrow() {
    assert_eq!(run("einsum -> scalar.npy").expect(0, "computed"), "2.5\n");
}

#[test]
fn the_check_passes_in_every_type() {
    for dtype in ["f16", "bf16", "f32", "f64", "complex64", "complex128"] {
        run(&format!(
            "einsum ab,bcd,de --shapes 9x33,33x5x17,17x4 --dtype {dtype} --check --device cpu"
        ))
        .expect(0, "check passed");
    }
}

#[test]
fn the_check_fails_when_an_intermediate_overflows() {
    // In f16, 255³ is infinite before it is multiplied by the zero in the last operand.
    let arguments = "einsum a,a,a,b u1.npy u1.npy u1.npy bool.npy --dtype f16 --device cpu --check";
    run(arguments).expect(1, "check failed");
}

#[test]
fn the_check_needs_something_finite_to_compare() {
    let check = |operands| {
        run(&format!(
            "einsum {operands} --dtype f16 --device cpu --check"
        ))
    };
    check("a,a,a-> u1.npy u1.npy u1.npy").expect(1, "compared nothing finite");
    check("a,a,a->a u1.npy u1.npy u1.npy").expect(0, "over the 1 of 2 elements that are finite");
    check("ij empty.npy").expect(0, "check passed");
}

#[test]
fn verbose_shows_the_plan() {
    run("einsum ab,bc,c --shapes 50x50,50x50,50 --device cpu --tune -v")
        .expect(0, "5.00e3  cpu gemm       0  bc,c->b");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for arguments in [
        "einsum ij f8.npy",
        "einsum ij definite.mtx",
        "einsum ij f8.npy -o -",
        #[cfg(unix)]
        "einsum ij f8.npy -o /dev/stdout",
        "plan ij --shapes 2x2",
        "plan ij --shapes 2x2 --json",
        #[cfg(unix)]
        "plan ij --shapes 2x2 --svg /dev/stdout",
        "solve definite.mtx",
        "solve definite.mtx --json",
        "doctor",
        "--help",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = command(&data(), arguments)
            .stderr(writer.try_clone().unwrap())
            .stdout(writer)
            .status();
        assert_eq!(status.unwrap().code(), Some(0), "{arguments}");
    }
}

#[test]
fn the_doctor_tries_the_cpu_and_accounts_for_the_card() {
    let report = run("doctor").expect(0, "");
    assert!(
        [
            "\ncpu: ",
            "test contraction: ok",
            "cuda:0",
            "default device"
        ]
        .iter()
        .all(|part| report.contains(part)),
        "{report}"
    );
}

#[test]
fn a_memory_limit_is_kept_or_refused() {
    let einsum = "einsum ab,cbe,ae->ac --shapes 1000x20,10x20x20,1000x20 --device cpu --check -v --memory-limit";
    crate::run(&format!("{einsum} 900kB")).expect(0, "slices");
    crate::run(&format!("{einsum} 1kB")).expect(1, "the least that would do");
}
