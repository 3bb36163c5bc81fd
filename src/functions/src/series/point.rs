//! One point of a series, and the bound on how many a query may hold.

use skein_base::error::{Result, bail};

/// The value of a bucket that was filled with null. Arithmetic propagates NaN by itself, and no
/// stored point is NaN.
pub const NULL: f64 = f64::NAN;

/// The most points that one query of an expression may read or fill, which take 800 MB.
pub const MAX_POINTS: usize = 50_000_000;

pub fn check_size(points: usize) -> Result<()> {
    if points > MAX_POINTS {
        bail!(
            ProgramLimitExceeded,
            "the series would hold more than {MAX_POINTS} points: \
             use longer buckets, a shorter range or fewer series"
        );
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time: i64,
    /// NaN stands for null.
    pub value: f64,
}
