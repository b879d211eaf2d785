//! The doubles that exist. The build script compiles this list, and the harness selects from it.

/// A shared library, built from C into the folder `name` as `file`.
pub(crate) struct Double {
    pub(crate) name: &'static str,
    pub(crate) file: &'static str,
    /// The environment variable through which the product is told the file's path, or `""`.
    #[allow(dead_code, reason = "only the harness reads it")]
    pub(crate) variable: &'static str,
    /// Compiler arguments, separated by spaces: sources under `tests/doubles`, and `-D` options.
    #[allow(dead_code, reason = "only the build script reads it")]
    pub(crate) arguments: &'static str,
}

/// A build of the cuSPARSE double. `-DcusparseX=absent` takes a symbol out.
macro_rules! cusparse {
    ($name:literal, $options:literal) => {
        Double {
            name: $name,
            file: "libcusparse.so.12",
            variable: "CUSPARSE_LIBRARY",
            arguments: concat!(
                "cusparse/conversions.c cusparse/descriptors.c cusparse/elements.c ",
                "cusparse/products.c cusparse/spgemm.c unused.c -DSYMBOLS=<cusparse.h> -lm ",
                $options
            ),
        }
    };
}

/// The driver comes first, and the rest link to it. A test gets the first double of each file name,
/// unless it asks for another by name.
#[rustfmt::skip]
pub(crate) const DOUBLES: &[Double] = &[
    Double { name: "driver", file: "libcuda.so.1", variable: "", arguments: "driver/calls.c driver/cards.c driver/graphs.c driver/kernels.c driver/memory.c driver/objects.c driver/streams.c" },
    Double { name: "cutensor", file: "libcutensor.so.2", variable: "CUTENSOR_LIBRARY", arguments: "cutensor/library.c cutensor/descriptors.c cutensor/execute.c" },
    Double { name: "cutensor-without-optional", file: "libcutensor.so.2", variable: "CUTENSOR_LIBRARY", arguments: "cutensor/library.c cutensor/descriptors.c cutensor/execute.c -DWITHOUT_OPTIONAL" },
    Double { name: "cutensor-without-contract", file: "libcutensor.so.2", variable: "CUTENSOR_LIBRARY", arguments: "cutensor/library.c cutensor/descriptors.c cutensor/execute.c -DWITHOUT_CONTRACT" },
    Double { name: "cutensor-without-cublaslt", file: "libcutensor.so.2", variable: "CUTENSOR_LIBRARY", arguments: "cutensor/library.c cutensor/descriptors.c cutensor/execute.c -Wl,--filter=libcublasLt.so.99" },
    cusparse!("cusparse", ""),
    cusparse!("cusparse-without-spmv", "-O0 -DcusparseSpMV=absent"),
    cusparse!("cusparse-without-bsr", "-O0 -DcusparseCreateBsr=absent"),
    Double { name: "cusolver", file: "libcusolver.so.12", variable: "CUSOLVER_LIBRARY", arguments: "cusolver.c unused.c -DSYMBOLS=<cusolver.h>" },
    // The product knows no file of this name, so only a test that sets NVRTC_LIBRARY gets one of these.
    Double { name: "nvrtc", file: "nvrtc.so", variable: "", arguments: "nvrtc.c -DPATCH=0 -Wl,--build-id" },
    Double { name: "nvrtc-patched", file: "nvrtc.so", variable: "", arguments: "nvrtc.c -DPATCH=1 -Wl,--build-id" },
];
