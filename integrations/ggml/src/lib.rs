//! Runs the products and the attention of a ggml program on qgemm, from inside ggml's CPU back end.
//!
//! That back end has a list of *extra buffer types*, which its own repacking and AMX code use. A
//! program offers them its weights, and they are asked about every operation. An `Extension` is
//! one more of those.
//!
//! A *thin part* puts it on the list, and describes that ggml to it. There are two: `preload` for a
//! program that is already built, and `thin.cpp`, which `qgemm.cmake` compiles into ggml. Nothing
//! else here depends on a version of ggml.

#![cfg(target_pointer_width = "64")]

mod attention;
mod buffer;
mod extension;
mod ggml;
mod messages;
mod offers;
#[cfg(all(feature = "preload", target_os = "linux", target_env = "gnu"))]
mod preload;
mod product;
mod siblings;
mod stack;
mod store;
#[cfg_attr(not(target_os = "linux"), path = "system/other.rs")]
mod system;
mod team;
mod trace;
