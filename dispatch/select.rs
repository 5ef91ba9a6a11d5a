//! Choosing a kernel, and explaining the choice.

use std::fmt;

use super::table;
use crate::kernels::{Features, Kernel};
use crate::quant::Layout;
use crate::{Backend, Error, Precision, Result};

/// Everything but the product itself that decides which kernel runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Selector {
    features: Features,
    cap: Option<Backend>,
    precision: Precision,
    /// A kernel that tests or tools want for every product that it can do.
    forced: Option<&'static Kernel>,
}

/// Why a back end is not used.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Obstacle {
    Missing(Features),
    NoKernels,
    Capped(Backend),
    NoKernelFor(Precision),
}

impl Selector {
    pub fn new(features: Features, cap: Option<Backend>, precision: Precision) -> Self {
        Self { features, cap, precision, forced: None }
    }

    pub fn forcing(features: Features, kernel: &'static Kernel) -> Self {
        Self { forced: Some(kernel), ..Self::new(features, None, kernel.precision) }
    }

    pub fn select(&self, layout: Layout, m: usize) -> &'static Kernel {
        let precision = self.precision_for(layout);
        let mut candidates = self.forced.into_iter().chain(table::selectable().filter(|kernel| {
            self.cap.is_none_or(|cap| kernel.backend <= cap) && m <= kernel.max_rows
        }));
        candidates
            .find(|kernel| {
                self.features.contains(kernel.needs)
                    && (kernel.takes)(layout)
                    && precision.admits(kernel.precision)
            })
            .expect("the scalar back end takes every layout in every precision")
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
                let obstacle = capped.or_else(|| unavailable(backend, self.features));
                (backend, obstacle.unwrap_or(Obstacle::NoKernelFor(precision)))
            },
        )
    }
}

pub(crate) fn check_backend(backend: Backend, features: Features) -> Result<()> {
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
    if !features.contains(needs) {
        return Some(Obstacle::Missing(needs.without(features)));
    }
    table::selectable().all(|kernel| kernel.backend != backend).then_some(Obstacle::NoKernels)
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Missing(missing) => {
                match missing.without(Features::OS_YMM.with(Features::OS_ZMM)) {
                    Features::NONE => {
                        f.write_str("the operating system has not enabled its registers")
                    }
                    instructions => write!(f, "this CPU lacks {instructions:?}"),
                }
            }
            Self::NoKernels => f.write_str("this version has no kernels for it"),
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
    fn each_obstacle_is_named() {
        let no_amx = "amx: this version has no kernels for it";
        assert_eq!(reasons(Features::AMX_BACKEND, None, Precision::Int8), [no_amx]);
        assert_eq!(
            reasons(Features::AMX_BACKEND, Some(Backend::Avx2), Precision::F32),
            ["amx: the back end is capped at avx2", "avx512: the back end is capped at avx2"]
        );
        let skylake = Features::AVX512_BACKEND.without(Features::AVX512VNNI);
        assert_eq!(
            reasons(skylake, None, Precision::Int8)[1],
            "avx512: this CPU lacks avx512_vnni"
        );
        let disabled = Features::AVX512_BACKEND.without(Features::OS_ZMM);
        assert_eq!(
            reasons(disabled, None, Precision::Int8)[1],
            "avx512: the operating system has not enabled its registers"
        );
    }
}
