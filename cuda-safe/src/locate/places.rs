//! The folders where pip, conda, apt, the CUDA toolkit and `cargo xtask sdk` put libraries.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The library folders that exist on this machine, best first.
pub(super) fn folders() -> Vec<PathBuf> {
    let machine = Machine {
        variable: &|name| env::var_os(name),
        root: Path::new("/"),
        executable: env::current_exe().ok(),
    };
    machine.folders()
}

/// What the search reads from the process, so that tests can stand in for it.
pub(super) struct Machine<'a> {
    pub(super) variable: &'a dyn Fn(&str) -> Option<OsString>,
    pub(super) root: &'a Path,
    pub(super) executable: Option<PathBuf>,
}

impl Machine<'_> {
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let root = [self.root.to_owned()];
        let toolkits = [
            self.paths("CUDA_HOME"),
            self.paths("CUDA_PATH"),
            below(&root, &["usr/local/cuda", "usr/local/cuda*", "opt/cuda"]),
        ];
        let found = [
            below(&self.site_packages(), WHEEL_FOLDERS),
            below(&self.paths("CONDA_PREFIX"), &["lib"]),
            below(
                &root,
                &[
                    "usr/lib/*-linux-gnu/libcutensor/*",
                    "usr/lib64/libcutensor/*",
                ],
            ),
            below(&toolkits.concat(), &["lib64", "lib"]),
            below(self.xtask_sdk().as_slice(), WHEEL_FOLDERS),
        ];
        let mut seen = std::collections::HashSet::new();
        let mut folders = found.concat();
        folders.retain(|folder| folder.canonicalize().is_ok_and(|real| seen.insert(real)));
        folders
    }

    /// Where pip installs, worked out without running Python.
    fn site_packages(&self) -> Vec<PathBuf> {
        const SITES: &[&str] = &["lib*/python3*/site-packages", "lib*/python3*/dist-packages"];
        let others = [
            self.paths("CONDA_PREFIX"),
            self.python_prefixes(),
            self.paths("PYTHONUSERBASE"),
            below(&self.paths("HOME"), &[".local"]),
            vec![self.root.join("usr/local"), self.root.join("usr")],
        ];
        [
            below(&self.paths("VIRTUAL_ENV"), SITES),
            self.paths("PYTHONPATH"),
            below(&others.concat(), SITES),
        ]
        .concat()
    }

    /// The installation or virtual environment of the `python3` on `PATH`, and of the one it links to.
    fn python_prefixes(&self) -> Vec<PathBuf> {
        let mut pythons = self
            .paths("PATH")
            .into_iter()
            .map(|folder| folder.join("python3"));
        let Some(python) = pythons.find(|python| python.is_file()) else {
            return Vec::new();
        };
        let prefixes: Vec<_> = [Some(python.clone()), python.canonicalize().ok()]
            .iter()
            .flatten()
            .filter_map(|python| python.ancestors().nth(2).map(Path::to_owned))
            .collect();
        // pyenv's `shims/python3` is a script that runs one of `versions/*`.
        [below(&prefixes, &["versions/*"]), prefixes].concat()
    }

    /// `sdk` in the Cargo target folder that holds the running program, if one does.
    fn xtask_sdk(&self) -> Option<PathBuf> {
        // Programs lie in `<target>/[<triple>/]<profile>/`, tests and examples one level further down.
        let mut above = self.executable.as_deref()?.ancestors().skip(1).take(2);
        let mut target = above
            .find(|folder| folder.join(".cargo-lock").is_file())?
            .parent()?;
        if target
            .file_name()?
            .to_string_lossy()
            .contains("-unknown-linux-")
        {
            target = target.parent()?;
        }
        Some(target.join("sdk"))
    }

    /// The paths in a variable. A relative one would depend on the working directory, and is dropped.
    fn paths(&self, variable: &str) -> Vec<PathBuf> {
        let value = (self.variable)(variable).unwrap_or_default();
        env::split_paths(&value)
            .filter(|path| path.is_absolute())
            .collect()
    }
}

/// Where NVIDIA's wheels keep their libraries: `nvidia/cu13/lib`, or one folder each for CUDA 12.
const WHEEL_FOLDERS: &[&str] = &[
    "cutensor/lib",
    "nvidia/cu1*/lib",
    "nvidia/cublas/lib",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cusolver/lib",
    "nvidia/cusparse/lib",
    "nvidia/nvjitlink/lib",
];

/// The folders that match `patterns` below each of `bases`. The matches of one pattern come in
/// reverse order, which puts CUDA 13 before CUDA 12.
fn below(bases: &[PathBuf], patterns: &[&str]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for base in bases.iter().filter_map(|base| base.to_str()) {
        let base = glob::Pattern::escape(base.trim_end_matches('/'));
        for pattern in patterns {
            let matches = glob::glob(&format!("{base}/{pattern}"))
                .into_iter()
                .flatten()
                .flatten();
            let start = folders.len();
            folders.extend(matches.filter(|path| path.is_dir()));
            folders[start..].reverse();
        }
    }
    folders
}
