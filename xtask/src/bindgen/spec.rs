//! What is bound from each library, and where its files lie in an SDK folder.

use std::path::{Path, PathBuf};

use crate::workspace::{self, find};

/// One library and its `-sys` crate.
pub(super) struct Spec {
    /// The vendor's name for it.
    pub(super) name: &'static str,
    /// The prefix of its functions, which is also the stem of its library and crate.
    pub(super) prefix: &'static str,
    pub(super) header: &'static str,
    /// The macros that hold the header's major, minor and patch version.
    pub(super) version_macros: [&'static str; 3],
    /// The oldest accepted version. Symbols that came later are optional.
    pub(super) oldest: super::history::Version,
    /// The macros and variables to bind.
    pub(super) values: &'static str,
    /// The functions and types to leave out. Anything else with the prefix is bound, so that
    /// what a new release adds shows up in the report.
    pub(super) left_out: &'static [&'static str],
}

pub(super) const CUTENSOR: Spec = Spec {
    name: "cuTENSOR",
    prefix: "cutensor",
    header: "cutensor.h",
    version_macros: ["CUTENSOR_MAJOR", "CUTENSOR_MINOR", "CUTENSOR_PATCH"],
    oldest: [2, 0, 0],
    values: "CUTENSOR_.*",
    left_out: &[],
};

pub(super) const CUSPARSE: Spec = Spec {
    name: "cuSPARSE",
    prefix: "cusparse",
    header: "cusparse.h",
    version_macros: [
        "CUSPARSE_VER_MAJOR",
        "CUSPARSE_VER_MINOR",
        "CUSPARSE_VER_PATCH",
    ],
    oldest: [12, 0, 0],
    values: "CUSPARSE_VER.*",
    left_out: &[
        // Legacy products and solves, preconditioners, colouring and pruning, with their types.
        "cusparse[SDCZX](gemvi|bsrx?mv|bsrmm|bsrs[vm]2|[bc]sri(lu|c)02|g[tp]sv|csrcolor).*",
        "cusparse[SDH]prune.*",
        "cusparse[GS]etColorAlgs",
        ".*(s[vm]2|02|Color|[Pp]rune)Info(_t)?",
        "cusparse(SolvePolicy|ColorAlg)_t",
        // Declared in the header, but never exported.
        "cusparse[SDCZ].*2gebs[rc]_bufferSizeExt",
        "cusparseXgebsr2csr",
    ],
};

pub(super) const CUSOLVER: Spec = Spec {
    name: "cuSOLVER",
    prefix: "cusolver",
    header: "cusolverDn.h",
    version_macros: [
        "CUSOLVER_VER_MAJOR",
        "CUSOLVER_VER_MINOR",
        "CUSOLVER_VER_PATCH",
    ],
    oldest: [11, 7, 2],
    values: "CUSOLVER_VER.*",
    left_out: &[
        // Declared in the header, but never exported.
        "cusolverDnLogger.*",
        // The mixed-precision refinement solvers, with their types.
        "cusolverDn[A-Z]{2}ge(sv|ls)(_bufferSize)?",
        "cusolver(Dn)?IRS.*",
        "cusolverPrecType_t",
    ],
};

impl Spec {
    pub(super) fn crate_dir(&self) -> PathBuf {
        workspace::root().join(format!("{}-sys", self.prefix))
    }

    /// The main header, if `sdk` has it.
    pub(super) fn header(&self, sdk: &Path) -> Option<PathBuf> {
        find(sdk, &format!("include/{}", self.header))
    }

    /// The shared library, if `sdk` has it.
    pub(super) fn library(&self, sdk: &Path) -> Option<PathBuf> {
        find(sdk, &format!("lib{}.so.*", self.prefix))
    }
}
