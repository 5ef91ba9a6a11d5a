//! Explaining why a back end is not used.

use std::{fmt, io};

use super::{Selector, features_up_to};
use crate::dispatch::cpu::{amx_refusal, table};
use crate::kernels::Kernel;
use crate::quant::Layout;
use crate::types::{Backend, Error, Features, Precision, Result};

/// A faster back end that a product does not use. It prints as the reason.
#[derive(Clone, Copy, Debug)]
pub struct PassedOver {
    backend: Backend,
    obstacle: Obstacle,
}

impl PassedOver {
    /// The back end that is not used.
    pub fn backend(&self) -> Backend {
        self.backend
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.obstacle.fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
enum Obstacle {
    Missing(Features),
    Capped(Backend),
    NoKernelFor(Precision),
    /// Its kernels pay only from this many rows on.
    TooFewRows(usize),
}

impl Selector {
    /// The back ends above the one that [`select`](Self::select) chooses, fastest first.
    pub fn passed_over(&self, layout: Layout, m: usize) -> impl Iterator<Item = PassedOver> {
        let chosen = self.select(layout, m).info.backend;
        let above = Backend::ALL.iter().copied().rev().take_while(move |&backend| backend > chosen);
        above.map(move |backend| PassedOver { backend, obstacle: self.obstacle(backend, layout) })
    }

    fn obstacle(&self, backend: Backend, layout: Layout) -> Obstacle {
        let capped = self.cap.filter(|&cap| cap < backend).map(Obstacle::Capped);
        let missing = |kernel: &Kernel| kernel.info.needs.without(self.features);
        let least_rows = |kernel: &Kernel| *self.tuning.rows(kernel, layout).0.start();
        let nearest = table::selectable()
            .filter(|kernel| kernel.info.backend == backend && self.suits(kernel, layout))
            .min_by_key(|kernel| (missing(kernel) != Features::NONE, least_rows(kernel)))
            .map(|kernel| match missing(kernel) {
                Features::NONE => Obstacle::TooFewRows(least_rows(kernel)),
                missing => Obstacle::Missing(missing),
            });
        let obstacle = capped.or(unavailable(backend, self.features)).or(nearest);
        obstacle.unwrap_or(Obstacle::NoKernelFor(self.precision_for(layout)))
    }
}

/// Under a `cap` that keeps AMX from being started, only what the CPU has is checked.
pub(crate) fn check_backend(backend: Backend, cap: Option<Backend>) -> Result<()> {
    let mut features = features_up_to(cap.into_iter().chain([backend]).min());
    if cap.is_some_and(|cap| cap < Backend::Amx) {
        features = features.with(Features::GRANT).with(Features::KNOWN_ANSWER);
    }
    match unavailable(backend, features) {
        None => Ok(()),
        Some(obstacle) => Err(Error::BackendUnavailable { backend, reason: obstacle.to_string() }),
    }
}

fn unavailable(backend: Backend, features: Features) -> Option<Obstacle> {
    let needs = backend.needs();
    (!features.contains(needs)).then(|| Obstacle::Missing(needs.without(features)))
}

/// The first thing that is wrong, in the order of start-up.
fn explain(missing: Features, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let instructions = missing.without(Features::CONDITIONS);
    if instructions != Features::NONE {
        write!(f, "this CPU lacks {instructions:?}")
    } else if missing.contains(Features::PALETTE) {
        f.write_str("this CPU names AMX but describes no tiles of 16 × 64 bytes")
    } else if missing.without(Features::GRANT.with(Features::KNOWN_ANSWER)) != Features::NONE {
        f.write_str("the operating system has not enabled its registers")
    } else if missing.contains(Features::GRANT) {
        f.write_str("the operating system has not granted it to this process")?;
        match amx_refusal() {
            Some(error) if error.kind() == io::ErrorKind::StorageFull => {
                f.write_str(": a thread's sigaltstack is too small")
            }
            Some(error) => write!(f, ": {error}"),
            None => Ok(()),
        }
    } else {
        f.write_str("a tile product with a known answer came out wrong")
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Missing(missing) => explain(missing, f),
            Self::TooFewRows(rows) => write!(f, "it pays only from {rows} rows on"),
            Self::Capped(cap) => write!(f, "the back end is capped at {cap}"),
            Self::NoKernelFor(precision) => {
                write!(f, "it has no {precision} kernel for the format")
            }
        }
    }
}
