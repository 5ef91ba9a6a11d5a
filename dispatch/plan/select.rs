//! Choosing a kernel.

use crate::dispatch::cpu::{self, Tuning, start_amx, table};
use crate::kernels::attention::{AttentionKernel, has_integer_kernels};
use crate::kernels::{Cpu, Kernel};
use crate::quant::Layout;
use crate::types::{Activations, Backend, Features, Format, KernelInfo, Precision};

/// Everything but the product itself that decides which kernel runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Selector {
    pub features: Features,
    pub tuning: &'static Tuning,
    pub cap: Option<Backend>,
    precision: Precision,
    /// That of `QGEMM_PRECISION`.
    pub deployed_precision: Option<Precision>,
    /// A kernel that tests or tools want for every product that it can do.
    forced: Option<&'static Kernel>,
    /// If `features` are those of a CPU that tests simulate: what really runs here.
    host: Option<Cpu>,
}

impl Selector {
    pub fn new(features: Features, cap: Option<Backend>, precision: Precision) -> Self {
        Self {
            features,
            tuning: cpu::tuning(),
            cap,
            precision,
            deployed_precision: None,
            forced: None,
            host: None,
        }
    }

    pub fn forcing(features: Features, kernel: &'static Kernel) -> Self {
        Self { forced: Some(kernel), ..Self::new(features, None, kernel.info.precision) }
    }

    /// Chooses as a CPU with `features` would. Kernels that `host` lacks run on the lane model.
    #[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
    pub fn simulating(self, features: Features, host: Cpu) -> Self {
        Self { features, host: Some(host), ..self }
    }

    /// The proof that its kernels can run.
    pub fn cpu(&self) -> Cpu {
        self.host.unwrap_or_else(cpu::cpu)
    }

    /// With the precision that a program asks for, unless the deployed one is more accurate.
    pub fn asking(self, precision: Option<Precision>) -> Self {
        let Some(asked) = precision else { return self };
        Self {
            precision: self.deployed_precision.map_or(asked, |other| asked.more_accurate(other)),
            ..self
        }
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

    /// The first kernel in the table that can run here, takes `layout`, and pays at `m` rows.
    pub fn select(&self, layout: Layout, m: usize) -> &'static Kernel {
        let can_run = |kernel: &Kernel| {
            self.features.contains(kernel.info.needs) && self.suits(kernel, layout)
        };
        let pays = |kernel: &Kernel| {
            self.cap.is_none_or(|cap| kernel.info.backend <= cap) && can_run(kernel) && {
                let (rows, skipped) = self.tuning.rows(kernel, layout);
                rows.contains(&m) && !skipped.contains(&m)
            }
        };
        let forced = self.forced.filter(|kernel| can_run(kernel));
        let kernel = forced
            .or_else(|| table::selectable().find(|kernel| pays(kernel)))
            .expect("the scalar back end takes every layout in every precision");
        match self.host {
            Some(host) if !host.features().contains(kernel.info.needs) => table::model_of(kernel),
            _ => kernel,
        }
    }

    /// The first attention kernel in the table that can run here, and is allowed to on such `keys`.
    pub fn select_attention(&self, decodes: bool, keys: Format) -> &'static AttentionKernel {
        let is_allowed = |info: &KernelInfo| match info.precision {
            Precision::Bf16 => {
                matches!(self.precision, Precision::Bf16 | Precision::Int8Fast)
                    && (info.backend == Backend::Amx || self.tuning.has_fast_bf16())
            }
            Precision::Int8 => self.precision.admits(Precision::Int8) && has_integer_kernels(keys),
            _ => true,
        };
        let suits = |AttentionKernel { info, .. }: &AttentionKernel| {
            self.cap.is_none_or(|cap| info.backend <= cap)
                && self.features.contains(info.needs)
                && is_allowed(info)
        };
        let kernel = table::attention().find(|kernel| kernel.decodes == decodes && suits(kernel));
        let kernel = kernel.expect("the scalar back end has both kinds");
        match self.host {
            Some(host) if !host.features().contains(kernel.info.needs) => {
                table::attention_model_of(kernel)
            }
            _ => kernel,
        }
    }

    pub(super) fn suits(&self, kernel: &Kernel, layout: Layout) -> bool {
        self.precision_for(layout).admits(kernel.info.precision) && (kernel.takes)(layout)
    }

    pub(super) fn precision_for(&self, layout: Layout) -> Precision {
        let is_float = matches!(self.precision, Precision::F32 | Precision::Bf16);
        if is_float || layout.codes.are_integers() { self.precision } else { Precision::F32 }
    }
}

/// What this machine has for the back ends up to `cap`. Only a cap that allows AMX starts it.
pub(crate) fn features_up_to(cap: Option<Backend>) -> Features {
    let allows_amx = cap.is_none_or(|cap| cap >= Backend::Amx);
    if allows_amx { start_amx(Features::AVX512_VNNI_SET) } else { cpu::cpu() }.features()
}
