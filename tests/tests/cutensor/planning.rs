//! Preferences, attributes, cache files and the log.

use cuda_safe::Error;
use cuda_safe::cutensor::{
    Algorithm, Autotune, CacheMode, ComputeDescriptor, Handle, LogLevel, OperationDescriptor,
    PlanPreference, TensorDescriptor, log_to_tracing,
};
use cutensor_sys::cutensorStatus_t;
use itertools::iproduct;
use tensor_ops_tests::cutensor::{Case, Function};
use tensor_ops_tests::log;

use crate::capture::replay;
use crate::rig::{Outcome, Rig, Trial, on_gpu, same};

fn contraction(preference: PlanPreference) -> Case {
    Case {
        preference,
        scale: 4,
        ..Case::new(Function::Contraction)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_algorithm_and_kernel_is_right_or_not_supported() {
    on_gpu(|rig| {
        rig.check::<f64, f64, f64>(contraction(
            PlanPreference::new().cache_mode(CacheMode::None),
        ));
        for algorithm in [
            Algorithm::Default,
            Algorithm::DefaultPatient,
            Algorithm::Gett,
            Algorithm::Tgett,
            Algorithm::Ttgt,
        ] {
            for rank in [0, 1, 5000] {
                let preference = PlanPreference::new().algorithm(algorithm).kernel_rank(rank);
                let optional = rank > 0 || matches!(algorithm, Algorithm::Tgett | Algorithm::Ttgt);
                rig.attempt(preference, || {
                    match Trial::<f64, f64, f64>::new(rig, contraction(preference)) {
                        Err(error)
                            if optional
                                && matches!(
                                    error.downcast_ref(),
                                    Some(Error::CutensorNotSupported(_))
                                ) =>
                        {
                            println!("{algorithm:?} at rank {rank}: {error}");
                            Ok(())
                        }
                        trial => trial?.run_and_verify(&rig.stream),
                    }
                });
            }
        }
        Ok(())
    });
}

/// Fills the plan cache of a new handle, saves it, and loads it into another.
fn reload_plan_cache(rig: &mut Rig, autotune: Autotune, resized: bool) -> Outcome {
    rig.handle = Handle::new(rig.stream.device())?;
    if resized {
        rig.handle.resize_plan_cache(128)?;
    }
    // 2.9.0 keeps no entry for a contraction that is a plain batched matrix product.
    let case = Case {
        modes: "aebf,fced,abcd",
        scale: 2,
        ..contraction(PlanPreference::new().autotune(autotune))
    };
    let file = tempfile::NamedTempFile::new()?;
    let save = |handle: &Handle| -> Outcome<u64> {
        handle.write_plan_cache(&file)?;
        Ok(std::fs::metadata(&file)?.len())
    };
    let empty = save(&rig.handle)?;
    for _ in 0..5 {
        rig.check::<f64, f64, f64>(case);
    }
    let saved = save(&rig.handle)?;
    let mut fresh = Handle::new(rig.stream.device())?;
    // SAFETY: the file was written just now.
    let entries = unsafe { fresh.read_plan_cache(&file) }?;
    let loaded = save(&fresh)?;
    println!(
        "plan cache, {autotune:?}, resized {resized}: {empty} bytes empty, {saved} saved, \
         {loaded} once loaded, {entries} entries reported"
    );
    case.plan(&fresh)?;
    // The files show what the cache holds, whatever count cuTENSOR reports.
    same(entries > 0 || (saved > empty && loaded == saved), true)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_autotuning_stays_right_and_its_cache_loads_again() {
    // 2.9.0 cannot read up to a fifth of the files that it writes after autotuning.
    const INTERNAL: u32 = cutensorStatus_t::CUTENSOR_STATUS_INTERNAL_ERROR.0;
    let unreadable = |outcome: &Outcome| {
        matches!(
            outcome
                .as_ref()
                .err()
                .and_then(|error| error.downcast_ref()),
            Some(Error::Cutensor {
                call: "cutensorHandleReadPlanCacheFromFile",
                code: INTERNAL,
                ..
            })
        )
    };
    on_gpu(|rig| {
        let tunings = [
            (Autotune::Incremental { candidates: 3 }, 8),
            (Autotune::None, 1),
        ];
        for ((autotune, tries), resized) in iproduct!(tunings, [false, true]) {
            let outcome = (0..tries)
                .map(|_| reload_plan_cache(rig, autotune, resized))
                .find(|outcome| !unreadable(outcome));
            rig.attempt((autotune, resized), || {
                outcome.ok_or("no file was readable")?
            });
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_a_jit_plan_is_right_replays_and_its_kernels_load_again() {
    on_gpu(|rig| {
        let case = contraction(PlanPreference::new().jit(true));
        for round in ["compiling", "cached"] {
            let start = std::time::Instant::now();
            rig.check::<f64, f64, f64>(case);
            println!("JIT, {round}: {:?}", start.elapsed());
        }
        rig.attempt("replay", || replay(rig, case));
        let file = tempfile::NamedTempFile::new()?;
        rig.handle.write_kernel_cache(&file)?;
        // SAFETY: the file was written just now.
        Ok(unsafe { rig.handle.read_kernel_cache(&file) }?)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_attributes_describe_the_operation() {
    on_gpu(|rig| {
        let square = TensorDescriptor::create_for::<f64>(&rig.handle, &[8, 8], 256)?;
        let [a, b, d] = [&[0, 2], &[2, 1], &[0, 1]].map(|modes| square.modes(modes));
        let mut operation = OperationDescriptor::contraction(a, b, d, ComputeDescriptor::F64)?;
        rig.attempt("flops", || same(operation.flops()?, 1024.0));
        rig.attempt("bytes, of four tensors", || {
            same(operation.moved_bytes()?, 2048.0)
        });
        operation.set_tag(7)?;
        same(operation.tag()?, 7)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_log_reaches_tracing() {
    on_gpu(|rig| {
        log_to_tracing(LogLevel::ApiTrace)?;
        let events = log::collect("cutensor", || {
            drop(Case::new(Function::Contraction).plan(&rig.handle))
        });
        log_to_tracing(LogLevel::Off)?;
        match events
            .iter()
            .any(|(_, text)| text.contains("cutensorCreatePlan"))
        {
            true => Ok(()),
            false => Err(format!("the log was {events:?}").into()),
        }
    });
}
