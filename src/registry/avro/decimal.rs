//! Decimals, between their digits and Avro's two's complement.

use num_bigint::BigInt;

use super::types::Shape;
use crate::base::error::BoxError;

/// Printing a number takes time in the square of its length.
const MOST_DIGITS: usize = 2000;

pub(super) fn to_text(bytes: &[u8], scale: usize) -> Result<String, BoxError> {
    if scale.max(bytes.len() * 2) > MOST_DIGITS {
        return Err(format!("it has a decimal of over {MOST_DIGITS} digits").into());
    }
    let number = BigInt::from_signed_bytes_be(bytes);
    let mut text = format!(
        "{:0>width$}",
        number.magnitude().to_string(),
        width = scale + 1
    );
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    Ok(if number < BigInt::ZERO {
        format!("-{text}")
    } else {
        text
    })
}

/// It is never rounded. For a fixed type it is as long as that, if it fits.
pub(super) fn from_text(
    text: &str,
    shape: &Shape,
    scale: usize,
    precision: usize,
) -> Result<Vec<u8>, BoxError> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (digits, fraction) = (
        whole.strip_prefix('-').unwrap_or(whole),
        fraction.trim_end_matches('0'),
    );
    let fits = (1..=MOST_DIGITS).contains(&digits.len())
        && digits
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit())
        && fraction.len() <= scale
        && digits.trim_start_matches('0').len().saturating_add(scale) <= precision.min(MOST_DIGITS);
    if !fits {
        return Err(format!("a decimal must be a string of at most {precision} digits, {scale} of them after the point").into());
    }
    let number: BigInt = format!("{whole}{fraction:0<scale$}").parse()?;
    let mut bytes = number.to_signed_bytes_be();
    if let Shape::Fixed(size @ ..=MOST_DIGITS) = *shape {
        let sign = if number < BigInt::ZERO { 0xff } else { 0 };
        bytes.splice(
            ..0,
            std::iter::repeat_n(sign, size.saturating_sub(bytes.len())),
        );
    }
    Ok(bytes)
}
