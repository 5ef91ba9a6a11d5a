//! What can go wrong.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model or a layer cannot be read. It prints as one line, which is for people and may change.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    /// The file or the layer, unless the reason names it.
    subject: Option<String>,
    reason: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such file, model, layer or tensor.
    NotFound,
    /// The operating system refused a file.
    Io,
    /// A download was cut off, lacks a file, or fetched a pointer in place of one.
    Incomplete,
    /// A file is damaged, is not a model, contradicts another, or is over a limit.
    Invalid,
    /// A layer may be sound, but this version cannot run it.
    Unsupported,
    /// A layer can be read in two ways. [`Options::gptq_zeros`](crate::Options::gptq_zeros) chooses.
    Ambiguous,
    /// Memory or addresses ran out.
    OutOfMemory,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, reason: impl Display) -> Self {
        Self { kind, subject: None, reason: one_line(reason) }
    }

    /// Says which file or layer it is about, unless that has been said.
    pub(crate) fn about(mut self, subject: impl Display) -> Self {
        self.subject.get_or_insert_with(|| one_line(subject));
        self
    }

    pub(crate) fn io(path: &Path, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error).about(format_args!("cannot read {}", path.display()))
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message without the name of its file or layer, so that layers can be listed by reason.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// Names come from files, and must not break the line or drive a terminal.
fn one_line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

pub(crate) fn invalid(reason: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, reason)
}

pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("{what} is not supported"))
}

pub(crate) fn cut_off(sign: impl Display) -> Error {
    Error::new(
        ErrorKind::Incomplete,
        format_args!("it is truncated, as by a cut-off download: {sign}"),
    )
}

impl From<qgemm::Error> for Error {
    fn from(error: qgemm::Error) -> Self {
        let kind = match error {
            qgemm::Error::Unsupported { .. } | qgemm::Error::PartialBlock { .. } => {
                ErrorKind::Unsupported
            }
            qgemm::Error::Ambiguous { .. } => ErrorKind::Ambiguous,
            qgemm::Error::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => write!(f, "{subject}: {}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

impl std::error::Error for Error {}

/// `len` zeros, or an error if memory runs out.
pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
    values.resize(len, T::default());
    Ok(values)
}
