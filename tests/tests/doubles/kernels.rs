//! Which NVRTC serves, what it stores, and loads that fail. The doubles compile and run nothing.

use std::fs;

use tensor_ops::cuda_safe::{self, Compiler, Stream};
use tensor_ops::{Device, Einsum, Route, Tensor};
use tensor_ops_tests::doubles::{self, Doubles};

fn with_nvrtc(name: &str) -> Doubles {
    Doubles::new().env("NVRTC_LIBRARY", doubles::path(name))
}

fn matrix() -> Tensor<f32> {
    let stream = Stream::new(&cuda_safe::Device::new(0).unwrap()).unwrap();
    Tensor::zeros(&Device::from_cuda_stream(&stream).unwrap(), [8, 8]).unwrap()
}

fn transpose(route: Route) -> Einsum {
    Einsum::new("ab->ba").unwrap().route(route)
}

#[test]
fn an_nvrtc_that_does_not_know_the_card_counts_as_absent() {
    with_nvrtc("nvrtc")
        .env("DOUBLE_COMPUTE_CAPABILITY", "120")
        .run(|| {
            let a = matrix();
            let refusal = transpose(Route::Generated).run([&a]).unwrap_err();
            for text in [refusal.to_string(), a.device().report().description] {
                assert!(
                    text.contains("NVRTC 12.4") && text.contains("capability 12.0"),
                    "{text}"
                );
            }
            transpose(Route::Auto)
                .plan([&a])
                .unwrap()
                .run([&a])
                .unwrap();
            Compiler::load_for((9, 0)).unwrap();
            assert_eq!(
                ["nvrtcGetSupportedArchs", "nvrtcCompileProgram"].map(doubles::count),
                [1, 0]
            );
        });
}

#[test]
fn a_stored_kernel_serves_only_the_patch_level_that_compiled_it() {
    let cache = tempfile::tempdir().unwrap();
    for (nvrtc, compilations) in [
        ("nvrtc", 1),
        ("nvrtc-patched", 1),
        ("nvrtc", 0),
        ("nvrtc-patched", 0),
    ] {
        with_nvrtc(nvrtc)
            .env("TENSOR_OPS_CACHE", cache.path())
            .run(|| {
                // A subprocess makes a folder of its own too, and exits without dropping it.
                fs::remove_dir(cache.path()).unwrap();
                transpose(Route::Generated).plan([&matrix()]).unwrap();
                assert_eq!(doubles::count("nvrtcCompileProgram"), compilations);
            });
    }
}

#[test]
fn a_load_that_ran_out_of_memory_is_tried_again() {
    let doubles = Doubles::new().env("NVRTC_LIBRARY", "/absent");
    doubles.env("DOUBLE_FAILURE", "2").run(|| {
        let a = matrix();
        let reversed = a.view().reverse(0).unwrap();
        let run = || transpose(Route::Cutensor).run([&reversed]);
        let error = doubles::failing("cuModuleLoadData", 1, run).0.unwrap_err();
        assert!(error.to_string().contains("OUT_OF_MEMORY"), "{error}");
        run().unwrap();
        assert_eq!(doubles::count("cuModuleLoadData"), 2);
    });
}
