//! The header of one safetensors file.
//!
//! The `safetensors` crate refuses a whole file for one tensor of a type that it has not heard of.

use std::fmt;

use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::Result;
use crate::error::{cut_off, invalid};
use crate::tensor::{Kind, TensorInfo, place_in_file};

/// The format's own limit.
const MAX_HEADER_BYTES: usize = 100_000_000;

#[derive(Default)]
pub struct Header {
    pub tensors: Vec<TensorInfo>,
    pub metadata: Map<String, Value>,
}

/// Every tensor of `file`, each checked to lie inside it. The file has a safetensors' signature.
pub fn read(file: &[u8]) -> Result<Header> {
    let length = u32::from_le_bytes(file.as_chunks().0[0]) as usize;
    if length > MAX_HEADER_BYTES {
        return Err(invalid(format_args!("its header is over {MAX_HEADER_BYTES} bytes long")));
    }
    let json = file[8..].get(..length).ok_or_else(|| cut_off("it ends inside its header"))?;
    let mut header: Header = serde_json::from_slice(json)
        .map_err(|error| invalid(format_args!("its header is damaged: {error}")))?;
    let end = place_in_file(&mut header.tensors, 8 + length, file.len())?;
    if end < file.len() {
        let extra = file.len() - end;
        return Err(invalid(format_args!(
            "it has {extra} bytes too many, as when a download is resumed at the wrong place"
        )));
    }
    Ok(header)
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [usize; 2],
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensors by name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(name) = entries.next_key::<String>()? {
            if name == "__metadata__" {
                self.metadata = entries.next_value::<Option<_>>()?.unwrap_or_default();
                continue;
            }
            let Entry { dtype, shape, data_offsets: [start, end] } = entries.next_value()?;
            let (kind, bytes) = (Kind::Safetensors(dtype), start..end.max(start));
            self.tensors.push(TensorInfo { name, kind, shape, file: 0, bytes });
        }
        Ok(self)
    }
}
