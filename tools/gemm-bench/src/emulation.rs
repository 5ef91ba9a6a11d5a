//! `--emulate-amx`.

use anyhow::Result;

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
