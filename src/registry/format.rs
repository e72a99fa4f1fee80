//! What each schema language gives a codec. No I/O.

use super::schema::{Schema, SchemaKind};
use crate::base::error::BoxError;

/// A schema with all that it uses, each under the name by which it is used.
pub(super) struct Bundle {
    pub schema: Schema,
    pub imports: Vec<(String, Schema)>,
}

/// Data that was written with one schema.
pub(super) struct Data<'a> {
    /// What follows the id, if that is in a header. Otherwise it is at the start of `bytes`.
    #[cfg_attr(not(feature = "protobuf"), allow(dead_code))]
    pub after_id: Option<&'a [u8]>,
    pub bytes: &'a [u8],
}

pub(super) type Reader<T> = Box<dyn Fn(Data<'_>) -> Result<T, BoxError> + Send + Sync>;
pub(super) type Encoder<T> = Box<dyn Fn(&T, &mut Vec<u8>) -> Result<(), BoxError> + Send + Sync>;
pub(super) type Prepare<T> = Box<dyn Fn(&Bundle) -> Result<Reader<T>, BoxError> + Send + Sync>;

pub(super) struct Format<T> {
    /// Makes the reader for one writer's schema. It may take a while.
    pub prepare: Prepare<T>,
    pub writer: Option<Writer<T>>,
}

pub(super) struct Writer<T> {
    /// The forms in which a subject may have the schema, each with what then follows the id. The last is
    /// the one to register.
    pub forms: Vec<(Schema, Vec<u8>)>,
    /// The type's, for subjects.
    pub name: Option<String>,
    /// Why no item at all could be written, if that is known.
    pub obstacle: Option<String>,
    pub encode: Encoder<T>,
}

impl Bundle {
    pub fn expect(&self, kind: SchemaKind) -> Result<&Self, BoxError> {
        match self.schema.kind {
            found if found == kind => Ok(self),
            found => Err(format!("it is {found}, and the codec is for {kind}").into()),
        }
    }
}
