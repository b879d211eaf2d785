//! Plans are captured while another thread waits for the whole card, as `torch.cuda.synchronize` does.
//!
//! A wait that met a capture could crash the process, so this has a program to itself.

use std::thread;

use tensor_ops::cuda_safe::cudarc::driver::CudaContext;
use tensor_ops::cuda_safe::{self, Buffer, Graph, Loans, Stream};
use tensor_ops::{Device, Einsum, Result, Route, Tensor};

/// Runs `work` on four threads, and fails if it or a wait does.
fn beside_waits(work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let context = CudaContext::new(0).unwrap();
        let workers = [(); 4].map(|()| scope.spawn(&work));
        while !workers.iter().all(|worker| worker.is_finished()) {
            context.synchronize().unwrap();
        }
        (workers.into_iter()).try_for_each(|worker| worker.join().unwrap())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_captures_and_waits_for_the_card_do_not_meet() -> Result<()> {
    let device = cuda_safe::Device::new(0)?;
    beside_waits(|| {
        let stream = Stream::new(&device)?;
        let mut bytes = Buffer::<u8>::zeroed(&stream, 4)?;
        for value in (0..=255).cycle().take(2000) {
            let mut graph =
                Graph::capture(&device, |capture| capture.fill_bytes(&mut bytes, value))?;
            graph.launch(&stream, Loans::new().write(&mut bytes))?;
            assert_eq!(bytes.to_vec(&stream)?, [value; 4]);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_plans_of_both_routes_outlive_waits_for_the_card() -> Result<()> {
    let device = Device::cuda(0)?;
    beside_waits(|| {
        let a = Tensor::full(&device.new_stream()?, [8, 8], 1.0)?;
        for route in [Route::Cutensor, Route::Generated].repeat(25) {
            let chain = Einsum::new("ab,bc,cd,de,ef->af")?.route(route);
            let mut plan = chain.plan([&a; 5])?;
            for _ in 0..4 {
                assert_eq!(plan.run([&a; 5])?.to_vec()?, [4096.0; 64]);
            }
        }
        Ok(())
    })
}
