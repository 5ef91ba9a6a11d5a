//! Intel VTune.
//!
//! With the cargo feature `vtune`, a program that VTune starts sends it every range as a task of
//! the domain `qgemm`, and needs no call for that. Without the feature, without a collector, or on
//! anything but x86-64 Linux and Windows, these functions do nothing.

use super::itt;

/// Whether a collector is receiving the ranges.
pub fn is_attached() -> bool {
    itt::is_attached()
}

/// Stops the collector from sampling the process, for instance while a model loads. Other
/// observers are not affected.
pub fn pause() {
    itt::pause();
}

/// Undoes [`pause`], or VTune's `-start-paused`.
pub fn resume() {
    itt::resume();
}
