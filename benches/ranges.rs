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

const SHORT: Duration = Duration::from_micros(10);
const TIME_EACH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    WithoutRanges,
    Idle,
    Recording,
}

struct Bench<'a> {
    gemm: &'a Gemm,
    recorder: &'a Arc<Recorder>,
    y: Vec<f32>,
}

impl Bench<'_> {
    /// The seconds that one of `calls` products takes.
    fn sample(&mut self, case: &Case, way: Way, calls: usize) -> f64 {
        let Case { m, ref x, ref weights, .. } = *case;
        let _attachment = (way == Way::Recording).then(|| profile::attach(self.recorder.clone()));
        let options = MatmulOptions::new().label("blk.12.attn_output.weight");
        let start = Instant::now();
        for _ in 0..calls {
            let x = MatRef::new(x, m, weights.k()).unwrap();
            let y = MatMut::new(&mut self.y[..m * weights.n()], m, weights.n()).unwrap();
            match way {
                Way::WithoutRanges => unstable::matmul_without_ranges(self.gemm, x, weights, y),
                _ => self.gemm.matmul_with(x, weights, y, options),
            }
            .unwrap();
        }
        start.elapsed().as_secs_f64() / calls as f64
    }

    /// `cases` grow in size. The machine's speed drifts, so it keeps moving to the one that takes
    /// [`SHORT`].
    fn report(&mut self, shape: &str, cases: &[Case], calls: usize) {
        let (mut ways, mut rounds) = ([Way::WithoutRanges, Way::Idle, Way::Recording], Vec::new());
        let (start, mut rng, mut at) = (Instant::now(), fastrand::Rng::with_seed(0), 0_usize);
        while start.elapsed() < TIME_EACH {
            if rounds.len().is_multiple_of(8) {
                let is_long = self.sample(&cases[at], Way::Idle, calls) > SHORT.as_secs_f64();
                at = if is_long { at.saturating_sub(1) } else { (at + 1).min(cases.len() - 1) };
                self.sample(&cases[at], Way::Idle, calls);
            }
            rng.shuffle(&mut ways);
            let mut round = [0.0; 3];
            for way in ways {
                let mut sample = || self.sample(&cases[at], way, calls);
                round[way as usize] = deeper(rng.usize(..128), &mut sample);
            }
            rounds.push(round);
        }
        let cost = |way: Way| {
            percent(rounds.iter().map(|round| round[way as usize] / round[0] - 1.0).collect())
        };
        let summary = self.recorder.take().summary();
        assert_eq!(summary.dropped(), 0);
        println!(
            "| {shape} | {} | {:.1?} | {} | {} | {} ns |",
            summary.products()[0].product().report().threads(),
            Duration::from_secs_f64(median(rounds.iter().map(|round| round[0]).collect())),
            cost(Way::Idle),
            cost(Way::Recording),
            summary.scheduling_per_task().as_nanos(),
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
    let case = |m, n, k| Case::random(Format::Q4_0, [m, n, k], 0);
    let short: Vec<Case> = (1..=48).map(|step| case(1, 64 * step, 1024)).collect();
    let large = [case(128, 4096, 4096)];
    for threads in [1, 2] {
        let executor = RayonExecutor::with_threads(threads).unwrap();
        let gemm = &Gemm::builder().executor(executor).build().unwrap();
        let mut bench = Bench { gemm, recorder: &recorder, y: vec![0.0; 128 * 4096] };
        bench.report("1 × N × 1024", &short, 50);
        bench.report("128 × 4096 × 4096", &large, 1);
    }
}
