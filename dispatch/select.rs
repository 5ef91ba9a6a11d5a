//! Choosing a kernel, and explaining the choice.

use std::{fmt, io};

use super::{cpu, start_amx, table};
use crate::kernels::{Cpu, Features, Kernel};
use crate::quant::Layout;
use crate::{Activations, Backend, Error, Precision, Result};

/// Everything but the product itself that decides which kernel runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Selector {
    features: Features,
    cap: Option<Backend>,
    precision: Precision,
    /// A kernel that tests or tools want for every product that it can do.
    forced: Option<&'static Kernel>,
    /// If `features` are those of a CPU that tests simulate: what really runs here.
    host: Option<Cpu>,
}

/// Why a back end is not used.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Obstacle {
    Missing(Features),
    Capped(Backend),
    NoKernelFor(Precision),
    /// Its kernels pay only from this many rows on.
    TooFewRows(usize),
}

impl Selector {
    pub fn new(features: Features, cap: Option<Backend>, precision: Precision) -> Self {
        Self { features, cap, precision, forced: None, host: None }
    }

    pub fn forcing(features: Features, kernel: &'static Kernel) -> Self {
        Self { forced: Some(kernel), ..Self::new(features, None, kernel.precision) }
    }

    /// Chooses as a CPU with `features` would. Kernels that `host` lacks run on the lane model.
    #[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
    pub fn simulating(self, features: Features, host: Cpu) -> Self {
        Self { features, host: Some(host), ..self }
    }

    /// The proof that its kernels can run.
    pub fn cpu(&self) -> Cpu {
        self.host.unwrap_or_else(cpu)
    }

    pub fn without(self, features: Features) -> Self {
        Self { features: self.features.without(features), ..self }
    }

    /// The selector for this X. What static quantization has fixed is not rounded again.
    pub fn for_activations(self, x: &Activations<'_>) -> Self {
        let precision = match self.precision {
            Precision::Int8Fast if x.calibration.is_some() => Precision::Int8,
            Precision::Bf16 if x.are_codes() => Precision::F32,
            precision => precision,
        };
        Self { precision, ..self }
    }

    pub fn select(&self, layout: Layout, m: usize) -> &'static Kernel {
        // Selection is part of every product, so what takes a call is asked last.
        let can_run =
            |kernel: &Kernel| self.features.contains(kernel.needs) && self.suits(kernel, layout);
        let pays = |kernel: &Kernel| {
            self.cap.is_none_or(|cap| kernel.backend <= cap)
                && m <= (kernel.max_rows)(self.features)
                && can_run(kernel)
                && m >= (kernel.min_rows)(self.features, layout)
                && !kernel.skipped_rows.contains(&m)
        };
        let forced = self.forced.filter(|kernel| can_run(kernel));
        let kernel = forced
            .or_else(|| table::selectable().find(|kernel| pays(kernel)))
            .expect("the scalar back end takes every layout in every precision");
        match self.host {
            Some(host) if !host.features().contains(kernel.needs) => table::model_of(kernel),
            _ => kernel,
        }
    }

    fn suits(&self, kernel: &Kernel, layout: Layout) -> bool {
        self.precision_for(layout).admits(kernel.precision) && (kernel.takes)(layout)
    }

    fn precision_for(&self, layout: Layout) -> Precision {
        let is_float = matches!(self.precision, Precision::F32 | Precision::Bf16);
        if is_float || layout.codes.are_integers() { self.precision } else { Precision::F32 }
    }

    /// The back ends above the one that [`select`](Self::select) chooses, fastest first.
    pub fn obstacles(&self, layout: Layout, m: usize) -> impl Iterator<Item = (Backend, Obstacle)> {
        let (chosen, precision) = (self.select(layout, m).backend, self.precision_for(layout));
        Backend::ALL.iter().rev().take_while(move |&&backend| backend > chosen).map(
            move |&backend| {
                let capped = self.cap.filter(|&cap| cap < backend).map(Obstacle::Capped);
                let kernels = table::selectable()
                    .filter(|kernel| kernel.backend == backend && self.suits(kernel, layout));
                let missing = |kernel: &Kernel| kernel.needs.without(self.features);
                let nearest = kernels
                    .min_by_key(|kernel| {
                        (
                            missing(kernel) != Features::NONE,
                            (kernel.min_rows)(self.features, layout),
                        )
                    })
                    .map(|kernel| match missing(kernel) {
                        Features::NONE => {
                            Obstacle::TooFewRows((kernel.min_rows)(self.features, layout))
                        }
                        missing => Obstacle::Missing(missing),
                    });
                let obstacle = capped.or(unavailable(backend, self.features)).or(nearest);
                (backend, obstacle.unwrap_or(Obstacle::NoKernelFor(precision)))
            },
        )
    }
}

/// What this machine has for the back ends up to `cap`. Only a cap that allows AMX starts it.
pub(crate) fn features_up_to(cap: Option<Backend>) -> Features {
    let allows_amx = cap.is_none_or(|cap| cap >= Backend::Amx);
    if allows_amx { start_amx(Features::AVX512_VNNI_SET) } else { cpu() }.features()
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
    let needs = match backend {
        Backend::Scalar => Features::NONE,
        Backend::Avx2 => Features::AVX2_BACKEND,
        Backend::Avx512 => Features::AVX512_BACKEND,
        Backend::Amx => Features::AMX_BACKEND,
    };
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
        match start_amx::refusal() {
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    fn reasons(features: Features, cap: Option<Backend>, precision: Precision) -> Vec<String> {
        let selector = Selector::new(features, cap, precision);
        let obstacles = selector.obstacles(crate::Format::Q4_0.codec().layout, 1);
        obstacles.map(|(backend, obstacle)| format!("{backend}: {obstacle}")).collect()
    }

    #[test]
    fn a_skipped_height_stays_on_its_back_end() {
        let selector = Selector::new(Features::AVX2_BACKEND, None, Precision::Int8);
        let layout = crate::Format::Q6K.codec().layout;
        let names = [8, 10, 12].map(|m| selector.select(layout, m).name);
        assert_eq!(names, ["avx2-q6k-decode", "avx2-q6k-prefill", "avx2-q6k-decode"]);
    }

    #[test]
    fn each_obstacle_is_named() {
        let amx = |precision| reasons(Features::AMX_BACKEND, None, precision);
        assert!(amx(Precision::Int8)[0].starts_with("amx: it pays only from "));
        assert_eq!(amx(Precision::F32), ["amx: it has no f32 kernel for the format"]);
        assert_eq!(amx(Precision::Bf16), ["amx: this CPU lacks avx512_bf16, amx_bf16"]);
        assert_eq!(
            reasons(Features::AMX_BACKEND, Some(Backend::Avx2), Precision::F32),
            ["amx: the back end is capped at avx2", "avx512: the back end is capped at avx2"]
        );
        let knights_landing = Features::AVX512_BACKEND.without(Features::AVX512BW);
        assert_eq!(
            reasons(knights_landing, None, Precision::Int8)[1],
            "avx512: this CPU lacks avx512bw"
        );
        let disabled = Features::AVX512_BACKEND.without(Features::OS_ZMM);
        assert_eq!(
            reasons(disabled, None, Precision::Int8)[1],
            "avx512: the operating system has not enabled its registers"
        );
    }
}
