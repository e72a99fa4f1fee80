//! The crate's one error type.

mod code;
mod kind;
mod outside;

use std::fmt;
use std::sync::Arc;

pub use self::code::ErrorCode;
pub use self::kind::ErrorKind;
pub(crate) use self::outside::{Cure, Outside};
use crate::base::types::TopicPartition;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of the application's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure, with its cause, the topic, partition or broker involved, and the remedy if one is known.
///
/// Cloning is cheap: one failure often ends many sends.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<ErrorCode>,
    partition: Option<TopicPartition>,
    offset: Option<i64>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    retriable: bool,
    fatal: bool,
    must_abort: bool,
    may_be_written: bool,
}

impl Error {
    /// Wraps the application's own error, to return it from a processor, a store or a token source.
    pub fn application(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let source: Arc<dyn std::error::Error + Send + Sync> = source.into().into();
        Self::new(ErrorKind::Application, source.to_string()).edit(|e| e.source = Some(source))
    }

    /// As [`application`](Self::application), unless it is one of ours that the application passed on.
    pub(crate) fn from_application(error: impl Into<BoxError>) -> Self {
        error
            .into()
            .downcast()
            .map_or_else(Self::application, |own| *own)
    }

    /// Says that stored data is damaged. From a store's engine, this makes the store be rebuilt.
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// What failed.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The broker's error code, if a broker refused.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// The partition concerned, if there is just one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.0.partition.as_ref()
    }

    /// The offset of the record concerned, such as the one that a processor failed on.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    /// Whether the object that returned this is finished and must be built again.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// Whether the open transaction can now only be aborted.
    pub fn must_abort(&self) -> bool {
        self.0.must_abort
    }

    /// Whether the outcome is unknown: the broker may have applied the write or commit.
    pub fn may_be_written(&self) -> bool {
        self.0.may_be_written
    }

    /// Failures to reach a broker start out retriable; all others do not.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            code: None,
            partition: None,
            offset: None,
            source: None,
            retriable: matches!(
                kind,
                ErrorKind::Dns | ErrorKind::Network | ErrorKind::Timeout
            ),
            fatal: false,
            must_abort: false,
            may_be_written: false,
        }))
    }

    /// A broker's refusal of `action`, which reads like "describe topic `orders`".
    pub(crate) fn broker(code: ErrorCode, action: impl fmt::Display) -> Self {
        let message = match code.remedy() {
            Some(remedy) => format!("could not {action}: {code}; {remedy}"),
            None => format!("could not {action}: {code}"),
        };
        Self::new(code.kind(), message).edit(|e| {
            e.code = Some(code);
            e.retriable = code.is_retriable();
        })
    }

    /// Turns a reply's raw error code into a result.
    pub(crate) fn check(code: i16, action: impl fmt::Display) -> Result<()> {
        match ErrorCode::new(code) {
            ErrorCode::NONE => Ok(()),
            code => Err(Self::broker(code, action)),
        }
    }

    /// As [`check`](Self::check), with what the broker said of it.
    pub(crate) fn check_said(
        code: i16,
        said: Option<&str>,
        action: impl fmt::Display,
    ) -> Result<()> {
        Self::check(code, action).map_err(|error| error.quote(said))
    }

    /// Adds a broker's own words.
    pub(crate) fn quote(self, said: Option<&str>) -> Self {
        match said.filter(|said| !said.is_empty()) {
            Some(said) => self.advise(format_args!("the broker says: {said}")),
            None => self,
        }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new(ErrorKind::Closed, format!("the {what} is closed")).fatal()
    }

    /// Puts `context` in front of the message.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|e| e.message = format!("{context}: {}", e.message))
    }

    /// Puts `advice` after the message.
    pub(crate) fn advise(self, advice: impl fmt::Display) -> Self {
        self.edit(|e| e.message = format!("{}; {advice}", e.message))
    }

    /// Attaches the partition for [`Error::partition`]; the message must name it already.
    pub(crate) fn at(self, partition: &TopicPartition) -> Self {
        self.edit(|e| e.partition = Some(partition.clone()))
    }

    /// As [`at`](Self::at), for one record.
    pub(crate) fn at_offset(self, partition: &TopicPartition, offset: i64) -> Self {
        self.at(partition).edit(|e| e.offset = Some(offset))
    }

    pub(crate) fn retriable(self, retriable: bool) -> Self {
        self.edit(|e| e.retriable = retriable)
    }

    pub(crate) fn fatal(self) -> Self {
        self.edit(|e| (e.fatal, e.retriable) = (true, false))
    }

    pub(crate) fn abort_only(self) -> Self {
        self.edit(|e| (e.must_abort, e.retriable) = (true, false))
    }

    pub(crate) fn maybe_written(self, maybe: bool) -> Self {
        self.edit(|e| e.may_be_written = maybe)
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print `Debug`, so it leads with the sentence a person needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.message, self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
