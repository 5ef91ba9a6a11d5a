//! What `gemm-bench` and `peers` share, so that they measure in the same way.

pub mod attention;
pub mod ceiling;
pub mod cores;
pub mod data;
pub mod kind;
pub mod mixture;
pub mod source;
pub mod table;
pub mod timing;
pub mod workload;

use qgemm::{Gemm, GemmBuilder, RayonExecutor, SerialExecutor};

/// The CPU's name, for the head of a report.
pub fn cpu_name() -> String {
    #[cfg(target_arch = "x86_64")]
    {
        let cpuid = raw_cpuid::CpuId::new();
        if let Some((brand, info)) =
            cpuid.get_processor_brand_string().zip(cpuid.get_feature_info())
        {
            // Virtual machines often hide the model's name, but not its numbers.
            let (family, model) = (info.family_id(), info.model_id());
            return format!("{} (family {family}, model {model})", brand.as_str().trim());
        }
    }
    std::env::consts::ARCH.into()
}

/// Settings for a [`Gemm`] with exactly so many threads.
pub fn on_threads(threads: usize) -> qgemm::Result<GemmBuilder> {
    Ok(match threads {
        1 => Gemm::builder().executor(SerialExecutor),
        _ => Gemm::builder().executor(RayonExecutor::with_threads(threads)?),
    })
}
