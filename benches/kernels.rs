//! Every kernel that this CPU has, and packing. Filter by name: `cargo bench -- avx2-q4-prefill`.

#[path = "../tests/common/mod.rs"]
mod common;

use criterion::{Criterion, Throughput};
use qgemm::{Backend, Format, Gemm, PackedWeights, RayonExecutor, SerialExecutor, unstable};

use common::Case;

/// A 7B model's attention matrix, and a 135M model's feed-forward one.
const SHAPES: [(usize, usize); 2] = [(4096, 4096), (1536, 576)];

fn bench_product(criterion: &mut Criterion, name: &str, gemm: &Gemm, case: &Case) {
    let (m, n, k) = (case.m, case.weights.n(), case.weights.k());
    let mut y = vec![0.0; m * n];
    criterion
        .benchmark_group(name)
        .sample_size(10)
        .throughput(Throughput::Elements((2 * m * n * k) as u64))
        .bench_function(format!("{}/{m}x{n}x{k}", case.weights.format()), |bencher| {
            bencher.iter(|| case.run_into(gemm, &mut y).unwrap());
        });
}

fn kernels(criterion: &mut Criterion) {
    for kernel in unstable::kernels().filter(|kernel| !kernel.is_modelled()) {
        let Some(gemm) = kernel.force(SerialExecutor) else { continue };
        let heights: &[usize] = match kernel.max_rows() {
            _ if kernel.backend() == Backend::Scalar => &[1],
            Some(most) => &[1, 4, most],
            None => &[32, 512],
        };
        for format in kernel.formats() {
            for (&m, (n, k)) in heights.iter().flat_map(|m| SHAPES.map(|shape| (m, shape))) {
                bench_product(criterion, kernel.name(), &gemm, &Case::random(format, [m, n, k], 0));
            }
        }
    }
}

/// More workers than cores must cost little.
fn threads(criterion: &mut Criterion) {
    for threads in [1, 2, 8] {
        let executor = RayonExecutor::with_threads(threads).unwrap();
        let gemm = Gemm::builder().executor(executor).build().unwrap();
        for m in [1, 128] {
            let case = Case::random(Format::Q4_0, [m, 4096, 4096], 0);
            bench_product(criterion, &format!("threads-{threads}"), &gemm, &case);
        }
    }
}

fn packing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pack");
    for &format in Format::ALL {
        let (n, k) = SHAPES[0];
        let blocks = Case::random(format, [0, n, k], 0).blocks;
        group.throughput(Throughput::BytesDecimal(blocks.len() as u64));
        group.bench_function(format.to_string(), |bencher| {
            bencher.iter(|| PackedWeights::from_blocks(format, &blocks, n, k).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    kernels(&mut criterion);
    threads(&mut criterion);
    packing(&mut criterion);
    criterion.final_summary();
}
