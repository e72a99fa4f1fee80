//! Keys, and Flink's arithmetic from a key to its key group and that group's owner.

use std::ops::Range;

use super::flink::Encode;
use crate::base::error::{Error, Result};
use crate::base::placement::java_string_hash;

/// A value that records can be shuffled by.
///
/// | Type | Hash code | Kafka key |
/// |---|---|---|
/// | `str`, `String` | Java's `String.hashCode` | UTF-8 |
/// | `i32`, `i64` | Java's `Integer.hashCode`, `Long.hashCode` | big-endian |
/// | tuples | Flink's `Tuple.hashCode` | [Flink's encoding](super::flink) |
/// | `[u8]`, `Vec<u8>` | Java's `Arrays.hashCode` | the bytes |
pub trait Key {
    /// The hash that places this key. It is part of the stored format, so it must be the same in
    /// every process and release; Rust's default hasher is not.
    fn hash_code(&self) -> i32;

    /// The bytes that travel as the record's Kafka key. `scratch` is empty, and there to build them in.
    fn kafka_key<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8];
}

impl Key for str {
    #[inline]
    fn hash_code(&self) -> i32 {
        java_string_hash(self)
    }

    #[inline]
    fn kafka_key<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
        self.as_bytes()
    }
}

impl Key for [u8] {
    #[inline]
    fn hash_code(&self) -> i32 {
        self.iter()
            .fold(1, |hash, byte| combine(hash, byte.cast_signed().into()))
    }

    #[inline]
    fn kafka_key<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
        self
    }
}

impl Key for i32 {
    #[inline]
    fn hash_code(&self) -> i32 {
        *self
    }

    #[inline]
    fn kafka_key<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        encoded(self, scratch)
    }
}

impl Key for i64 {
    #[inline]
    fn hash_code(&self) -> i32 {
        (self ^ (self >> 32)) as i32
    }

    #[inline]
    fn kafka_key<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        encoded(self, scratch)
    }
}

macro_rules! key_by_deref {
    ($(impl$(<$param:ident>)? for $type:ty;)*) => {$(
        impl$(<$param: Key + ?Sized>)? Key for $type {
            #[inline]
            fn hash_code(&self) -> i32 {
                (**self).hash_code()
            }

            #[inline]
            fn kafka_key<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
                (**self).kafka_key(scratch)
            }
        }
    )*};
}

key_by_deref! {
    impl for String;
    impl for Vec<u8>;
    impl<K> for &K;
}

macro_rules! tuple_keys {
    ($(($($field:ident $index:tt),+))*) => {$(
        impl<$($field: Key + Encode),+> Key for ($($field,)+) {
            fn hash_code(&self) -> i32 {
                [$(self.$index.hash_code()),+].into_iter().fold(0, combine)
            }

            fn kafka_key<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
                encoded(self, scratch)
            }
        }
    )*};
}

tuple_keys!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

#[inline]
fn combine(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn encoded<'a>(key: &impl Encode, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    key.encode(scratch);
    scratch
}

/// A fixed number of key groups, which Flink calls the maximum parallelism.
///
/// ```
/// # use handover::shuffle::KeyGroups;
/// let groups = KeyGroups::new(128)?;
/// assert_eq!(groups.group_of("a"), 81);
/// assert_eq!(groups.owner(81, 3)?, 1);
/// assert_eq!(groups.range(1, 3)?, 43..86);
/// # Ok::<(), handover::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyGroups(u32);

impl KeyGroups {
    const MOST: u32 = 1 << 15;

    /// There can be 1 to 32,768 groups.
    pub fn new(count: u32) -> Result<Self> {
        if !(1..=Self::MOST).contains(&count) {
            return Err(Error::config(format!(
                "there can be 1 to {} key groups, not {count}",
                Self::MOST
            )));
        }
        Ok(Self(count))
    }

