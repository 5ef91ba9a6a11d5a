//! Models a product on many cores: the real partitioner, with tasks that are timed on this one.

use bench_kit::cores::Machine;
use bench_kit::data::{Sample, floats};
use bench_kit::kind::Kind;
use bench_kit::timing::median;
use bench_kit::workload::Workload;
use qgemm::unstable::{Region, time_tasks};
use qgemm::{Executor, Format, Gemm, MatMut, MatRef};

/// Twelve channels of DDR5, as in a 64-core EPYC of 2023.
const BANDWIDTH: f64 = 400e9;

/// About what a cache line takes between two cores of one socket.
const HANDOVER: f64 = 50e-9;

const WORKERS: [usize; 3] = [32, 64, 128];

/// The partitioner asks only for the count.
struct Absent(usize);

impl Executor for Absent {
    fn workers(&self) -> usize {
        self.0
    }

    fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}
}

/// Every fourth worker has half the speed.
fn machine(workers: usize, bandwidth: f64) -> Machine {
    let speeds = (0..workers).map(|worker| if worker % 4 == 3 { 0.5 } else { 1.0 }).collect();
    Machine { speeds, bandwidth, handover: HANDOVER }
}

/// The regions for each count of workers, which take turns. Each task has its median time.
fn time(workload: &Workload<'_>, m: usize, counts: &[usize]) -> Vec<Vec<Region>> {
    let (n, k) = (workload.source.n, workload.source.k);
    let (x, mut y) = (floats(m, k, 0).unwrap(), vec![0.0; m * n]);
    let gemm = |&workers| Gemm::builder().executor(Absent(workers)).build().unwrap();
    let (gemms, mut turns) = (counts.iter().map(gemm).collect::<Vec<_>>(), workload.turns());
    let panel = Sample::new(workload.source.kind, 16, k).unwrap().source().unwrap().pack().unwrap();
    let mut runs = vec![Vec::new(); counts.len()];
    for _ in 0..if m == 1 { 101 } else { 5 } {
        for (gemm, runs) in gemms.iter().zip(&mut runs) {
            let x = MatRef::new(&x, m, k).unwrap();
            // One of many cores reads too few weights to lose X and the code from its caches.
            gemm.matmul(x, &panel, MatMut::new(&mut y[..m * 16], m, 16).unwrap()).unwrap();
            let y = MatMut::new(&mut y, m, n).unwrap();
            runs.push(time_tasks(gemm, x, turns.next().unwrap(), y).unwrap());
        }
    }
    runs.iter().map(|runs| medians(runs)).collect()
}

fn medians(runs: &[Vec<Region>]) -> Vec<Region> {
    let mut regions = runs[0].clone();
    for (index, region) in regions.iter_mut().enumerate() {
        region.own_seconds = median(runs.iter().map(|run| run[index].own_seconds).collect());
        for (task, seconds) in region.seconds.iter_mut().enumerate() {
            *seconds = median(runs.iter().map(|run| run[index].seconds[task]).collect());
        }
    }
    regions
}

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    println!("Modelled efficiency, with {} GB/s / with no limit\n", BANDWIDTH / 1e9);
    println!("| Weights | M | {} |", WORKERS.map(|count| format!("{count} workers")).join(" | "));
    println!("|---|--:|--:|--:|--:|");
    for format in [Format::Q4_0, Format::Q4K] {
        for (n, k) in [(4096, 4096), (11008, 4096), (4096, 11008)] {
            let sample = Sample::new(Kind::Blocks(format), n, k).unwrap();
            let workload = Workload::new(sample.source().unwrap(), true).unwrap();
            let bytes = workload.weights().packed_bytes() as f64;
            for m in [1, 512] {
                let plans = time(&workload, m, &[&[1], &WORKERS[..]].concat());
                let serial = machine(1, f64::INFINITY).replay(&plans[0], bytes);
                print!("| {format}, {n} × {k} | {m} |");
                for (workers, regions) in WORKERS.into_iter().zip(&plans[1..]) {
                    let [limited, free] = [BANDWIDTH, f64::INFINITY].map(|bandwidth| {
                        let machine = machine(workers, bandwidth);
                        100.0 * machine.ideal(serial, bytes) / machine.replay(regions, bytes)
                    });
                    print!(" {limited:.0}% / {free:.0}% |");
                }
                println!();
            }
        }
    }
}
