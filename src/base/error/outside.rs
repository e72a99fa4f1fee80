//! Marks a failure that is not the fault of the record in hand, so that no policy for bad records applies.
//!
//! The mark is an error's source, where it survives whatever the application wraps that in.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;

use super::Result;

pub(crate) type Cure = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// With what to wait for before trying the record again, if anything.
pub(crate) struct Outside(Option<Box<dyn Fn() -> Cure + Send + Sync>>);

impl Outside {
    fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&it| it.source()).find_map(|it| it.downcast_ref())
    }

    pub fn is_cause_of(error: &(dyn StdError + 'static)) -> bool {
        Self::find(error).is_some()
    }

    pub fn cure_for(error: &(dyn StdError + 'static)) -> Option<Cure> {
        Some(Self::find(error)?.0.as_ref()?())
    }
}

#[cfg(any(feature = "avro", feature = "protobuf", feature = "json-schema"))]
impl Outside {
    pub fn blame(error: super::Error) -> super::Error {
        error.edit(|e| e.source = Some(std::sync::Arc::new(Self(None))))
    }

    pub fn wanting(
        message: String,
        cure: impl Fn() -> Cure + Send + Sync + 'static,
    ) -> super::BoxError {
        let mark = std::sync::Arc::new(Self(Some(Box::new(cure))));
        let error = super::Error::usage(message).retriable(true);
        error.edit(|e| e.source = Some(mark)).into()
    }
}

impl fmt::Display for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the record is not at fault")
    }
}

impl fmt::Debug for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Outside {}
