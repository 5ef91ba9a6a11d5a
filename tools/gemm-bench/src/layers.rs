//! A model's layers, as the benchmarks take them.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use bench_kit::kind::Extras;
use bench_kit::source::Source;
use qgemm_models::{ErrorKind, Layer, Model, Options, Weights};

use crate::cli::Reading;

pub fn open(path: &Path, reading: Reading) -> Result<Model> {
    let options = reading.gptq_zeros.into_iter().fold(Options::new(), Options::gptq_zeros);
    Ok(options.open(path)?)
}

/// An error of the loader's stays one, unless an option would mend it.
pub fn source<'a>(layer: &'a Layer<'_>) -> Result<Source<'a>> {
    let weights = layer.weights().map_err(|error| match error.kind() {
        ErrorKind::Ambiguous => {
            anyhow!("{error}. Say which with --gptq-zeros plain, borrow or wrap")
        }
        _ => error.into(),
    })?;
    Ok(match weights {
        Weights::Blocks { format, bytes, n, k, .. } => Source::from_blocks(format, bytes, n, k),
        Weights::Groups(groups) => {
            let (asymmetric, act_order) = (!groups.is_symmetric(), groups.has_act_order());
            let extras = Extras { asymmetric, act_order, ..Extras::default() };
            Source::from_layer(groups, extras, layer.stored_bytes())
        }
        other => bail!("{other:?} cannot be timed"),
    })
}

/// Names come from files, and must not break a line or drive the terminal.
pub fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}
