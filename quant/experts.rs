//! The experts of a mixture, wherever they lie.

use super::Weights;

/// What a slice of experts may hold.
///
/// | Type | For experts that |
/// |---|---|
/// | [`Weights`] | lie in one slice |
/// | `&Weights` | lie anywhere |
/// | `Option<&Weights>` | may be another process's. A slot that names `None` has a result of zeros |
#[expect(private_bounds, reason = "this seals the trait and hides its methods")]
pub trait Expert: Sealed {}

impl<T: Sealed> Expert for T {}

trait Sealed: Sized {
    fn erase(all: &[Self]) -> Experts<'_>;
}

impl Sealed for Weights<'_> {
    fn erase(all: &[Self]) -> Experts<'_> {
        Experts::Together(all)
    }
}

impl Sealed for &Weights<'_> {
    fn erase(all: &[Self]) -> Experts<'_> {
        Experts::Apart(all)
    }
}

impl Sealed for Option<&Weights<'_>> {
    fn erase(all: &[Self]) -> Experts<'_> {
        Experts::Partial(all)
    }
}

/// A slice of any [`Expert`]. A plain product has one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Experts<'a> {
    Together(&'a [Weights<'a>]),
    Apart(&'a [&'a Weights<'a>]),
    Partial(&'a [Option<&'a Weights<'a>>]),
}

impl<'a> Experts<'a> {
    pub fn new<E: Expert>(all: &'a [E]) -> Self {
        E::erase(all)
    }

    pub fn one(weights: &'a Weights<'a>) -> Self {
        Self::Together(std::slice::from_ref(weights))
    }

    /// Absent ones count.
    pub fn len(self) -> usize {
        match self {
            Self::Together(all) => all.len(),
            Self::Apart(all) => all.len(),
            Self::Partial(all) => all.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a Weights<'a>> {
        match self {
            Self::Together(all) => Some(&all[index]),
            Self::Apart(all) => Some(all[index]),
            Self::Partial(all) => all[index],
        }
    }

    pub fn present(self) -> impl Iterator<Item = &'a Weights<'a>> {
        (0..self.len()).filter_map(move |index| self.get(index))
    }

    /// The first that is present. Validation sees that there is one.
    pub fn first(self) -> &'a Weights<'a> {
        self.present().next().expect("there is an expert")
    }
}
