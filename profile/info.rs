//! What a range stands for.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::clock;
use crate::types::{Report, ShortName};

/// The kinds of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// A whole product, on the thread that called for it.
    Product,
    /// Putting X in the order and the precision that the kernel reads.
    Quantize,
    /// One worker's run of tasks, each a rectangle of Y.
    Compute,
    /// The caller of a product has no more to do, and other workers have not finished.
    Wait,
    /// Making [`PackedWeights`](crate::PackedWeights).
    Pack,
    /// One of your own, from [`range`](super::range) or [`push`](super::push).
    User,
}

impl Phase {
    pub(super) const COUNT: usize = Self::User as usize + 1;

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Product => "product",
            Self::Quantize => "quantize",
            Self::Compute => "compute",
            Self::Wait => "wait",
            Self::Pack => "pack",
            Self::User => "user",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A range that is beginning. It prints as a line for people, such as `pack q4_0 576×1536`.
#[derive(Clone, Copy, Debug)]
pub struct RangeInfo<'a>(pub(super) Subject<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Subject<'a> {
    Product(&'a ProductInfo<'a>),
    /// `id` is the product's, and saves a helper from reading that.
    Step {
        product: &'a ProductInfo<'a>,
        id: u64,
        step: Step,
    },
    Pack(&'a Matrix),
    User(&'a str),
}

/// A range that belongs to a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Quantize,
    Compute,
    Wait,
    /// A wait that is reported once it is over, because the executor gave the caller no job.
    PastWait,
}

impl Step {
    pub(super) fn phase(self) -> Phase {
        match self {
            Self::Quantize => Phase::Quantize,
            Self::Compute => Phase::Compute,
            Self::Wait | Self::PastWait => Phase::Wait,
        }
    }
}

impl<'a> RangeInfo<'a> {
    /// Its kind.
    pub fn phase(&self) -> Phase {
        match self.0 {
            Subject::Product(_) => Phase::Product,
            Subject::Step { step, .. } => step.phase(),
            Subject::Pack(_) => Phase::Pack,
            Subject::User(_) => Phase::User,
        }
    }

    /// The name that you gave the range, the label of a whole product, or else that of the phase.
    pub fn name(&self) -> &'a str {
        match self.0 {
            Subject::User(name) => name,
            Subject::Product(product) => product.label().unwrap_or(Phase::Product.name()),
            _ => self.phase().name(),
        }
    }

    /// The product that it is, or is a part of.
    pub fn product(&self) -> Option<&'a ProductInfo<'a>> {
        match self.0 {
            Subject::Product(product) | Subject::Step { product, .. } => Some(product),
            Subject::Pack(_) | Subject::User(_) => None,
        }
    }
}

impl fmt::Display for RangeInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Subject::Product(product) => write!(f, "{product}"),
            Subject::Step { product, step, .. } => write!(f, "{}: {product}", step.phase()),
            Subject::Pack(Matrix { format, n, k, .. }) => write!(f, "pack {format} {n}×{k}"),
            Subject::User(name) => f.write_str(name),
        }
    }
}

/// What is known of a range only when it ends. All but [`Phase::Compute`] have no tasks.
#[derive(Clone, Copy, Debug)]
pub struct RangeEnd {
    pub(super) tasks: u32,
    pub(super) tasks_taken_over: u32,
    pub(super) scheduling_ticks: u64,
}

impl RangeEnd {
    pub(super) const PLAIN: Self = Self { tasks: 0, tasks_taken_over: 0, scheduling_ticks: 0 };

    /// How many tasks the worker computed.
    pub fn tasks(&self) -> u64 {
        self.tasks.into()
    }

    /// How many of them were beyond its even share, and so came from slower or later workers.
    pub fn tasks_taken_over(&self) -> u64 {
        self.tasks_taken_over.into()
    }

    /// The part of the range that went on taking tasks from the queue. It is estimated from one
    /// task in eight.
    pub fn scheduling(&self) -> Duration {
        clock::duration(self.scheduling_ticks)
    }
}

/// Weights, in words that a log can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Matrix {
    pub format: ShortName,
    pub n: u64,
    pub k: u64,
    /// As packed. It is zero until then.
    pub bytes: u64,
}

/// One call. It prints as its label, format, M×N×K and kernel.
///
/// Where a call has several matrices, the label, format and kernel are the first's, and N counts
/// them all, gates included. A mixture has one expert's N, and a row for each slot.
#[derive(Clone, Debug)]
pub struct ProductInfo<'a> {
    pub(super) id: u64,
    /// Empty if there is none.
    pub(super) label: Cow<'a, str>,
    pub(super) report: Report,
    pub(super) m: usize,
    pub(super) weights: Matrix,
}

impl ProductInfo<'_> {
    /// A number that no other product of this process has. It joins ranges on different threads.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What [`MatmulOptions::label`](crate::MatmulOptions::label) was given, unless that is empty.
    pub fn label(&self) -> Option<&str> {
        Some(&*self.label).filter(|label| !label.is_empty())
    }

    /// The kernel, the precision and the number of workers.
    pub fn report(&self) -> Report {
        self.report
    }

    /// The weights' [`Format`](crate::Format) or [`Scheme`](crate::woq::Scheme), as it prints.
    pub fn format(&self) -> &str {
        self.weights.format.as_str()
    }

    /// The rows of X and of Y.
    pub fn m(&self) -> usize {
        self.m
    }

    /// The columns of Y.
    pub fn n(&self) -> usize {
        self.weights.n as usize
    }

    /// The columns of X.
    pub fn k(&self) -> usize {
        self.weights.k as usize
    }
}

impl fmt::Display for ProductInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(label) = self.label() {
            write!(f, "{label} ")?;
        }
        let Matrix { format, n, k, .. } = self.weights;
        write!(f, "{format} {}×{n}×{k} {}", self.m, self.report.kernel())
    }
}
