//! From a layer's tensors and the `quantization_config` to a [`Layer`].

use anyhow::{Context, Result, bail, ensure};
use bench_kit::kind::Extras;
use bench_kit::source::Source;
use qgemm::woq::{Layer, NestedAbsmax, Scheme};
use serde_json::Value;

use super::parts::Parts;
use crate::model_file::Unsupported;

/// A layer, whether it is asymmetric, and the name of its group index if it has one.
type Found<'a> = (Layer<'a>, bool, Option<&'static str>);

pub fn read<'a>(parts: &Parts<'_, 'a>, config: &Value) -> Result<Source<'a>> {
    // The files of older GPTQ and AWQ checkpoints name no method.
    let unnamed =
        [("bits", "gptq"), ("w_bit", "awq")].into_iter().find(|(key, _)| config[key].is_u64());
    let method = text(config, "quant_method").or(unnamed.map(|(_, method)| method.into()));
    let (layer, asymmetric, g_idx) = match method.as_deref() {
        _ if parts.has("weight.absmax") => bitsandbytes(parts)?,
        _ if parts.has("SCB") => bail!(unsupported("8-bit bitsandbytes")),
        Some("gptq") => {
            gptq(parts, config).map_err(|error| match config["dynamic"].as_object() {
                Some(rules) if !rules.is_empty() => {
                    unsupported(format!("{error}, and overriding settings through `dynamic`"))
                }
                _ => error,
            })?
        }
        Some("awq") => awq(parts, config)?,
        Some("compressed-tensors") => compressed_tensors(parts, config)?,
        Some(other) => bail!(unsupported(format!("the quant_method {other:?}"))),
        None => bail!("it is quantized, but no config.json beside it has a quantization_config"),
    };
    let act_order =
        g_idx.map(|name| parts.integers(name)).transpose()?.is_some_and(|g| !g.is_sorted());
    let extras = Extras { asymmetric, act_order, ..Extras::default() };
    Ok(Source::from_layer(layer, extras, parts.bytes_used()))
}

fn gptq<'a>(parts: &Parts<'_, 'a>, config: &Value) -> Result<Found<'a>> {
    let marlin = (config["is_marlin_format"] == true).then(|| "marlin".into());
    let format = marlin.or(text(config, "checkpoint_format")).or(text(config, "format"));
    let construct = match format.as_deref() {
        None | Some("gptq") => Layer::gptq_v1,
        Some("gptq_v2") => Layer::gptq_v2,
        Some(other) => bail!(unsupported(format!("the checkpoint_format {other:?}"))),
    };
    let scheme = integer_scheme(config, "bits", "group_size")?;
    let needs_order = config["desc_act"] == true && scheme.group_size().is_some();
    let g_idx = if needs_order { Some(parts.get("g_idx")?) } else { parts.optional("g_idx")? };
    let layer = construct(
        scheme,
        parts.get("qweight")?,
        parts.get("scales")?,
        parts.get("qzeros")?,
        g_idx,
    )?;
    Ok((layer, config["sym"] == false, g_idx.map(|_| "g_idx")))
}

fn awq<'a>(parts: &Parts<'_, 'a>, config: &Value) -> Result<Found<'a>> {
    let version = text(config, "version").or(text(config, "format")).unwrap_or("gemm".into());
    ensure!(version == "gemm", unsupported(format!("the AWQ version {version:?}")));
    let scheme = match config.get("w_bit") {
        Some(_) => integer_scheme(config, "w_bit", "q_group_size")?,
        None => integer_scheme(config, "bits", "group_size")?,
    };
    let layer =
        Layer::awq(scheme, parts.get("qweight")?, parts.get("scales")?, parts.get("qzeros")?)?;
    Ok((layer, true, None))
}

/// A configuration may have several groups of layers. This layer's is the one that fits its tensors.
fn compressed_tensors<'a>(parts: &Parts<'_, 'a>, config: &Value) -> Result<Found<'a>> {
    let groups = config["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
    let (fits, misfits): (Vec<_>, Vec<_>) =
        groups.map(|group| compressed_group(parts, config, group)).partition(Result::is_ok);
    let mut fits: Vec<Found<'a>> = fits.into_iter().flatten().collect();
    // A symmetric group fits asymmetric tensors too, by ignoring their zero points.
    if fits.iter().any(|fit| fit.1) {
        fits.retain(|fit| fit.1);
    }
    let Some(&first) = fits.first() else {
        // If some group cannot be run, the layer may well be one of its own.
        let errors = misfits.into_iter().filter_map(Result::err);
        let error = errors.min_by_key(|error| !Unsupported::is_cause_of(error));
        return Err(error.context("the configuration has no config_groups")?);
    };
    let meaning = |layer: Layer<'_>| {
        (layer.scheme().bits(), layer.scheme().group_size().filter(|&size| size < layer.k()))
    };
    match fits.iter().find(|other| meaning(other.0) != meaning(first.0)) {
        Some(other) => bail!("it fits both {} and {}", first.0.scheme(), other.0.scheme()),
        None => Ok(first),
    }
}

