//! Which of the `config_groups` is a layer's, and what that says.

use qgemm::woq::Scheme;
use serde_json::Value;

use crate::checkpoint::settings::whole;
use crate::checkpoint::{LayerSettings, Parts, integer_scheme};
use crate::error::{invalid, unsupported};
use crate::{ErrorKind, Result};

/// Those in which the tensors' types tell the rest.
const FORMATS: [&str; 5] =
    ["pack-quantized", "int-quantized", "naive-quantized", "dense", "mixed-precision"];

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub scheme: Scheme,
    /// Whether one scale serves the whole matrix.
    pub is_per_tensor: bool,
    pub is_symmetric: bool,
    /// Whether its columns are in the order of a `weight_g_idx`.
    pub has_order: bool,
    pub values: &'a Value,
}

impl<'a> Group<'a> {
    /// Of the groups that may be that of this N × K layer, the one that fits its tensors.
    pub fn find(
        parts: &Parts<'_>,
        settings: &LayerSettings<'a>,
        shape: [usize; 2],
    ) -> Result<Self> {
        let format = settings.text(&["format"])?;
        let groups = settings.config_groups()?.into_iter();
        let mut groups: Vec<_> =
            groups.map(|values| Self::new(values, format.as_deref())).collect();
        // An error of its own says more than that it does not fit.
        if groups.len() == 1 {
            return groups.remove(0);
        }
        let mut fits: Vec<_> =
            groups.iter().flatten().filter(|group| group.fits(parts, shape)).collect();
        // A symmetric layer may have zero points too, so that only breaks ties.
        fits.sort_by_key(|group| group.is_symmetric == parts.has("weight_zero_point"));
        let unsupported = groups.iter().filter_map(|group| group.as_ref().err());
        let unsupported = unsupported.min_by_key(|error| error.kind() != ErrorKind::Unsupported);
        // Any group that cannot be run might be the one for weights that are still floats.
        let is_in_doubt = parts.peek("weight").is_some_and(|weight| weight.format().is_ok());
        let first = match (fits.first(), unsupported) {
            (Some(first), None) => first,
            (Some(first), Some(_)) if !is_in_doubt => first,
            (_, Some(error)) => return Err(error.clone()),
            (None, None) => return Err(invalid("none of the `config_groups` fits its tensors")),
        };
        let meaning = |group: &Self| {
            (group.scheme.bits(), group.scheme.group_size().filter(|&size| size < shape[1]))
        };
        match fits.iter().find(|other| meaning(other) != meaning(first)) {
            Some(other) => Err(invalid(format_args!(
                "it fits two of the `config_groups`, {} and {}",
                first.scheme, other.scheme
            ))),
            None => Ok(**first),
        }
    }

    fn new(values: &'a Value, shared_format: Option<&str>) -> Result<Self> {
        let weights = &values["weights"];
        let text = |value: &Value| value.as_str().map(str::to_lowercase);
        let number = |key: &str| {
            let value = &weights[key];
            whole(value)
                .ok_or_else(|| invalid(format_args!("`{key}` is {value}, not a whole number")))
        };
        if let Some(kind) = text(&weights["type"]).filter(|kind| kind != "int") {
            return Err(unsupported(format_args!("the weight type {kind:?}")));
        }
        let format = text(&values["format"]).or(shared_format.map(String::from));
        if let Some(format) = format.filter(|format| !FORMATS.contains(&format.as_str())) {
            return Err(unsupported(format_args!("the format {format:?}")));
        }
        // The oldest files leave the strategy to follow from the size.
        let (group_size, is_per_tensor) = match text(&weights["strategy"]).as_deref() {
            Some("tensor") => (None, true),
            None if weights["group_size"].is_null() => (None, true),
            Some("channel") => (None, false),
            Some("group") | None => (Some(number("group_size")?), false),
            Some(other) => return Err(unsupported(format_args!("the strategy {other:?}"))),
        };
        let (order, bits) = (&weights["actorder"], number("num_bits")?);
        if ![4, 8].contains(&bits) {
            return Err(unsupported(format_args!("a `num_bits` of {bits}, not 4 or 8,")));
        }
        Ok(Self {
            scheme: integer_scheme(bits, group_size)?,
            is_per_tensor,
            is_symmetric: weights["symmetric"] != false,
            has_order: *order == true
                || matches!(text(order).as_deref(), Some("group" | "dynamic")),
            values,
        })
    }

    /// The groups in a row of `k`.
    pub fn count(&self, k: usize) -> usize {
        self.scheme.group_size().map_or(1, |size| k.div_ceil(size))
    }

    fn fits(&self, parts: &Parts<'_>, [n, k]: [usize; 2]) -> bool {
        let has = |name, count: usize| parts.count(name).is_none_or(|actual| actual == count);
        let scales = if self.is_per_tensor { 1 } else { n.saturating_mul(self.count(k)) };
        has("weight_scale", scales)
            && has("weight_packed", n.saturating_mul(k.div_ceil(32 / self.scheme.bits())))
            && (self.is_symmetric || parts.has("weight_zero_point"))
    }
}
