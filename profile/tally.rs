//! Adds a recording up.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::events::{Event, Opening, Track};
use super::{Phase, ProductInfo, ProductSummary, RangeEnd, Speed, Step, Summary, ThreadSummary};
use crate::host::{ALLOCATION_BYTES, SMALL_ALLOCATIONS, has_room};

/// What the tracks have in common.
#[derive(Default)]
struct Tally<'a> {
    /// The products that ended, with their times.
    products: Vec<(&'a ProductInfo<'static>, Duration)>,
    /// By the id of the product.
    computing: HashMap<u64, Computing>,
}

/// The time that threads spent on one product's tasks.
#[derive(Default)]
struct Computing {
    longest: Duration,
    total: Duration,
    threads: usize,
}

/// `None` if there is no memory for a copy of each kind of product.
pub(super) fn summarize(tracks: &[Track], dropped: u64) -> Option<Summary> {
    let events = tracks.iter().flat_map(|track| &track.events);
    let times = events.map(|&(time, _)| time);
    let span = Duration::from_nanos(times.clone().max().unwrap_or(0) - times.min().unwrap_or(0));
    let mut tally = Tally::default();
    let threads = tracks.iter().map(|track| tally.add(track, span)).collect();
    let imbalance = tally.imbalance();
    Some(Summary { threads, products: tally.kinds_of_product()?, span, imbalance, dropped })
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
            let Computing { longest, total, threads } = self.computing.entry(id).or_default();
            (*longest, *total, *threads) = (time.max(*longest), *total + time, *threads + 1);
        }
        thread
    }

    fn imbalance(&self) -> Option<f64> {
        let (mut busiest, mut average) = (0.0, 0.0);
        for (product, _) in &self.products {
            let workers = product.report().threads();
            if let Some(times) = self.computing.get(&product.id()).filter(|_| workers > 1) {
                busiest += times.longest.as_secs_f64();
                average += times.total.as_secs_f64() / workers.max(times.threads) as f64;
            }
        }
        (average > 0.0).then(|| (busiest / average - 1.0).max(0.0))
    }

    fn kinds_of_product(mut self) -> Option<Vec<ProductSummary>> {
        let kind = |product: &'a ProductInfo<'_>| {
            let (report, shape) = (product.report(), [product.m, product.n(), product.k()]);
            (&product.label, shape, product.format(), report.kernel(), report.threads())
        };
        self.products.sort_unstable_by_key(|&(product, _)| (kind(product), product.id()));
        let runs = self.products.chunk_by(|a, b| kind(a.0) == kind(b.0));
        let bytes = |run: &[(&ProductInfo<'_>, _)]| ALLOCATION_BYTES + run[0].0.label.len();
        if !has_room(SMALL_ALLOCATIONS + runs.clone().map(bytes).sum::<usize>()) {
            return None;
        }
        let mut kinds: Vec<_> = runs
            .filter_map(|run| {
                let speeds = run.iter().map(|&(product, time)| Speed::of(product, time));
                Some(ProductSummary { first: run[0].0.clone(), speed: speeds.reduce(Speed::plus)? })
            })
            .collect();
        kinds.sort_unstable_by_key(|kind| (Reverse(kind.speed.time), kind.first.id()));
        Some(kinds)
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
