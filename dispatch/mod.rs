//! Everything between a checked call and a kernel. Each folder may use only those before it.
//!
//! | Folder | Answers |
//! |---|---|
//! | [`cpu`] | What does this machine have, and what suits it? |
//! | [`plan`] | Which kernel runs, and how is the work cut into tasks? |
//! | [`runtime`] | Which threads and memory do the tasks get? |
//! | [`ops`] | What is done, in what order? |

pub(crate) mod cpu;
pub(crate) mod ops;
pub(crate) mod plan;
pub(crate) mod runtime;
