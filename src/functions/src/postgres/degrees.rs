//! Trigonometry in degrees, which is exact where the result is 0, 1/2 or 1.

use super::kernel::prelude::*;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "sind"(angle: Float8) -> Float8 = sine(turn(angle)?);
    "cosd"(angle: Float8) -> Float8 = cosine(turn(angle)?);
    "tand"(angle: Float8) -> Float8 = turn(angle).map(|a| sine(a) / cosine(a) + 0.0)?;
    "cotd"(angle: Float8) -> Float8 = turn(angle).map(|a| cosine(a) / sine(a) + 0.0)?;
    "asind"(x: Float8) -> Float8 = arc_sine(x)?;
    "acosd"(x: Float8) -> Float8 = 90.0 - arc_sine(x)?;
    "atand"(x: Float8) -> Float8 = x.atan() / 1_f64.atan() * 45.0;
    "atan2d"(y: Float8, x: Float8) -> Float8 = y.atan2(x) / 1_f64.atan() * 45.0;
};

fn out_of_range() -> Error {
    error!(NumericValueOutOfRange, "input is out of range")
}

/// The angle without whole turns.
fn turn(angle: f64) -> Result<f64> {
    if angle.is_infinite() { Err(out_of_range()) } else { Ok(angle % 360.0) }
}

fn sine(angle: f64) -> f64 {
    match angle {
        ..0.0 => -sine(-angle),
        _ if angle > 180.0 => -sine(360.0 - angle),
        _ if angle > 90.0 => sine(180.0 - angle),
        _ if angle > 30.0 => cosine(90.0 - angle),
        _ => angle.to_radians().sin() / 30_f64.to_radians().sin() / 2.0,
    }
}

fn cosine(angle: f64) -> f64 {
    match angle.abs() {
        angle if angle > 180.0 => cosine(360.0 - angle),
        angle if angle > 90.0 => -cosine(180.0 - angle),
        angle if angle > 60.0 => sine(90.0 - angle),
        angle => 1.0 - (1.0 - angle.to_radians().cos()) / (1.0 - 60_f64.to_radians().cos()) / 2.0,
    }
}

fn arc_sine(x: f64) -> Result<f64> {
    Ok(match x.abs() {
        size if size > 1.0 => return Err(out_of_range()),
        size if size > 0.5 => (90.0 - size.acos() / 0.5_f64.acos() * 60.0).copysign(x),
        _ => x.asin() / 0.5_f64.asin() * 30.0,
    })
}
