//! Sets of task indexes, written as Slurm writes an array: `0-999`, `1,3,5-7`, `0-90:10`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use fixedbitset::FixedBitSet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The highest index of a task. The lowest is 0.
pub const HIGHEST_INDEX: u32 = 99_999;

/// The most characters in which a user may write a set.
pub const LONGEST_INDEXES: usize = 16_384;

/// Begins the stored form of a set that has no pattern: one bit an index, in base64.
const BITMAP: &str = "bits:";

/// Ranges of up to this many characters are stored as they are, even where a bitmap would be shorter.
const READABLE: usize = 1024;

/// A set of indexes.
///
/// It is shown as ranges. It is stored as ranges too, unless those are long and a bitmap is shorter, so that no set takes
/// more than 17 kB.
#[derive(Clone, Default)]
pub struct IndexSet(FixedBitSet);

/// Why some text is not a set of indexes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    /// It is longer than [`LONGEST_INDEXES`].
    #[error("the indexes take more than {LONGEST_INDEXES} characters; use ranges, or split the sweep")]
    TooLong,
    /// One of its parts is not a number or a range.
    #[error("{0:?} is not an index or a range; write them as in `0-99`, `1,3,5-7` or `0-90:10`")]
    Malformed(String),
    /// An index is above [`HIGHEST_INDEX`].
    #[error("`{0}` goes past {HIGHEST_INDEX}, the highest index")]
    TooHigh(String),
    /// A range ends before it begins.
    #[error("the range `{0}` runs backwards")]
    Backwards(String),
    /// A range has a step of 0.
    #[error("the step of `{0}` must be 1 or more")]
    NoStep(String),
    /// Its parts name the same indexes over and over.
    #[error("the ranges overlap, and name more than {} indexes in all", HIGHEST_INDEX + 1)]
    TooMany,
}

impl IndexSet {
    /// Whether it has `index`.
    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(index as usize)
    }

    /// Adds `index`, unless that is above [`HIGHEST_INDEX`].
    pub fn insert(&mut self, index: u32) {
        if index <= HIGHEST_INDEX {
            self.0.grow_and_insert(index as usize);
        }
    }

    /// Takes `index` out.
    pub fn remove(&mut self, index: u32) {
        if self.contains(index) {
            self.0.remove(index as usize);
        }
    }

    /// How many it has.
    pub fn len(&self) -> u32 {
        self.0.count_ones(..) as u32
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// The indexes, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.ones().map(|index| index as u32)
    }

    fn from_ranges(text: &str) -> Result<Self, IndexError> {
        let (mut set, mut named) = (Self::default(), 0);
        for part in text.split(',').map(str::trim) {
            let indexes = range(part)?;
            named += indexes.len();
            if named > HIGHEST_INDEX as usize + 1 {
                return Err(IndexError::TooMany);
            }
            set.extend(indexes);
        }
        Ok(set)
    }

    fn from_bitmap(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD_NO_PAD.decode(text).ok()?;
        let is_set = |index: &u32| bytes.get(*index as usize / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1);
        Some((0..=HIGHEST_INDEX).take(bytes.len() * 8).filter(is_set).collect())
    }

    fn stored(&self) -> String {
        let ranges = self.to_string();
        if ranges.len() <= READABLE {
            return ranges;
        }
        let mut bytes = vec![0u8; self.0.maximum().unwrap_or(0) / 8 + 1];
        self.0.ones().for_each(|index| bytes[index / 8] |= 1 << (index % 8));
        let bitmap = format!("{BITMAP}{}", BASE64_STANDARD_NO_PAD.encode(bytes));
        if bitmap.len() < ranges.len() { bitmap } else { ranges }
    }
}

/// Reads `7`, `0-9` or `0-9:3`.
fn range(part: &str) -> Result<impl ExactSizeIterator<Item = u32>, IndexError> {
    let quoted = || part.chars().take(40).collect();
    let number = |text: &str| match text.trim() {
        digits if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err(IndexError::Malformed(quoted()))
        }
        digits => Ok(digits.parse().unwrap_or(u32::MAX)),
    };
    let (first, rest) = part.split_once('-').map_or((part, None), |(first, rest)| (first, Some(rest)));
    let (last, step) = rest.map_or((first, "1"), |rest| rest.split_once(':').unwrap_or((rest, "1")));
    match (number(first)?, number(last)?, number(step)?) {
        (first, last, _) if first.max(last) > HIGHEST_INDEX => Err(IndexError::TooHigh(quoted())),
        (first, last, _) if first > last => Err(IndexError::Backwards(quoted())),
        (_, _, 0) => Err(IndexError::NoStep(quoted())),
        (first, last, step) => Ok((first..last + 1).step_by(step as usize)),
    }
}

