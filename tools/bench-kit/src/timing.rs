//! Timing on a noisy machine: contenders take turns, and each reports its median.

use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Takes one sample, and returns the seconds that one call took.
pub type Contender<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// The least that a sample lasts, so that the clock and the switch of contenders do not show.
const SAMPLE_SECONDS: f64 = 0.004;

/// The seconds that `work` takes.
pub fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Makes a contender of `call`. A short call is repeated, after one that is not timed.
pub fn repeated<'a>(mut call: impl FnMut() + 'a) -> Contender<'a> {
    let mut seconds = time(&mut call);
    Box::new(move || {
        if seconds < SAMPLE_SECONDS {
            seconds = time(&mut call).min(seconds);
        }
        let calls = (SAMPLE_SECONDS / seconds.max(1e-7)).ceil();
        seconds = time(|| (0..calls as usize).for_each(|_| call())) / calls;
        seconds
    })
}

/// Samples the contenders in turn for about `seconds`, and at least three times each.
/// Returns each one's median.
pub fn alternate(contenders: &mut [Contender<'_>], seconds: f64) -> Vec<f64> {
    let start = Instant::now();
    let mut samples = vec![Vec::new(); contenders.len()];
    let mut rounds = 0;
    while rounds < 3 || start.elapsed().as_secs_f64() < seconds {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            samples.push(contender());
        }
        rounds += 1;
    }
    samples.into_iter().map(median).collect()
}

/// There must be at least one sample.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// A progress bar on standard error, if that is a terminal. It has no thread to disturb timing.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
