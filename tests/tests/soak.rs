//! Mixed work on several threads gives right results, and keeps host and device memory flat.
//!
//! It measures the whole process, so it has a program to itself. `TENSOR_OPS_SOAK_SECONDS` sets
//! how long it runs.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::io::Write;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::graph::{Bindings, Graph};
use tensor_ops::{
    AsOperand, Device, Einsum, Method, Outcome, Result, Solver, SparseMatrix, Tensor, UnaryOp,
    einsum,
};
use tensor_ops_tests::naive::{self, Array};

const THREADS: u64 = 4;
/// Memory is sampled after each. The first third are the warm-up.
const PHASES: u32 = 12;
const EXPRESSIONS: [&str; 5] = [
    "ab,bc->ac",
    "abc,cd->dba",
    "abc,abd->adc",
    "abcd->ca",
    "ab,bc,cd->da",
];

struct Worker<'a> {
    device: Device,
    random: StdRng,
    rounds: usize,
    /// Every worker reads it, each on its own stream.
    shared: &'a SparseMatrix<f64>,
}

/// Each row sums to 6. It is symmetric and positive definite.
fn ring(device: &Device, rows: usize) -> Result<SparseMatrix<f64>> {
    let row = |row| {
        [
            (row, row, 4.0),
            (row, (row + 1) % rows, 1.0),
            ((row + 1) % rows, row, 1.0),
        ]
    };
    SparseMatrix::from_triplets(device, [rows; 2], (0..rows).flat_map(row))
}

fn ring_times(x: &Array) -> Vec<f64> {
    let at = |row: usize| x.values[row % x.values.len()].re;
    (0..x.values.len())
        .map(|row| 4.0 * at(row) + at(row + 1) + at(row + x.values.len() - 1))
        .collect()
}

fn real(array: &Array) -> Vec<f64> {
    array.values.iter().map(|value| value.re).collect()
}

impl Worker<'_> {
    /// Small integers, whose sums are exact in any order.
    fn operand(&mut self, shape: Vec<usize>) -> Result<(Tensor<f64>, Array)> {
        let draw = |_: usize| f64::from(self.random.random_range(-2..=2)).into();
        let values = (0..shape.iter().product()).map(draw).collect();
        let array = Array { shape, values };
        Ok((
            Tensor::from_slice(&self.device, &array.shape, &real(&array))?,
            array,
        ))
    }

    /// Operands for an expression with these extents of `a` to `d`, and its result.
    fn problem(
        &mut self,
        expression: &str,
        extents: [usize; 4],
    ) -> Result<(Vec<Tensor<f64>>, Vec<f64>)> {
        let terms = expression.split_once("->").unwrap().0.split(',');
        let shape = |term: &str| {
            term.bytes()
                .map(|label| extents[usize::from(label - b'a')])
                .collect()
        };
        let (tensors, arrays): (_, Vec<_>) = terms
            .map(|term| self.operand(shape(term)))
            .collect::<Result<_>>()?;
        Ok((tensors, real(&naive::einsum(expression, &arrays))))
    }

    /// There are thousands of shapes, so new plans keep coming.
    fn one_shot(&mut self) -> Result<()> {
        let expression = EXPRESSIONS[self.random.random_range(0..EXPRESSIONS.len())];
        let extents = [(); 4].map(|()| self.random.random_range(1..=7));
        let (operands, expected) = self.problem(expression, extents)?;
        assert_eq!(
            einsum(expression, &operands)?.to_vec()?,
            expected,
            "{expression}, {extents:?}"
        );
        Ok(())
    }

    fn plan(&mut self) -> Result<()> {
        let expression = "ab,bc,cd,da->ac";
        let (operands, expected) = self.problem(expression, [5, 6, 7, 8])?;
        let mut plan = Einsum::new(expression)?.plan(&operands)?;
        for _ in 0..3 {
            assert_eq!(plan.run(&operands)?.to_vec()?, expected, "{plan}");
        }
        Ok(())
    }

    /// On a stream and in a pool that live only as long.
    fn graph(&mut self) -> Result<()> {
        let (operands, product) = self.problem("ab,bc->ac", [8, 12, 16, 0])?;
        let (pool, mut graph) = (self.device.new_pool(256 << 20)?, Graph::new());
        let (a, b) = (graph.input("a", [8, 12])?, graph.input("b", [12, 16])?);
        let ab = graph.matmul(a, b)?;
        let positive = graph.unary(UnaryOp::Abs, ab)?;
        let y = graph.output("y", positive)?;
        let (mut plan, mut out) = (graph.plan(&pool)?, Tensor::zeros(&pool, [8, 16])?);
        for _ in 0..2 {
            let inputs = Bindings::new()
                .input(a, &operands[0])
                .input(b, &operands[1]);
            plan.run(inputs.output(y, &mut out))?;
            let expected = product.iter().map(|value| value.abs());
            assert_eq!(out.to_vec()?, Vec::from_iter(expected), "{plan}");
        }
        Ok(())
    }

    fn sparse_and_solver(&mut self) -> Result<()> {
        let rows = self.shared.shape()[0];
        let (a, (x, array)) = (ring(&self.device, rows)?, self.operand(vec![rows])?);
        let mut b = Tensor::zeros(&self.device, [rows])?;
        for matrix in [self.shared, &a] {
            b.assign(0.0)?;
            Einsum::new("ij,j->i")?.run_into([matrix.as_operand(), x.as_operand()], &mut b)?;
            assert_eq!(b.to_vec()?, ring_times(&array));
        }
        let method = [Method::Cg, Method::BiCgStab, Method::Gmres][self.rounds % 3];
        let solution = Solver::new(method, &a).restart(4).jacobi().solve(&b)?;
        let errors = solution
            .x
            .to_vec()?
            .into_iter()
            .zip(real(&array))
            .map(|(x, y)| (x - y).abs());
        assert!(
            solution.outcome == Outcome::Converged && errors.sum::<f64>() < 1e-3,
            "{method}: {solution:?}"
        );
        Ok(())
    }

    fn work_until(&mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            (0..40).try_for_each(|_| self.one_shot())?;
            self.plan()?;
            self.graph()?;
            self.sparse_and_solver()?;
            self.rounds += 1;
        }
        self.device.synchronize()
    }
}

