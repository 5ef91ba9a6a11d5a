//! What ranges cost a product, with nothing attached and while recording.
//!
//! The differences are far smaller than a shared machine's drift. So the three ways to run take
//! turns in short samples, in a shuffled order, and each round gives one ratio to the baseline.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qgemm::profile::{self, Recorder};
use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, RayonExecutor, unstable};

use common::Case;

const SAMPLE: Duration = Duration::from_micros(500);
const TIME_EACH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    WithoutRanges,
    Idle,
    Recording,
}

struct Bench<'a> {
    gemm: &'a Gemm,
    case: Case,
    y: Vec<f32>,
    recorder: &'a Arc<Recorder>,
}

impl<'a> Bench<'a> {
    fn new(gemm: &'a Gemm, shape: [usize; 3], recorder: &'a Arc<Recorder>) -> Self {
        let (case, y) = (Case::random(Format::Q4_0, shape, 0), vec![0.0; shape[0] * shape[1]]);
        Self { gemm, case, y, recorder }
    }

    /// The product of one row that takes nearest to 10 µs on this machine.
    fn short(gemm: &'a Gemm, recorder: &'a Arc<Recorder>) -> Self {
        let mut n = 1024;
        for _ in 0..6 {
            let mut bench = Self::new(gemm, [1, n, 1024], recorder);
            let seconds = median((0..50).map(|_| bench.sample(Way::Idle, 50)).collect());
            n = ((n as f64 * 10e-6 / seconds / 64.0).round() as usize).max(1) * 64;
        }
        Self::new(gemm, [1, n, 1024], recorder)
    }

    /// The seconds that one of `calls` products takes.
    fn sample(&mut self, way: Way, calls: usize) -> f64 {
        let Case { m, ref x, ref weights, .. } = self.case;
        let _attachment = (way == Way::Recording).then(|| profile::attach(self.recorder.clone()));
        let options = MatmulOptions::new().label("blk.12.attn_output.weight");
        let start = Instant::now();
        for _ in 0..calls {
            let x = MatRef::new(x, m, weights.k()).unwrap();
            let y = MatMut::new(&mut self.y, m, weights.n()).unwrap();
            match way {
                Way::WithoutRanges => unstable::matmul_without_ranges(self.gemm, x, weights, y),
                _ => self.gemm.matmul_with(x, weights, y, options),
            }
            .unwrap();
        }
        start.elapsed().as_secs_f64() / calls as f64
    }

    fn report(mut self) {
        let calls = (SAMPLE.as_secs_f64() / self.sample(Way::Idle, 20)).ceil() as usize;
        let (mut ways, mut rounds) = ([Way::WithoutRanges, Way::Idle, Way::Recording], Vec::new());
        let (start, mut rng) = (Instant::now(), fastrand::Rng::with_seed(0));
        while start.elapsed() < TIME_EACH {
            rng.shuffle(&mut ways);
            let mut round = [0.0; 3];
            for way in ways {
                round[way as usize] = deeper(rng.usize(..128), &mut || self.sample(way, calls));
            }
            rounds.push(round);
        }
        let cost = |way: Way| {
            percent(rounds.iter().map(|round| round[way as usize] / round[0] - 1.0).collect())
        };
        let summary = self.recorder.take().summary();
        assert_eq!(summary.dropped(), 0);
        let product = summary.products()[0].product();
        println!(
            "| {} × {} × {} | {} | {:.1?} | {} | {} | {:.0?} |",
            product.m(),
            product.n(),
            product.k(),
            product.report().threads(),
            Duration::from_secs_f64(median(rounds.iter().map(|round| round[0]).collect())),
            cost(Way::Idle),
            cost(Way::Recording),
            summary.scheduling_per_task(),
        );
    }
}

/// Where the stack lies against the data moves a short product by 2%, and each way has its own
/// depth. So samples run below a random number of frames.
#[inline(never)]
fn deeper(frames: usize, sample: &mut dyn FnMut() -> f64) -> f64 {
    black_box(if frames == 0 { sample() } else { deeper(frames - 1, sample) })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median, and half its 95% confidence interval.
fn percent(mut ratios: Vec<f64>) -> String {
    ratios.sort_by(f64::total_cmp);
    let (middle, reach) = (ratios.len() / 2, ratios.len().isqrt());
    let at = |index: usize| 100.0 * ratios[index.min(ratios.len() - 1)];
    let spread = at(middle + reach) - at(middle.saturating_sub(reach));
    format!("{:+.2}% ± {:.2}", at(middle), spread / 2.0)
}

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    println!(
        "| Q4_0, M × N × K | Threads | Time | Nothing attached | Recording | Scheduling a task |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let recorder = Arc::new(Recorder::with_capacity(2, 128 << 20).unwrap());
    for threads in [1, 2] {
        let executor = RayonExecutor::with_threads(threads).unwrap();
        let gemm = Gemm::builder().executor(executor).build().unwrap();
        Bench::short(&gemm, &recorder).report();
        Bench::new(&gemm, [128, 4096, 4096], &recorder).report();
    }
}
