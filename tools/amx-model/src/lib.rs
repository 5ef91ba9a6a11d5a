//! Estimates the cycles that a Sapphire Rapids core would take for a trace from [`amx_emu`].
//!
//! It is a model, never a measurement. `docs/amx.md` says what is published, what is assumed and
//! what is left out. On targets other than x86-64 Linux the crate is empty.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod caches;
mod calendar;
mod core;
mod costs;

pub use caches::Memory;

pub use self::core::{Core, Usage};

/// Runs `body` on the emulator until its caches are warm, then once more. Returns what that last
/// run takes with each [`Memory`], in the order of [`Memory::ALL`].
pub fn model(mut body: impl FnMut()) -> [Usage; 2] {
    let mut cores = Memory::ALL.map(Core::new);
    let mut machine = amx_emu::Machine { requests: 1, ..Default::default() };
    for _ in 0..2 {
        cores.iter_mut().for_each(Core::restart_counts);
        let mut execute = |executed: &amx_emu::Executed<'_>| {
            cores.iter_mut().for_each(|core| core.execute(executed));
        };
        // SAFETY: a core allocates only when it is made, and takes no lock.
        unsafe { amx_emu::trace(&mut machine, &mut execute, &mut body) };
    }
    cores.each_ref().map(Core::usage)
}