/// What is measured, and by how many MiB it may grow. A pool grows in steps of 32. cuTENSOR touches
/// a sixth of what a plan allocates, so resident memory lags the heap while cached plans are replaced.
const MEASURES: [(&str, f64); 5] = [
    ("host heap", 24.0),
    ("host resident", 96.0),
    ("pool in use", 8.0),
    ("pool reserved", 64.0),
    ("card, besides the pool", 32.0),
];

/// The MiB of each of [`MEASURES`], where the device has it. The host's leave out what the workers'
/// caches of plans say that they hold, since those grow up to their bound.
fn sample(device: &Device, workers: &[Worker<'_>]) -> [Option<f64>; 5] {
    let bytes = |worker: &Worker<'_>| worker.device.cache_statistics().bytes;
    let cached = workers.iter().map(bytes).sum::<usize>() as f64 / 1_048_576.0;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap();
    let host = resident.replace("kB", "").trim().parse::<f64>().unwrap() / 1024.0 - cached;
    // SAFETY: it only reads the allocator's counters, under its locks.
    let heap = unsafe { libc::mallinfo2() };
    let heap = (heap.uordblks + heap.hblkhd) as f64 / 1_048_576.0 - cached;
    let Some(stream) = device.cuda_stream() else {
        return [Some(heap), Some(host), None, None, None];
    };
    let pool = stream.device().pool().statistics().unwrap();
    let [in_use, reserved] = [pool.in_use, pool.reserved].map(|bytes| bytes as f64 / 1_048_576.0);
    [
        Some(heap),
        Some(host),
        Some(in_use),
        Some(reserved),
        on_the_card().map(|all| all - reserved),
    ]
}

/// The MiB that the driver counts for this process. In a container it lists processes under other
/// numbers, and then this one is known only if it is alone.
fn on_the_card() -> Option<f64> {
    let query = [
        "--query-compute-apps=pid,used_memory",
        "--format=csv,noheader,nounits",
    ];
    let list = String::from_utf8(
        Command::new("nvidia-smi")
            .args(query)
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let rows: Vec<_> = list
        .lines()
        .filter_map(|line| line.split_once(", "))
        .collect();
    let own = rows
        .iter()
        .find(|(pid, _)| rows.len() == 1 || pid.parse() == Ok(process::id()));
    let mebibytes = own.and_then(|(_, used)| used.trim().parse().ok());
    if mebibytes.is_none() {
        say(&format!(
            "nvidia-smi does not list process {}: {list:?}",
            process::id()
        ));
    }
    mebibytes
}

/// Unlike `eprintln`, this is not captured.
fn say(line: &str) {
    let line = format!("soak: {line}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
}

fn soak(device: &Device, default_seconds: u64) {
    let seconds =
        env::var("TENSOR_OPS_SOAK_SECONDS").map_or(default_seconds, |text| text.parse().unwrap());
    let shared = &ring(device, 300).unwrap();
    let worker = |seed| Worker {
        device: device.new_stream().unwrap(),
        random: StdRng::seed_from_u64(seed),
        rounds: 0,
        shared,
    };
    let mut workers: Vec<_> = (0..THREADS).map(worker).collect();
    let (start, mut samples) = (Instant::now(), Vec::new());
    for _ in 0..PHASES {
        let end = Instant::now() + Duration::from_secs(seconds) / PHASES;
        thread::scope(|scope| {
            for worker in &mut workers {
                scope.spawn(move || worker.work_until(end).unwrap());
            }
        });
        let (rounds, now) = (
            workers.iter().map(|worker| worker.rounds).sum::<usize>(),
            sample(device, &workers),
        );
        let shown = MEASURES
            .iter()
            .zip(now)
            .filter_map(|((name, _), size)| Some(format!("{name} {:.1}", size?)));
        say(&format!(
            "{:.0?}, {rounds} rounds; MiB: {}",
            start.elapsed(),
            Vec::from_iter(shown).join("; ")
        ));
        samples.push(now);
    }

    let (warm, last) = (samples[samples.len() / 3 - 1], samples[samples.len() - 1]);
    let grown = MEASURES
        .iter()
        .enumerate()
        .filter_map(|(index, (name, allowed))| {
            let growth = last[index]? - warm[index]?;
            (growth > *allowed).then(|| format!("{name} grew by {growth:.1} MiB"))
        });
    assert_eq!(Vec::from_iter(grown), [""; 0]);
}

#[test]
fn a_short_soak_on_the_cpu() {
    soak(&Device::cpu(), 3);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_soak() {
    soak(&Device::cuda(0).unwrap(), 120);
}
