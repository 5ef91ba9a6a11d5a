//! The steps between finding AMX in CPUID and using it: the operating system's permission, then a
//! product with a known answer. They happen once, and only when something asks for the back end.

use std::io;
use std::sync::OnceLock;

use super::detect;
use crate::kernels::Cpu;
use crate::types::Features;

#[derive(Clone, Copy)]
struct Started {
    cpu: Cpu,
    /// The error number, if the operating system refused.
    refusal: Option<i32>,
}

static STARTED: OnceLock<Started> = OnceLock::new();

/// This machine, with AMX if [`start_amx`] has succeeded.
pub(crate) fn cpu() -> Cpu {
    STARTED.get().map_or_else(detect::cpu, |started| started.cpu)
}

/// This machine, after one attempt to start AMX if the CPU has it and all of `wanted`.
pub(crate) fn start_amx(wanted: Features) -> Cpu {
    let found = detect::cpu();
    if !found.features().contains(Features::TILES.with(wanted)) {
        return cpu();
    }
    STARTED.get_or_init(|| start(found)).cpu
}

/// Why the operating system refused AMX.
pub(crate) fn amx_refusal() -> Option<io::Error> {
    STARTED.get()?.refusal.map(io::Error::from_raw_os_error)
}

fn start(found: Cpu) -> Started {
    if let Err(refusal) = ask_permission() {
        return Started { cpu: found, refusal };
    }
    // SAFETY: the CPU has tiles, and the operating system has just allowed them.
    let with = |features| unsafe { Cpu::detected(found.features().with(features)) };
    let granted = with(Features::TILES_GRANTED);
    #[cfg(target_arch = "x86_64")]
    if crate::kernels::amx::multiplies_correctly(granted) {
        return Started { cpu: with(Features::TILES_CHECKED), refusal: None };
    }
    Started { cpu: granted, refusal: None }
}

/// The grant is for the whole process. From then on, Linux refuses a small `sigaltstack`.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn ask_permission() -> Result<(), Option<i32>> {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes two numbers, and touches no memory of the process.
    match unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error().raw_os_error()),
    }
}

/// Windows needs no request. How other systems treat tiles is not known.
#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
fn ask_permission() -> Result<(), Option<i32>> {
    if cfg!(windows) { Ok(()) } else { Err(None) }
}