/// Reads what a user wrote. That is never empty.
impl FromStr for IndexSet {
    type Err = IndexError;

    fn from_str(text: &str) -> Result<Self, IndexError> {
        if text.len() > LONGEST_INDEXES { Err(IndexError::TooLong) } else { Self::from_ranges(text) }
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indexes: Vec<u32> = self.iter().collect();
        let mut rest = indexes.as_slice();
        while let Some(first) = rest.first() {
            f.write_str(if rest.len() < indexes.len() { "," } else { "" })?;
            let step = rest.get(1).map_or(0, |second| second - first);
            let length = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
            let last = rest[length - 1];
            let (written, taken) = match (step, length) {
                (1, _) => (write!(f, "{first}-{last}"), length),
                (_, 4..) => (write!(f, "{first}-{last}:{step}"), length),
                _ => (write!(f, "{first}"), 1),
            };
            written?;
            rest = &rest[taken..];
        }
        Ok(())
    }
}

impl fmt::Debug for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl PartialEq for IndexSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0) && other.0.is_subset(&self.0)
    }
}

impl Extend<u32> for IndexSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, indexes: I) {
        indexes.into_iter().for_each(|index| self.insert(index));
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        let mut set = Self::default();
        set.extend(indexes);
        set
    }
}

impl Serialize for IndexSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.stored())
    }
}

impl<'de> Deserialize<'de> for IndexSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error as _;
        let text = String::deserialize(deserializer)?;
        match text.strip_prefix(BITMAP) {
            Some(bitmap) => Self::from_bitmap(bitmap).ok_or_else(|| D::Error::custom("the bitmap is not base64")),
            None if text.is_empty() => Ok(Self::default()),
            None => Self::from_ranges(&text).map_err(D::Error::custom),
        }
    }
}

impl JsonSchema for IndexSet {
    fn schema_name() -> Cow<'static, str> {
        "IndexSet".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn slurms_forms_are_read_and_written_short() {
        for (text, written, count) in [
            ("7", "7", 1),
            ("0-999", "0-999", 1000),
            ("5,1,3,7", "1-7:2", 4),
            ("1,3,6-8", "1,3,6-8", 5),
            (" 0 - 15 : 4 ,\r\n20", "0-12:4,20", 5),
            ("0-4,2-6", "0-6", 7),
            ("007-008", "7-8", 2),
            ("3-3:99999999999", "3", 1),
            ("0-99999", "0-99999", 100_000),
        ] {
            let set: IndexSet = text.parse().unwrap();
            assert_eq!((set.to_string().as_str(), set.len()), (written, count), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let part = str::to_owned;
        for (text, error) in [
            ("", IndexError::Malformed(part(""))),
            ("1,,2", IndexError::Malformed(part(""))),
            ("-1", IndexError::Malformed(part("-1"))),
            ("1:2", IndexError::Malformed(part("1:2"))),
            ("1-2-3", IndexError::Malformed(part("1-2-3"))),
            ("+1", IndexError::Malformed(part("+1"))),
            ("bits:AQ", IndexError::Malformed(part("bits:AQ"))),
            ("1,9-2", IndexError::Backwards(part("9-2"))),
            ("0-9:0", IndexError::NoStep(part("0-9:0"))),
            ("1-100000", IndexError::TooHigh(part("1-100000"))),
            ("99999999999999999999", IndexError::TooHigh(part("99999999999999999999"))),
            ("0-99999,0-99999", IndexError::TooMany),
            (&"1,".repeat(LONGEST_INDEXES), IndexError::TooLong),
        ] {
            assert_eq!(text.parse::<IndexSet>(), Err(error));
        }
    }

    #[test]
    fn any_set_is_stored_small_and_reads_back() {
        let alternating: IndexSet = (1..=HIGHEST_INDEX).step_by(2).collect();
        assert_eq!(json!(alternating), "1-99999:2");
        let mut random = fastrand::Rng::with_seed(9);
        for highest in [0, 9, 999, HIGHEST_INDEX] {
            for percent in [0, 1, 10, 50, 90, 100] {
                let set: IndexSet = (0..=highest).filter(|_| random.u32(..100) < percent).collect();
                let stored = json!(set);
                assert!(stored.as_str().unwrap().len() < 17_000, "{percent}% of {highest}");
                assert_eq!(IndexSet::deserialize(stored).unwrap(), set);
                assert_eq!(IndexSet::deserialize(json!(set.to_string())).unwrap(), set);
            }
        }
    }

    #[test]
    fn sets_are_equal_whatever_they_once_held() {
        let mut set: IndexSet = "1,5000".parse().unwrap();
        assert_ne!(set, "1".parse().unwrap());
        set.remove(5000);
        set.remove(9000);
        assert_eq!(set, "1".parse().unwrap());
    }
}