fn compressed_group<'a>(parts: &Parts<'_, 'a>, config: &Value, group: &Value) -> Result<Found<'a>> {
    let weights = &group["weights"];
    let kind = text(weights, "type").unwrap_or("int".into());
    ensure!(kind == "int", unsupported(format!("the weight type {kind:?}")));
    let scheme = match text(weights, "strategy").as_deref() {
        Some("channel") => Scheme::int(number(weights, "num_bits")?)?,
        Some("group") | None => integer_scheme(weights, "num_bits", "group_size")?,
        Some(other) => bail!(unsupported(format!("the strategy {other:?}"))),
    };
    let asymmetric = weights["symmetric"] == false;
    let zeros = asymmetric.then(|| parts.get("weight_zero_point")).transpose()?;
    let (scales, g_idx) = (parts.get("weight_scale")?, parts.optional("weight_g_idx")?);
    let format = text(group, "format").or(text(config, "format")).unwrap_or_default();
    let layer = match format.as_str() {
        "pack-quantized" => {
            let [n, k] = pair("weight_shape", &parts.integers("weight_shape")?)?;
            Layer::compressed_tensors(
                scheme,
                n,
                k,
                parts.get("weight_packed")?,
                scales,
                zeros,
                g_idx,
            )?
        }
        "int-quantized" | "naive-quantized" if scheme.bits() == 8 => {
            let [n, k] = pair("weight", parts.view("weight")?.shape())?;
            let layer = Layer::new(scheme, n, k, parts.get("weight")?, scales, zeros)?;
            g_idx.map_or(Ok(layer), |g_idx| layer.with_g_idx(g_idx))?
        }
        _ => bail!(unsupported(format!("{scheme} in the format {format:?}"))),
    };
    Ok((layer, asymmetric, g_idx.map(|_| "weight_g_idx")))
}

fn bitsandbytes<'a>(parts: &Parts<'_, 'a>) -> Result<Found<'a>> {
    let state = parts.view("weight.quant_state.bitsandbytes__fp4");
    let state = state.or_else(|_| parts.view("weight.quant_state.bitsandbytes__nf4"))?;
    let state: Value = serde_json::from_slice(state.data()).context("`quant_state` is not JSON")?;
    let shape: Vec<i64> = serde_json::from_value(state["shape"].clone()).context("`shape`")?;
    let [n, k] = pair("shape", &shape)?;

    let nested = parts.optional("weight.nested_absmax")?.map(|absmax| -> Result<_> {
        let offset = state["nested_offset"].as_f64().context("`nested_offset` is missing")?;
        let (map, size) =
            (parts.get("weight.nested_quant_map")?, number(&state, "nested_blocksize")?);
        Ok(NestedAbsmax::new(absmax, map, size, offset as f32))
    });
    let [codes, absmax, map] =
        ["weight", "weight.absmax", "weight.quant_map"].map(|name| parts.get(name));
    let size = number(&state, "blocksize")?;
    Ok((Layer::bitsandbytes(n, k, size, codes?, absmax?, map?, nested.transpose()?)?, false, None))
}

fn unsupported(what: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(Unsupported(format!("{what} is not supported")))
}

fn integer_scheme(config: &Value, bits: &str, group_size: &str) -> Result<Scheme> {
    let scheme = Scheme::int(number(config, bits)?)?;
    if config[group_size] == -1 {
        return Ok(scheme);
    }
    Ok(scheme.with_group_size(number(config, group_size)?)?)
}

fn number(config: &Value, key: &str) -> Result<usize> {
    let number = config[key].as_u64().and_then(|number| number.try_into().ok());
    number.with_context(|| format!("`{key}` is {}, not a whole number", config[key]))
}

fn text(config: &Value, key: &str) -> Option<String> {
    config[key].as_str().map(str::to_lowercase)
}

fn pair<T: Copy + TryInto<usize> + std::fmt::Debug>(name: &str, sizes: &[T]) -> Result<[usize; 2]> {
    if let &[n, k] = sizes
        && let (Ok(n), Ok(k)) = (n.try_into(), k.try_into())
    {
        return Ok([n, k]);
    }
    bail!("`{name}` gives the shape {:?}, not N and K", &sizes[..sizes.len().min(8)])
}