    /// As many as Flink chooses for a job that starts with this parallelism.
    pub fn default_for(parallelism: u32) -> Self {
        let parallelism = parallelism.min(Self::MOST);
        let roomy = (parallelism + parallelism / 2).next_power_of_two();
        Self(roomy.clamp(128, Self::MOST))
    }

    /// How many groups there are.
    pub fn count(self) -> u32 {
        self.0
    }

    /// The group that `key` belongs to.
    #[inline]
    pub fn group_of(self, key: &(impl Key + ?Sized)) -> u32 {
        scramble(key.hash_code()) % self.0
    }

    /// Which of `readers` readers owns `group`.
    pub fn owner(self, group: u32, readers: u32) -> Result<u32> {
        self.check_readers(readers)?;
        if group >= self.0 {
            return Err(Error::config(format!(
                "key group {group} is not among the {} groups, which count from 0",
                self.0
            )));
        }
        Ok(group * readers / self.0)
    }

    /// The groups that reader `index` of `readers` owns.
    pub fn range(self, index: u32, readers: u32) -> Result<Range<u32>> {
        self.check_readers(readers)?;
        if index >= readers {
            return Err(Error::config(format!(
                "reader {index} is not among the {readers} readers, which count from 0"
            )));
        }
        let first = |index: u32| (index * self.0).div_ceil(readers);
        Ok(first(index)..first(index + 1))
    }

    fn check_readers(self, readers: u32) -> Result<()> {
        if !(1..=self.0).contains(&readers) {
            return Err(Error::config(format!(
                "{0} key groups can be shared among 1 to {0} readers, not {readers}",
                self.0
            )));
        }
        Ok(())
    }
}

/// MurmurHash3 of the hash code's four bytes, made non-negative in Flink's way.
#[inline]
fn scramble(hash_code: i32) -> u32 {
    let mut hash = hash_code
        .cast_unsigned()
        .wrapping_mul(0xcc9e_2d51)
        .rotate_left(15)
        .wrapping_mul(0x1b87_3593)
        .rotate_left(13)
        .wrapping_mul(5)
        .wrapping_add(0xe654_6b64)
        ^ 4;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^= hash >> 16;
    hash.cast_signed()
        .checked_abs()
        .unwrap_or(0)
        .cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tuple_folds_its_fields_and_a_single_field_is_itself() {
        assert_eq!(("abc",).hash_code(), 96354);
        assert_eq!(("abc", -7_i64, 2).hash_code(), (96354 * 31 + 6) * 31 + 2);
        assert_eq!(("a", 1).kafka_key(&mut Vec::new()), b"\x02a\0\0\0\x01");
    }

    #[test]
    fn raw_bytes_hash_as_a_java_array_of_signed_bytes() {
        assert_eq!(Vec::new().hash_code(), 1);
        assert_eq!(vec![1, 2, 3].hash_code(), 30817);
        assert_eq!(vec![0xff].hash_code(), 30);
    }

    #[test]
    fn every_group_has_one_owner_at_any_parallelism() {
        let groups = KeyGroups::new(37).unwrap();
        for readers in 1..=37 {
            let mut next = 0;
            for index in 0..readers {
                for group in groups.range(index, readers).unwrap() {
                    assert_eq!(
                        (group, groups.owner(group, readers).unwrap()),
                        (next, index)
                    );
                    next += 1;
                }
            }
            assert_eq!(next, 37);
        }
    }

    #[test]
    fn counts_outside_the_limits_are_refused() {
        assert!(KeyGroups::new(0).is_err() && KeyGroups::new(32769).is_err());
        let groups = KeyGroups::new(4).unwrap();
        assert!(groups.range(0, 0).is_err() && groups.range(0, 5).is_err());
        assert!(groups.range(2, 2).is_err() && groups.owner(4, 2).is_err());
        assert_eq!(KeyGroups::default_for(u32::MAX).count(), 32768);
    }
}
