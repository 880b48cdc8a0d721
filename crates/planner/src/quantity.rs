//! Kubernetes quantities as exact integers: CPU in millicores, everything else in whole units.
//!
//! No floating point is involved, and a fraction of a unit is rounded up, as Kubernetes does.

/// The largest amount that a quantity may stand for. Kubernetes has the same bound.
const MAX_AMOUNT: u128 = i64::MAX as u128;
/// The longest text that is read. Kubernetes never writes more than a third of this.
const MAX_LENGTH: usize = 96;

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// A quantity that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a valid amount of {resource}: {problem}")]
pub struct QuantityError {
    /// The resource that the quantity was given for.
    pub resource: String,
    /// The text as given, cut short if it is very long.
    pub text: String,
    /// What is wrong with it.
    pub problem: QuantityProblem,
}

/// What is wrong with a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityProblem {
    /// It does not follow the grammar.
    #[error("write a number with an optional suffix, such as `2`, `500m` or `4Gi`")]
    Malformed,
    /// It is below zero.
    #[error("it must not be negative")]
    Negative,
    /// It does not fit in 63 bits.
    #[error("it is too large; check its suffix")]
    TooLarge,
}

/// Reads `text` as an amount of `resource`.
///
/// ```
/// use roadstead_planner::quantity::parse;
/// assert_eq!(parse("cpu", "1.5"), Ok(1500));
/// assert_eq!(parse("memory", "2Ki"), Ok(2048));
/// ```
pub fn parse(resource: &str, text: &str) -> Result<u64, QuantityError> {
    amount(text.trim(), if is_cpu(resource) { 3 } else { 0 }).map_err(|problem| QuantityError {
        resource: resource.to_owned(),
        text: text.chars().take(MAX_LENGTH).collect(),
        problem,
    })
}

/// Writes an amount of `resource` as people do: `1500m`, `2`, `4Gi`. [`parse`] reads it back exactly.
pub fn format(resource: &str, amount: u64) -> String {
    if is_cpu(resource) {
        return if amount.is_multiple_of(1000) { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    if amount == 0 || !is_bytes(resource) {
        return amount.to_string();
    }
    let binary = (1..).zip(BINARY_SUFFIXES).map(|(power, suffix)| (1024u64.pow(power), suffix));
    let decimal = (1..).zip(["k", "M", "G", "T", "P", "E"]).map(|(power, suffix)| (1000u64.pow(power), suffix));
    match binary.chain(decimal).filter(|(unit, _)| amount.is_multiple_of(*unit)).max() {
        Some((unit, suffix)) => format!("{}{suffix}", amount / unit),
        None => amount.to_string(),
    }
}

/// A ResourceQuota spells CPU in three ways.
fn is_cpu(resource: &str) -> bool {
    matches!(resource, "cpu" | "requests.cpu" | "limits.cpu")
}

/// Whether amounts of `resource` are bytes.
pub fn is_bytes(resource: &str) -> bool {
    resource.ends_with("memory") || resource.ends_with("storage") || resource.contains("hugepages-")
}

/// The value of `text` times ten to the power of `scale`, rounded up.
fn amount(text: &str, scale: i64) -> Result<u64, QuantityProblem> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) = unsigned.split_at(unsigned.bytes().take_while(|b| b.is_ascii_digit() || *b == b'.').count());
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if text.len() > MAX_LENGTH || fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return Err(QuantityProblem::Malformed);
    }
    let (factor, exponent) = multiplier(suffix).ok_or(QuantityProblem::Malformed)?;
    if number.bytes().all(|b| matches!(b, b'0' | b'.')) {
        return Ok(0);
    }
    if text.starts_with('-') {
        return Err(QuantityProblem::Negative);
    }

    // Long multiplication from the last digit: those right of the final point leave only a carry and a remainder.
    let mut place = exponent + scale - fraction.len() as i64;
    let mut digits = whole.bytes().chain(fraction.bytes()).rev().map(|b| u128::from(b - b'0'));
    let (mut total, mut carry, mut inexact) = (0u128, 0u128, false);
    while let Some(product) = digits.next().map(|digit| digit * factor + carry).or((carry > 0).then_some(carry)) {
        let digit = product % 10;
        carry = product / 10;
        match place {
            ..0 => inexact |= digit > 0,
            0..19 => total += digit * 10u128.pow(place as u32),
            _ if digit > 0 => return Err(QuantityProblem::TooLarge),
            _ => {}
        }
        place += 1;
    }
    match total + u128::from(inexact) {
        total @ ..=MAX_AMOUNT => Ok(total as u64),
        _ => Err(QuantityProblem::TooLarge),
    }
}

