//! What a file is, by its first bytes. Its name may be a hash, or a lie.

use crate::error::{cut_off, invalid};
use crate::{Error, ErrorKind, Result};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    Gguf,
    Safetensors,
    Json,
}

/// What people end up with in place of a model, and how each starts.
const MISHAPS: &[(&[&[u8]], ErrorKind, &str)] = &[
    (
        &[b"version https://git-lfs"],
        ErrorKind::Incomplete,
        "it is a Git LFS pointer, not the file itself: run `git lfs pull`",
    ),
    (
        &[b"/annex/objects/"],
        ErrorKind::Incomplete,
        "it is a git-annex pointer, not the file itself: run `git annex get`",
    ),
    (
        &[b"<!doctype", b"<html", b"<?xml"],
        ErrorKind::Incomplete,
        "it is a web page, not the file itself: download that from its raw address",
    ),
    (
        &[&[0; 16]],
        ErrorKind::Incomplete,
        "it starts with zeros, as a download does that has not finished",
    ),
    (
        &[b"\x00\x05\x16\x07"],
        ErrorKind::Invalid,
        "it holds macOS's notes on the file of the same name without `._`: open that",
    ),
    (
        &[b"pk\x03\x04", b"\x80\x02\x8a"],
        ErrorKind::Unsupported,
        "it is a PyTorch file or another archive, and only GGUF and safetensors are read",
    ),
    (
        &[b"lmgg", b"fmgg", b"tjgg"],
        ErrorKind::Unsupported,
        "it is in a format of ggml's from before GGUF, which is not read",
    ),
];

impl Signature {
    /// The error says what else it is.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let text = text[..text.len().min(256)].trim_ascii_start();
        let starts_with = |start: &&[u8]| {
            text.get(..start.len()).is_some_and(|text| text.eq_ignore_ascii_case(start))
        };
        match bytes {
            [b'G', b'G', b'U', b'F', ..] => Ok(Self::Gguf),
            // The length of a header, which is below 2³², and its first character.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(Self::Safetensors),
            _ if text.starts_with(b"{") && !text.contains(&0) => Ok(Self::Json),
            _ => Err(match MISHAPS.iter().find(|mishap| mishap.0.iter().any(starts_with)) {
                Some(&(_, kind, reason)) => Error::new(kind, reason),
                None if bytes.len() <= 8 => cut_off(format_args!("it has {} bytes", bytes.len())),
                None => invalid("it is not a GGUF file, a safetensors file or a JSON object"),
            }),
        }
    }

    pub fn check(self, bytes: &[u8]) -> Result<()> {
        let found = Self::of(bytes)?;
        if found == self {
            return Ok(());
        }
        Err(invalid(format_args!("it is {}, not {}", found.name(), self.name())))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gguf => "a GGUF file",
            Self::Safetensors => "a safetensors file",
            Self::Json => "JSON",
        }
    }
}
