//! The kernel table, for this repository's tests, benches and tools.
//!
//! **Nothing here is a promise.** It may change or vanish in any release.

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use crate::dispatch::cpu::Tuning;
#[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
pub use crate::dispatch::cpu::simulated::SimulatedCpu;
use crate::dispatch::cpu::{self, table};
pub use crate::dispatch::ops::ceiling::{
    ArithmeticCeiling, COLD_BYTES, CeilingThreads, ReadCeiling,
};
use crate::dispatch::ops::stopwatch;
pub use crate::dispatch::ops::stopwatch::Region;
use crate::dispatch::plan::Selector;
pub use crate::dispatch::runtime::DESK_TICKETS;
pub use crate::dispatch::runtime::counter::{Claim, Cursor, TaskCounter};
pub use crate::kernels::Kernel;
use crate::quant::{PANEL_COLUMNS, Storage};
pub use crate::types::Features;
use crate::woq::Layer;
use crate::{
    Backend, Executor, Format, Gemm, MatMut, MatRef, PackedWeights, Precision, Report, Result,
    SerialExecutor, Shard, Target, Weights,
};

/// What has been found on this machine. It has AMX only once something has started that.
pub fn features() -> Features {
    cpu::cpu().features()
}

/// This machine's row of the tuning table.
pub fn tuning() -> &'static Tuning {
    cpu::tuning()
}

/// Every row of the tuning table, and one that is derived for the smallest caches.
pub fn tunings() -> impl Iterator<Item = &'static Tuning> + Clone {
    cpu::tuning::all()
}

/// `gemm`, with another CPU's tuning.
pub fn tuned(gemm: Gemm, tuning: &'static Tuning) -> Gemm {
    gemm.map_selector(|mut selector| {
        selector.tuning = tuning;
        selector
    })
}

/// Starts AMX where there are tiles, even if only the lane model's kernels can use them.
pub fn start_amx() {
    cpu::start_amx(Features::NONE);
}

/// Every kernel of this build, whether or not this CPU can run it. The lane model's need the
/// cargo feature `lane-model`.
pub fn kernels() -> impl Iterator<Item = &'static Kernel> {
    table::all()
}

/// The names of this build's attention kernels.
pub fn attention_kernels() -> impl Iterator<Item = &'static str> {
    table::attention().map(|kernel| kernel.info.name)
}

/// The scalar kernels that specify `precision`, on the calling thread. `Bf16` has only `F32`'s.
pub fn reference(precision: Precision) -> Gemm {
    let specification = table::specifications().find(|kernel| kernel.info.precision == precision);
    let selector = match specification {
        Some(kernel) => Selector::forcing(Features::NONE, kernel),
        None => Selector::new(Features::NONE, None, precision),
    };
    Gemm::from_parts(Ok(selector), Arc::new(SerialExecutor))
}

/// `gemm`, choosing its kernels by other features. A product panics if this CPU lacks them.
pub fn with_features(gemm: Gemm, features: Features) -> Gemm {
    gemm.map_selector(|mut selector| {
        selector.features = features;
        selector
    })
}

/// `gemm`, as it would be on this CPU without VNNI of either width.
pub fn without_vnni(gemm: Gemm) -> Gemm {
    with_features(gemm, features().less("avx512_vnni").less("avx_vnni"))
}

#[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
impl SimulatedCpu {
    /// Has `gemm` choose its kernels and cut its tasks as this CPU would.
    ///
    /// # Safety
    ///
    /// It must run here, and `amx-emu` must be installed and have granted its tiles, if it has AMX
    /// or has AVX-VNNI without AVX-512.
    pub unsafe fn simulate(self, gemm: Gemm) -> Gemm {
        // SAFETY: the caller's promise.
        let host = unsafe { self.host() };
        tuned(gemm, self.tuning()).map_selector(|selector| selector.simulating(self.features, host))
    }
}

/// [`Gemm::matmul`] as it would be if the library had no ranges.
pub fn matmul_without_ranges(
    gemm: &Gemm,
    x: MatRef<'_, f32>,
    weights: &Weights<'_>,
    y: MatMut<'_, f32>,
) -> Result<Report> {
    gemm.run(x.into(), &mut [Target::new(weights, y)], None, || None)
}

/// Cuts [`Gemm::matmul`] up for the executor's workers, but runs and times each task on the caller.
pub fn time_tasks(
    gemm: &Gemm,
    x: MatRef<'_, f32>,
    weights: &Weights<'_>,
    y: MatMut<'_, f32>,
) -> Result<Vec<Region>> {
    let mut targets = [Target::new(weights, y)];
    targets[0].check(x.rows(), x.cols())?;
    stopwatch::time_tasks(&gemm.call(x.into(), None, None)?, &mut targets)
}

/// What [`pack_over`] packs.
pub enum Unpacked<'a> {
    Blocks(Format, &'a [u8]),
    Groups(&'a Layer<'a>),
}

/// Packs `source` as `gemm` would, but into the memory of `old`, which must have been packed from
/// weights of the same kind and shape. So no page is touched for the first time.
pub fn pack_over(gemm: &Gemm, old: PackedWeights, source: Unpacked<'_>) -> Result<PackedWeights> {
    let (shape @ [n, _], mut packing) = ([old.n(), old.k()], gemm.packing());
    if let Storage::Own(lines) = old.storage {
        packing.memory = Some(lines);
    }
    match source {
        Unpacked::Blocks(format, blocks) => packing.blocks(format, blocks, shape, Shard::N(0..n)),
        Unpacked::Groups(layer) => packing.woq(layer, Shard::N(0..n)),
    }
}

impl Kernel {
    pub fn needs(&self) -> Features {
        self.info.needs
    }

    pub fn name(&self) -> &'static str {
        self.info.name
    }

    pub fn backend(&self) -> Backend {
        self.info.backend
    }

    pub fn precision(&self) -> Precision {
        self.info.precision
    }

    /// The rows and columns of its tile.
    pub fn tile(&self) -> (usize, usize) {
        (self.mr, self.nr * PANEL_COLUMNS)
    }

    /// The heights at which it is chosen for `weights` on this CPU, unless an earlier kernel is.
    /// The second part lists those that it leaves out.
    pub fn rows(&self, weights: &Weights<'_>) -> (RangeInclusive<usize>, &'static [usize]) {
        tuning().rows(self, weights.description.layout)
    }

    /// Whether selection can choose it. The others are for tests.
    pub fn is_selectable(&self) -> bool {
        table::selectable().any(|kernel| std::ptr::eq(kernel, self))
    }

    pub fn takes(&self, weights: &Weights<'_>) -> bool {
        (self.takes)(weights.panels().layout)
    }

    /// Whether it runs on the lane model instead of AVX-512.
    pub fn is_modelled(&self) -> bool {
        table::modelled().any(|kernel| std::ptr::eq(kernel, self))
    }

    pub fn runs_here(&self) -> bool {
        features().contains(self.info.needs)
    }

    /// A [`Gemm`] that runs this kernel at every M, or `None` if this CPU cannot.
    pub fn force(&'static self, executor: impl Executor + 'static) -> Option<Gemm> {
        let selector = Selector::forcing(features(), self);
        self.runs_here().then(|| Gemm::from_parts(Ok(selector), Arc::new(executor)))
    }
}
