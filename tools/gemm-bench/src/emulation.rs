//! `--emulate-amx`.

use anyhow::Result;
use qgemm::unstable::Kernel;

/// Has the library find AMX on the emulator, which from then on runs what this CPU cannot.
/// It must come before anything else asks the library about the CPU.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub fn start() -> Result<()> {
    anyhow::ensure!(!amx_emu::host_has_amx(), "this CPU has AMX: leave out --emulate-amx");
    anyhow::ensure!(amx_emu::runs_avx512(), "--emulate-amx needs a CPU with AVX2");
    amx_emu::run(&mut amx_emu::Machine::default(), qgemm::unstable::start_amx);
    Ok(())
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
pub fn start() -> Result<()> {
    anyhow::bail!("--emulate-amx needs x86-64 Linux")
}

/// Whether the real CPU lacks some of the vector instructions of `kernel`.
#[cfg(target_arch = "x86_64")]
pub fn is_needed_by(kernel: &Kernel) -> bool {
    kernel.needs().names().into_iter().any(|name| match name {
        "avx_vnni" => !is_x86_feature_detected!("avxvnni"),
        "avx512bw" => !is_x86_feature_detected!("avx512bw"),
        "avx512_vnni" => !is_x86_feature_detected!("avx512vnni"),
        "avx512_bf16" => !is_x86_feature_detected!("avx512bf16"),
        _ => false,
    })
}

#[cfg(not(target_arch = "x86_64"))]
pub fn is_needed_by(_: &Kernel) -> bool {
    false
}
