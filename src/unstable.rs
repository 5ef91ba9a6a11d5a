//! The kernel table, for this repository's tests, benches and tools.
//!
//! **Nothing here is a promise.** It may change or vanish in any release.

use std::sync::Arc;

pub use crate::dispatch::ceiling::{ArithmeticCeiling, COLD_BYTES, CeilingThreads, ReadCeiling};
pub use crate::dispatch::dealer::{Deal, Dealer, Hand};
#[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
pub use crate::dispatch::simulated::SimulatedCpu;
pub use crate::dispatch::stopwatch::Region;
use crate::dispatch::{self, Selector, table};
pub use crate::kernels::{Features, Kernel};
use crate::quant::PANEL_COLUMNS;
use crate::{
    Backend, Executor, Gemm, MatMut, MatRef, PackedWeights, Precision, Report, Result,
    SerialExecutor, Target,
};

/// What has been found on this machine. It has AMX only once something has started that.
pub fn features() -> Features {
    dispatch::cpu().features()
}

/// Starts AMX where there are tiles, even if only the lane model's kernels can use them.
pub fn start_amx() {
    dispatch::start_amx(Features::NONE);
}

/// Every kernel of this build, whether or not this CPU can run it. The lane model's need the
/// cargo feature `lane-model`.
pub fn kernels() -> impl Iterator<Item = &'static Kernel> {
    table::all()
}

/// The scalar kernels that specify `precision`, on the calling thread. `Bf16` has only `F32`'s.
pub fn reference(precision: Precision) -> Gemm {
    let specification = table::specifications().find(|kernel| kernel.precision == precision);
    let selector = match specification {
        Some(kernel) => Selector::forcing(Features::NONE, kernel),
        None => Selector::new(Features::NONE, None, precision),
    };
    Gemm::from_parts(Ok(selector), Arc::new(SerialExecutor))
}

/// `gemm`, as it would be on this CPU without VNNI of either width.
pub fn without_vnni(gemm: Gemm) -> Gemm {
    gemm.map_selector(|selector| selector.without(Features::AVX512VNNI.with(Features::AVX_VNNI)))
}

/// [`Gemm::matmul`] as it would be if the library had no ranges.
pub fn matmul_without_ranges(
    gemm: &Gemm,
    x: MatRef<'_, f32>,
    weights: &PackedWeights,
    y: MatMut<'_, f32>,
) -> Result<Report> {
    gemm.run(x.into(), &mut [Target::new(weights, y)], false)
}

/// Cuts [`Gemm::matmul`] up for the executor's workers, but runs and times each task on the caller.
pub fn time_tasks(
    gemm: &Gemm,
    x: MatRef<'_, f32>,
    weights: &PackedWeights,
    y: MatMut<'_, f32>,
) -> Result<Vec<Region>> {
    let mut targets = [Target::new(weights, y)];
    targets[0].check(x.rows(), x.cols())?;
    dispatch::stopwatch::time_tasks(&gemm.call(x.into(), &targets, false)?, &mut targets)
}

impl Kernel {
    pub fn needs(&self) -> Features {
        self.needs
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The rows and columns of its tile.
    pub fn tile(&self) -> (usize, usize) {
        (self.tile.rows, self.tile.panels * PANEL_COLUMNS)
    }

    /// The largest M that selection gives it on this CPU, if there is one.
    pub fn max_rows(&self) -> Option<usize> {
        Some((self.max_rows)(features())).filter(|&rows| rows < usize::MAX)
    }

    /// The heights below that which go to another kernel.
    pub fn skipped_rows(&self) -> &'static [usize] {
        self.skipped_rows
    }

    /// Whether selection can choose it. The others are for tests.
    pub fn is_selectable(&self) -> bool {
        table::selectable().any(|kernel| std::ptr::eq(kernel, self))
    }

    pub fn takes(&self, weights: &PackedWeights) -> bool {
        (self.takes)(weights.panels().layout)
    }

    /// Whether it runs on the lane model instead of AVX-512.
    pub fn is_modelled(&self) -> bool {
        table::modelled().any(|kernel| std::ptr::eq(kernel, self))
    }

    pub fn runs_here(&self) -> bool {
        features().contains(self.needs)
    }

    /// A [`Gemm`] that runs this kernel at every M, or `None` if this CPU cannot.
    pub fn force(&'static self, executor: impl Executor + 'static) -> Option<Gemm> {
        let selector = Selector::forcing(features(), self);
        self.runs_here().then(|| Gemm::from_parts(Ok(selector), Arc::new(executor)))
    }
}
