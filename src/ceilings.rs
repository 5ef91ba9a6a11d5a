//! The ceilings of a profile's summary.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::dispatch::ops::ceiling::{ArithmeticCeiling, CeilingThreads, ReadCeiling};
use crate::host::available_cpus;
use crate::profile::{ProductSummary, Summary};
use crate::{Error, Result};

/// Each round takes one sample of every ceiling, so that a busy moment spoils no median.
const ROUNDS: usize = 13;

impl Summary {
    /// Measures the most that this machine can do with each product's instructions and number of
    /// threads, which fills in the ceilings of every [`Speed`](crate::profile::Speed).
    ///
    /// It takes about a second and 512 MiB of memory. Nothing else should run meanwhile.
    ///
    /// # Errors
    ///
    /// If the memory or the threads cannot be had.
    pub fn measure_ceilings(&mut self) -> Result<()> {
        let cores = |kind: &ProductSummary| kind.first.report().threads().min(available_cpus());
        let Some(most) = self.products.iter().map(cores).max() else { return Ok(()) };
        let memory = ReadCeiling::new(&CeilingThreads::new(most)?)?;
        let mut all = vec![[Vec::new(), Vec::new()]; self.products.len()];
        for _ in 0..ROUNDS {
            // By the number of threads, and by the instructions unless it is the ceiling of memory.
            let mut samples = HashMap::new();
            let mut once = |key: (usize, _), sample: &dyn Fn(&CeilingThreads) -> f64| {
                Ok::<_, Error>(match samples.entry(key) {
                    Entry::Occupied(entry) => *entry.get(),
                    Entry::Vacant(entry) => *entry.insert(sample(&CeilingThreads::new(key.0)?)),
                })
            };
            for (kind, [per_operation, per_byte]) in self.products.iter().zip(&mut all) {
                let (report, cores) = (kind.first.report(), cores(kind));
                if let Some(peak) = ArithmeticCeiling::new(report) {
                    let key = (cores, Some((report.kernel.needs, report.precision())));
                    per_operation.push(once(key, &|threads| peak.seconds_per_operation(threads))?);
                }
                per_byte.push(once((cores, None), &|threads| memory.seconds_per_byte(threads))?);
            }
        }
        for (ProductSummary { speed, .. }, samples) in self.products.iter_mut().zip(all) {
            let each = samples.map(median);
            let amounts = [speed.operations, speed.bytes];
            speed.least_seconds = [0, 1].map(|index| Some(each[index]? * amounts[index]));
        }
        Ok(())
    }
}

fn median(mut samples: Vec<f64>) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied()
}