/// What a suffix multiplies by: a factor, and a power of ten.
fn multiplier(suffix: &str) -> Option<(u128, i64)> {
    if let Some((power, _)) = (1..).zip(BINARY_SUFFIXES).find(|(_, known)| *known == suffix) {
        return Some((1024u128.pow(power), 0));
    }
    if let Some((_, exponent)) = DECIMAL_SUFFIXES.iter().find(|(known, _)| *known == suffix) {
        return Some((1, *exponent));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((1, exponent.into()))
}

#[cfg(test)]
mod tests {
    use super::QuantityProblem::*;
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reads_the_whole_grammar_and_rounds_up() {
        for (resource, text, expected) in [
            ("cpu", "2", Ok(2000)),
            ("cpu", "+.5", Ok(500)),
            ("cpu", "5.", Ok(5000)),
            ("cpu", "250m", Ok(250)),
            ("cpu", "1n", Ok(1)),
            ("cpu", "1001u", Ok(2)),
            ("cpu", "-0", Ok(0)),
            ("limits.cpu", "1", Ok(1000)),
            ("memory", "1.5Gi", Ok(3 << 29)),
            ("memory", "0.1Ki", Ok(103)),
            ("memory", "129e6", Ok(129_000_000)),
            ("memory", "1E3", Ok(1000)),
            ("memory", "1e-2000000000", Ok(1)),
            ("memory", "1E", Ok(1_000_000_000_000_000_000)),
            ("memory", "1.00000000000000000000000000000000000000000001", Ok(2)),
            ("memory", "9223372036854775807", Ok(i64::MAX as u64)),
            ("memory", "8Ei", Err(TooLarge)),
            ("memory", "1e2000000000", Err(TooLarge)),
            ("cpu", "1E", Err(TooLarge)),
            ("cpu", "-1", Err(Negative)),
            ("cpu", "", Err(Malformed)),
            ("cpu", ".", Err(Malformed)),
            ("cpu", "1.2.3", Err(Malformed)),
            ("cpu", "1e", Err(Malformed)),
            ("memory", "4GB", Err(Malformed)),
            ("memory", "1K", Err(Malformed)),
        ] {
            assert_eq!(parse(resource, text).map_err(|error| error.problem), expected, "{resource}={text}");
        }
    }

    #[test]
    fn an_error_names_the_resource_and_the_text() {
        let message = parse("cpu", "1E").unwrap_err().to_string();
        assert_eq!(message, "`1E` is not a valid amount of cpu: it is too large; check its suffix");
    }

    #[test]
    fn writes_the_shortest_exact_form() {
        for (resource, amount, expected) in [
            ("cpu", 1500, "1500m"),
            ("cpu", 2000, "2"),
            ("memory", 4 << 30, "4Gi"),
            ("memory", 500_000_000, "500M"),
            ("memory", 0, "0"),
            ("nvidia.com/gpu", 1024, "1024"),
        ] {
            assert_eq!(format(resource, amount), expected);
        }
    }

    proptest! {
        #[test]
        fn what_is_written_reads_back(resource in "cpu|memory|pods", base in 0u64..1 << 20, shift in 0..43) {
            prop_assert_eq!(parse(&resource, &format(&resource, base << shift)), Ok(base << shift));
        }
    }
}
