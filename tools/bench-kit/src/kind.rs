//! Kinds of weights, and the options that choose them.

use std::fmt;

use anyhow::{Result, bail, ensure};
use qgemm::Format;
use qgemm::woq::Scheme;

/// A ggml format, or a group-wise scheme.
#[derive(Clone, Copy)]
pub enum Kind {
    /// One run of bytes.
    Blocks(Format),
    /// Codes and scales.
    Groups(Scheme, Extras),
}

/// What group-wise weights may have besides codes and f16 scales.
#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub struct Extras {
    /// Give each group of integers a zero point
    #[arg(long)]
    pub asymmetric: bool,
    /// Shuffle the columns among the groups, as GPTQ's activation order does
    #[arg(long)]
    pub act_order: bool,
    /// Keep the groups' scales in f32 instead of f16
    #[arg(long)]
    pub f32_scales: bool,
}

/// The group-wise formats, each with the group size that checkpoints usually have.
fn schemes() -> [(Scheme, usize); 8] {
    let [a, b, c, d, e, f] =
        [2, 3, 4, 5, 6, 8].map(|bits| (Scheme::int(bits).expect("it is a width"), 128));
    [a, b, c, d, e, f, (Scheme::NF4, 64), (Scheme::FP8, 128)]
}

impl Kind {
    /// Each name that `--format` takes, with no other option.
    pub fn usual() -> Vec<Self> {
        let groups = schemes().map(|(scheme, size)| Self::groups(scheme, size, Extras::default()));
        Format::ALL.iter().copied().map(Self::Blocks).chain(groups).collect()
    }

    /// The least K from `k` on that it allows.
    pub fn fit(self, k: usize) -> usize {
        if let Self::Blocks(format) = self { k.next_multiple_of(format.block_len()) } else { k }
    }

    /// Group-wise weights. `size` must be 16 or more.
    pub fn groups(scheme: Scheme, size: usize, extras: Extras) -> Self {
        let scheme = scheme.with_group_size(size).expect("the size is supported");
        Self::Groups(scheme, extras)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Blocks(format) => format.fmt(f),
            Self::Groups(scheme, Extras { asymmetric, act_order, f32_scales }) => {
                let extras = [
                    (asymmetric, "asymmetric"),
                    (act_order, "act-order"),
                    (f32_scales, "f32-scales"),
                ];
                write!(f, "{scheme}")?;
                extras
                    .iter()
                    .filter(|extra| extra.0)
                    .try_for_each(|extra| write!(f, "-{}", extra.1))
            }
        }
    }
}

/// The options that choose kinds of weights.
#[derive(clap::Args)]
pub struct KindOptions {
    /// Weight formats, separated by commas: int2 to int6, int8, nf4, fp8, or ggml's, such as q4_0, iq2_xs and bf16
    #[arg(long, value_delimiter = ',', default_value = "q4_0", value_parser = parse_format)]
    format: Vec<Kind>,
    /// Group sizes of int2 to int8, nf4 and fp8, separated by commas; -1 for all of K [default: 128, or 64 for nf4]
    #[arg(long, value_delimiter = ',', value_name = "G", allow_hyphen_values = true)]
    group: Vec<isize>,
    #[command(flatten)]
    extras: Extras,
}

fn parse_format(name: &str) -> Result<Kind> {
    let blocks = Format::ALL.iter().map(|&format| Kind::Blocks(format));
    let groups = schemes().map(|(scheme, _)| Kind::Groups(scheme, Extras::default()));
    let kinds: Vec<Kind> = blocks.chain(groups).collect();
    let names: Vec<String> = kinds.iter().map(Kind::to_string).collect();
    match names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(index) => Ok(kinds[index]),
        None => bail!("expected one of {}", names.join(", ")),
    }
}

impl KindOptions {
    /// Each format at each group size.
    pub fn kinds(&self) -> Result<Vec<Kind>> {
        let has_groups = self.format.iter().any(|kind| matches!(kind, Kind::Groups(..)));
        ensure!(
            has_groups || (self.group.is_empty() && self.extras == Extras::default()),
            "the options for groups need a --format such as int4, nf4 or fp8"
        );
        let mut kinds = Vec::new();
        for &kind in &self.format {
            let Kind::Groups(scheme, _) = kind else {
                kinds.push(kind);
                continue;
            };
            let usual =
                schemes().into_iter().filter(|usual| usual.0 == scheme && self.group.is_empty());
            for size in usual.map(|usual| usual.1 as isize).chain(self.group.iter().copied()) {
                let scheme = match usize::try_from(size) {
                    Ok(size) => scheme.with_group_size(size)?,
                    Err(_) if size == -1 => scheme,
                    Err(_) => bail!("--group is {size}, but must be -1, or 16 or more"),
                };
                kinds.push(Kind::Groups(scheme, self.extras));
            }
        }
        Ok(kinds)
    }
}
