//! Every kernel that this CPU has, and packing. Filter by name: `cargo bench -- avx2-q4-prefill`.

#[path = "../tests/common/mod.rs"]
mod common;

use criterion::{Criterion, Throughput};
use qgemm::{Backend, Format, Gemm, PackedWeights, RayonExecutor, SerialExecutor, unstable};

use common::{Case, Kind, Source};

/// A 7B model's attention matrix, and a 135M model's feed-forward one.
const SHAPES: [(usize, usize); 2] = [(4096, 4096), (1536, 576)];

fn bench_product(
    criterion: &mut Criterion,
    name: &str,
    gemm: &Gemm,
    kind: Kind,
    [m, n, k]: [usize; 3],
) {
    let (k, mut case) = (kind.k(k), None);
    let mut y = vec![0.0; m * n];
    criterion
        .benchmark_group(name)
        .sample_size(10)
        .throughput(Throughput::Elements((2 * m * n * k) as u64))
        .bench_function(format!("{kind}/{m}x{n}x{k}"), |bencher| {
            // Made only if the filter lets this benchmark run.
            let case = case.get_or_insert_with(|| Case::random(kind, [m, n, k], 0));
            bencher.iter(|| case.run_into(gemm, &mut y).unwrap());
        });
}

fn kernels(criterion: &mut Criterion) {
    unstable::start_amx();
    for kernel in unstable::kernels().filter(|kernel| kernel.is_selectable()) {
        let Some(gemm) = kernel.force(SerialExecutor) else { continue };
        let empty = |kind| Case::random(kind, [0, 16, 256], 0).weights;
        for kind in Kind::all().into_iter().filter(|&kind| kernel.takes(&empty(kind))) {
            let heights: &[usize] = match *kernel.rows(&empty(kind)).0.end() {
                _ if kernel.backend() == Backend::Scalar => &[1],
                most @ 5..usize::MAX => &[1, 4, most],
                _ => &[32, 512],
            };
            for (&m, (n, k)) in heights.iter().flat_map(|m| SHAPES.map(|shape| (m, shape))) {
                bench_product(criterion, kernel.name(), &gemm, kind, [m, n, k]);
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
            bench_product(
                criterion,
                &format!("threads-{threads}"),
                &gemm,
                Format::Q4_0.into(),
                [m, 4096, 4096],
            );
        }
    }
}

fn packing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pack");
    let (n, k) = SHAPES[0];
    for kind in Kind::all() {
        group.throughput(Throughput::Elements((n * k) as u64));
        group.bench_function(kind.to_string(), |bencher| {
            match Case::random(kind, [0, n, k], 0).source {
                Source::Groups(groups) => groups.with_layer(n, k, |layer| {
                    bencher.iter(|| PackedWeights::from_woq(&layer).unwrap());
                }),
                blocks => bencher.iter(|| blocks.pack(n, k)),
            }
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
