//! Adds a recording up.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::recording::{Event, Opening, Track};
use super::{
    Phase, ProductInfo, ProductSummary, RangeEnd, Recording, Speed, Step, Summary, ThreadSummary,
};

/// What the tracks have in common.
#[derive(Default)]
struct Tally<'a> {
    /// The products that ended, with their times.
    products: Vec<(&'a ProductInfo<'static>, Duration)>,
    /// The time that each thread computed for, by the id of the product.
    computing: HashMap<u64, Vec<Duration>>,
}

pub(super) fn summarize(recording: &Recording) -> Summary {
    let events = recording.tracks.iter().flat_map(|track| &track.events);
    let times = events.map(|&(time, _)| time);
    let span = Duration::from_nanos(times.clone().max().unwrap_or(0) - times.min().unwrap_or(0));
    let mut tally = Tally::default();
    let threads = recording.tracks.iter().map(|track| tally.add(track, span)).collect();
    let (imbalance, dropped) = (tally.imbalance(), recording.dropped());
    Summary { threads, products: tally.kinds_of_product(), span, imbalance, dropped }
}

impl<'a> Tally<'a> {
    /// The time between two events goes to the innermost range that is open.
    fn add(&mut self, track: &'a Track, span: Duration) -> ThreadSummary {
        let (name, times) = (track.name.clone(), <_>::default());
        let mut thread = ThreadSummary { name, tasks: 0, tasks_taken_over: 0, times, span };
        let mut computing: HashMap<u64, Duration> = HashMap::new();
        let mut open: Vec<(u64, &Opening)> = Vec::new();
        let mut before = track.events.first().map_or(0, |&(time, _)| time);
        for &(time, ref event) in &track.events {
            if let Some((_, innermost)) = open.last() {
                thread.times[innermost.phase() as usize] += Duration::from_nanos(time - before);
            }
            before = time;

            let since = |start| Duration::from_nanos(time - start);
            match event {
                Event::Begin(opening) => open.push((time, opening)),
                Event::End(end) => match open.pop() {
                    Some((start, Opening::Product(info))) => {
                        self.products.push((&info[0], since(start)))
                    }
                    Some((start, Opening::Step(id, Step::Compute))) => {
                        *computing.entry(*id).or_default() += since(start);
                        thread.add_tasks(end, since(start));
                    }
                    _ => {}
                },
                Event::Cut => _ = open.pop(),
                Event::Mark(_) => {}
            }
        }
        for (id, time) in computing {
            self.computing.entry(id).or_default().push(time);
        }
        thread
    }

    fn imbalance(&self) -> Option<f64> {
        let (mut busiest, mut average) = (0.0, 0.0);
        for (product, _) in &self.products {
            let workers = product.report().threads();
            if let Some(times) = self.computing.get(&product.id()).filter(|_| workers > 1) {
                let seconds = times.iter().map(Duration::as_secs_f64);
                busiest += seconds.clone().fold(0.0, f64::max);
                average += seconds.sum::<f64>() / workers.max(times.len()) as f64;
            }
        }
        (average > 0.0).then(|| (busiest / average - 1.0).max(0.0))
    }

    fn kinds_of_product(mut self) -> Vec<ProductSummary> {
        self.products.sort_by_key(|(product, _)| product.id());
        let mut kinds: HashMap<_, ProductSummary> = HashMap::new();
        for (product, time) in self.products {
            let (report, speed) = (product.report(), Speed::of(product, time));
            kinds
                .entry((
                    &product.label,
                    product.m,
                    (product.weights.format, product.n(), product.k()),
                    report.kernel(),
                    report.threads(),
                ))
                .and_modify(|kind| kind.speed = kind.speed.plus(speed))
                .or_insert_with(|| ProductSummary { first: product.clone(), speed });
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by_key(|kind| (Reverse(kind.speed.time), kind.first.id()));
        kinds
    }
}

impl ThreadSummary {
    /// The range has just been counted as compute, gaps between tasks and all.
    fn add_tasks(&mut self, end: &RangeEnd, time: Duration) {
        self.tasks += end.tasks();
        self.tasks_taken_over += end.tasks_taken_over();
        let gaps = end.scheduling().min(time).min(self.time(Phase::Compute));
        self.times[Phase::Compute as usize] -= gaps;
        self.times[Phase::Product as usize] += gaps;
    }
}
