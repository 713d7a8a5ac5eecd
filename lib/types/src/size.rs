//! A number of bytes, spelled as Slurm spells memory: `500G` is 500 GiB.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

const UNITS: [(&str, u32); 3] = [("T", 40), ("G", 30), ("M", 20)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub(crate) u64);

impl Size {
    /// A file system needs some room for itself.
    pub const LEAST: Self = Self(16 << 20);
    const MOST: Self = Self(1024 << 40);

    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let upper = typed.trim().to_uppercase();
        let bare = ["IB", "B"].iter().find_map(|end| upper.strip_suffix(end)).unwrap_or(&upper);
        let read = |&(unit, shift): &(&str, u32)| {
            bare.strip_suffix(unit)?.trim_end().parse::<u64>().ok()?.checked_mul(1 << shift)
        };
        let size = UNITS.iter().find_map(read).map(Self);
        size.filter(|size| (Self::LEAST..=Self::MOST).contains(size)).ok_or_else(|| {
            let range = format!("from {} to {}", Self::LEAST, Self::MOST);
            format!("{} is not a size {range}; write a whole number and M, G or T", quoted(typed))
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = UNITS.into_iter().find(|&(_, shift)| self.0.trailing_zeros() >= shift);
        let (unit, shift) = fits.unwrap_or_default();
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_people_type_it() {
        for typed in ["2G", "2g", " 2 GiB ", "2GB", "2048M"] {
            let size: Size = typed.parse().unwrap();
            assert_eq!((size.bytes(), size.to_string()), (2 << 30, "2G".into()), "{typed}");
        }
    }

    #[test]
    fn a_size_needs_a_unit_within_the_range() {
        for typed in ["500", "1.5G", "-1G", "G", "15M", "1025T", "99999999999T", "2K"] {
            assert!(typed.parse::<Size>().unwrap_err().contains("from 16M to 1024T"), "{typed}");
        }
    }
}
