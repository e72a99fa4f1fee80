//! The notation of the tables of layouts.
//!
//! A field is `name(versions) @tag: kind`, where versions and tag are optional. `[kind]` is an array,
//! `{ fields }` a structure and `({ fields })` a structure that may be absent. The tests hold the
//! tables against the decoder at every version.

macro_rules! kind {
    ({ $($name:ident $(($first:literal $(..)? $(..= $last:literal)?))? $(@$tag:literal)?: $kind:tt),* $(,)? }) => {
        Kind::Struct(&[$(Field {
            name: stringify!($name),
            first: [$($first,)? 0][0],
            last: [$($($last,)?)? i16::MAX][0],
            tag: [$(Some($tag),)? None][0],
            kind: kind!($kind),
        }),*])
    };
    ([$element:tt]) => { Kind::Array(&kind!($element)) };
    (($present:tt)) => { Kind::Optional(&kind!($present)) };
    (Bool) => { Kind::Fixed(1) };
    (Int8) => { Kind::Fixed(1) };
    (Int16) => { Kind::Fixed(2) };
    (Uint16) => { Kind::Fixed(2) };
    (Int32) => { Kind::Fixed(4) };
    (Int64) => { Kind::Fixed(8) };
    (Float64) => { Kind::Fixed(8) };
    (Uuid) => { Kind::Fixed(16) };
    (String) => { Kind::String };
    (Bytes) => { Kind::Bytes };
}

macro_rules! layouts {
    ($table:ident: $($api:ident($versions:expr, flexible $flexible:expr) $body:tt)*) => {
        pub(super) const $table: &[Layout] = &[$(Layout {
            key: ApiKey::$api,
            versions: $versions,
            flexible: $flexible,
            body: kind!($body),
        }),*];
    };
}
