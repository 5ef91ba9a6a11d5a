//! Names: reading those of formats and settings, and keeping one without allocating.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

use super::{Backend, Error, Format, Precision, Result};

/// The name of a format or a scheme, in a value that needs no allocation. Zeros follow the text.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ShortName([u8; 32]);

impl ShortName {
    /// `name` must be ASCII, and fit.
    pub fn new(name: impl fmt::Display) -> Self {
        let mut bytes = [0; 32];
        let written = write!(&mut bytes[..], "{name}");
        debug_assert!(written.is_ok());
        Self(bytes)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl fmt::Display for ShortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for ShortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("format", name, Self::ALL)
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("back end", name, Self::ALL)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("precision", name, Self::ALL)
    }
}

/// Finds the value called `name`, in either case.
pub(crate) fn parse<T: Copy + fmt::Display>(
    kind: &'static str,
    name: &str,
    all: &[T],
) -> Result<T> {
    let names: Vec<String> = all.iter().map(T::to_string).collect();
    match names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(index) => Ok(all[index]),
        None => Err(Error::UnknownName { kind, name: name.into(), expected: names.join(", ") }),
    }
}
