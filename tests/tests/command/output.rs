//! No run destroys an input, and an existing output survives one that fails or dies while it writes.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use tempfile::{TempDir, tempdir};

use crate::{BINARY, Outcome, outcome, run_in};

/// Each writes more than 1 KiB to the file that is named after it.
const WRITERS: [(&str, &str); 6] = [
    ("einsum ij --shapes 40x40 -o", "out.npy"),
    ("einsum ij --shapes 40x40 -o", "out.mtx"),
    ("einsum ij --shapes 40x40 -o", "out.mtx.gz"),
    ("einsum ij diagonal.mtx -o", "out.npz"),
    ("solve diagonal.mtx -o", "out.npy"),
    ("plan a,a,a,a --shapes 2,2,2,2 --svg", "out.svg"),
];

/// Runs where `name` exists, and where a write past a file's first block raises SIGXFSZ.
fn with_little_room(on_signal: &str, arguments: &str, name: &str) -> (Outcome, TempDir) {
    let folder = tempdir().unwrap();
    let entries = String::from_iter((1..=200).map(|at| format!("{at} {at}\n")));
    let matrix =
        format!("%%MatrixMarket matrix coordinate pattern general\n200 200 200\n{entries}");
    fs::write(folder.path().join("diagonal.mtx"), matrix).unwrap();
    fs::write(folder.path().join(name), "earlier").unwrap();
    let script = format!(
        "ulimit -c 0; ulimit -f 1; trap '{on_signal}' XFSZ; exec \"$0\" {arguments} {name} --device cpu"
    );
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script])
        .arg(&*BINARY)
        .current_dir(folder.path());
    (outcome(&mut shell), folder)
}

#[test]
fn a_failed_write_leaves_the_file_and_nothing_else() {
    for (arguments, name) in WRITERS {
        let (outcome, folder) = with_little_room("", arguments, name);
        outcome.expect(1, &format!("cannot write {name}"));
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"earlier");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn a_run_that_is_killed_as_it_writes_leaves_the_file() {
    for (arguments, name) in WRITERS {
        let (outcome, folder) = with_little_room("-", arguments, name);
        assert_eq!(outcome.status, None, "{outcome:?}");
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"earlier");
    }
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npy");
    fs::write(&path, "earlier").unwrap();
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    run_in(folder.path(), "einsum i --shapes 2 -o out.npy").expect(1, "it is read-only");
    assert_eq!(fs::read(path).unwrap(), b"earlier");
}

#[test]
fn a_loop_of_links_is_not_replaced() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npy");
    std::os::unix::fs::symlink("out.npy", &path).unwrap();
    run_in(folder.path(), "einsum i --shapes 2 -o out.npy").expect(1, "symbolic links");
    assert!(path.is_symlink());
}

#[test]
fn standard_output_is_appended_to_even_if_it_is_a_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    fs::write(&path, "earlier").unwrap();
    let log = fs::File::options().append(true).open(&path).unwrap();
    let mut command = crate::command(folder.path(), "einsum i --shapes 2 -o /dev/stdout");
    outcome(command.stdout(log)).expect(0, "computed");
    assert!(fs::read(path).unwrap().starts_with(b"earlier\x93NUMPY"));
}

#[test]
fn a_link_to_a_new_file_is_followed() {
    let folder = tempdir().unwrap();
    std::os::unix::fs::symlink("target.npy", folder.path().join("link.npy")).unwrap();
    run_in(folder.path(), "einsum i --shapes 2 -o link.npy").expect(0, "computed");
    assert!(folder.path().join("link.npy").is_symlink());
    assert!(folder.path().join("target.npy").is_file());
}

#[test]
fn a_named_pipe_that_loses_the_result_is_a_failure() {
    let folder = tempdir().unwrap();
    let pipes = ["out.npy", "out.npz"].map(|name| folder.path().join(name));
    assert!(
        Command::new("mkfifo")
            .args(&pipes)
            .status()
            .unwrap()
            .success()
    );
    run_in(folder.path(), "einsum i --shapes 2 -o out.npz").expect(1, "not a pipe");
    let reader = std::thread::spawn(move || drop(fs::File::open(&pipes[0]).unwrap()));
    run_in(folder.path(), "einsum i --shapes 300000 -o out.npy").expect(1, "cannot write out.npy");
    reader.join().unwrap();
}

#[test]
fn an_input_is_never_an_output() {
    let folder = tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let matrix = fs::read_to_string(crate::data().join("definite.mtx")).unwrap();
    fs::write(at("other.mtx"), &matrix).unwrap();
    fs::write(at("input"), "").unwrap();
    fs::hard_link(at("input"), at("hard")).unwrap();
    std::os::unix::fs::symlink("input", at("soft")).unwrap();
    std::os::unix::fs::symlink(".", at("here")).unwrap();
    for (arguments, contents) in [
        ("einsum ij,ij other.mtx input -o", &matrix[..]),
        ("solve input -o", &matrix),
        ("solve other.mtx --rhs soft -o", &matrix),
        ("plan input --svg", r#"{"eq": "a", "shapes": [[2]]}"#),
    ] {
        fs::write(at("input"), contents).unwrap();
        for name in ["input", "./input", "here/input", "hard", "soft", "-"] {
            let mut command = crate::command(folder.path(), &format!("{arguments} {name}"));
            if name == "-" {
                command.stdout(fs::File::options().append(true).open(at("input")).unwrap());
            }
            outcome(&mut command).expect(1, "it is also the input");
            assert_eq!(fs::read_to_string(at("input")).unwrap(), contents);
        }
    }
    let mut command = crate::command(folder.path(), "solve other.mtx --json -o x.npy");
    command.stdout(fs::File::create(at("x.npy")).unwrap());
    outcome(&mut command).expect(1, "--json is printed there too");
}

#[test]
fn a_signal_leaves_no_temporary_file() {
    for (setup, signals) in [
        ("", &[libc::SIGINT][..]),
        ("", &[libc::SIGTERM]),
        ("", &[libc::SIGHUP]),
        // As under `nohup`, only the second is fatal.
        ("trap '' HUP;", &[libc::SIGHUP, libc::SIGTERM]),
    ] {
        let folder = tempdir().unwrap();
        let files = || fs::read_dir(folder.path()).unwrap().count();
        let script =
            format!("{setup} exec \"$0\" einsum i,j --shapes 1500,1500 --device cpu -o x.mtx.gz");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .arg(&*BINARY)
            .current_dir(folder.path());
        // SAFETY: `signal` may be called after a fork. A test that runs in the background would
        // otherwise pass on the signals that it ignores.
        unsafe {
            shell.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = shell.stderr(Stdio::null()).spawn().unwrap();
        while files() == 0 && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert_eq!(files(), 1);
        for &signal in signals {
            // SAFETY: it takes no pointer.
            assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
        }
        assert_eq!(child.wait().unwrap().signal(), signals.last().copied());
        assert_eq!(files(), 0);
    }
}
