//! Counts, sizes, rates and durations. A form that could mean two things is refused, never guessed.

use std::{
    num::{IntErrorKind, NonZeroU64},
    time::Duration,
};

use bytesize::ByteSize;

use crate::policy::{Period, Rate};

pub(super) const UNLIMITED: &str = "unlimited";
pub(super) const NONE: &str = "none";

/// Far above any real setting, and low enough that sums of limits cannot overflow.
const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_SIZE: u64 = 1 << 50;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

fn is_unlimited(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case(UNLIMITED)
}

/// Splits `"1.5 MiB"` into `"1.5"` and `"MiB"`.
fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim())
}

/// For a limit that could be `"unlimited"`. It points there from what other programs take to mean that.
pub(super) fn limit<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
    let amount = text.split('/').next().unwrap_or(text);
    match split_unit(amount).0.parse::<f64>() {
        Ok(number) if number <= 0.0 => {
            Err(format!("{text} would allow nothing; write a limit above zero, or {UNLIMITED:?} for none"))
        }
        Err(_) if !text.contains(|c: char| c.is_ascii_digit()) => {
            parse(text).map_err(|problem| format!("{problem}, or {UNLIMITED:?}"))
        }
        _ => parse(text),
    }
}

/// For the limits that bound memory, which cannot be lifted.
pub(super) fn bounded<'a>(text: &'a str, example: &str) -> Result<&'a str, String> {
    if is_unlimited(text) {
        return Err(format!(
            "this bounds the proxy's memory and cannot be unlimited; write a value such as {example}"
        ));
    }
    Ok(text)
}

pub(super) fn count(text: &str) -> Result<NonZeroU64, String> {
    let too_large = || format!("{text} is too large; write at most {MAX_COUNT}");
    match text.trim().replace('_', "").parse::<NonZeroU64>() {
        Ok(number) if number.get() <= MAX_COUNT => Ok(number),
        Ok(_) => Err(too_large()),
        Err(error) => Err(match error.kind() {
            IntErrorKind::PosOverflow => too_large(),
            IntErrorKind::Zero => "zero is not allowed; write 1 or more".to_owned(),
            _ => format!("{text:?} is not a whole number in plain digits; write one such as 1000"),
        }),
    }
}

/// A number of bytes. Without a unit it is that many bytes.
pub(super) fn size(text: &str) -> Result<NonZeroU64, String> {
    let (number, unit) = split_unit(text);
    let number = number.replace('_', "");
    let not_a_size = || format!("{text:?} is not a size; write one such as \"512KiB\" or \"1.5GiB\"");
    let lower = unit.to_ascii_lowercase();
    if let Some(prefix) = unit.chars().next().map(|c| c.to_ascii_uppercase()).filter(|c| "KMGT".contains(*c))
    {
        let fix = format!("write \"{number}{prefix}iB\" (powers of 1024) or \"{number}{prefix}B\" (of 1000)");
        if unit.len() == 1 {
            return Err(format!("the unit in {text:?} could be a power of 1000 or of 1024; {fix}"));
        }
        // "mib" is only a careless "MiB", but "Mib", "Mb" and "mb" are how bits are written.
        if lower.contains("bit") || unit.ends_with('b') && !(unit == lower && unit.ends_with("ib")) {
            return Err(format!("the unit in {text:?} could mean bits, and this counts bytes; {fix}"));
        }
    }
    if number.contains(',') {
        return Err(format!(
            "the comma in {text:?} could mark thousands or decimals; leave it out, or write a point"
        ));
    }
    let ByteSize(bytes) = format!("{number}{unit}").parse().map_err(|_| not_a_size())?;
    if bytes > MAX_SIZE {
        return Err(format!("{text:?} is too large; write at most \"1024TiB\""));
    }
    NonZeroU64::new(bytes).ok_or_else(|| format!("{text:?} is less than a byte; write a size above zero"))
}

/// Requests in a period: `"100/s"`.
pub(super) fn rate(text: &str) -> Result<Rate, String> {
    let (amount, per) = split_period(text, "100")?;
    if amount.contains(['.', ',']) {
        return Err(format!(
            "the point or comma in {text:?} could mark thousands or decimals; write a whole number, such as \"1500/s\" or \"30/min\""
        ));
    }
    Ok(Rate { count: count(amount)?, per })
}

/// Bytes in a period: `"50MiB/s"`.
pub(super) fn bandwidth(text: &str) -> Result<Rate, String> {
    if text.to_ascii_lowercase().contains("bps") {
        return Err(format!(
            "the unit in {text:?} could mean bits, and this counts bytes; write it like \"50MiB/s\""
        ));
    }
    let (amount, per) = split_period(text, "50MiB")?;
    if split_unit(amount).1.is_empty() {
        return Err(format!("{text:?} has no unit of size; write it like \"50MiB/s\""));
    }
    Ok(Rate { count: size(amount)?, per })
}

fn split_period<'a>(text: &'a str, example: &str) -> Result<(&'a str, Period), String> {
    let Some((amount, period)) = text.split_once('/') else {
        return Err(format!(
            "{text:?} has no period; write it like \"{example}/s\", \"{example}/min\" or \"{example}/h\""
        ));
    };
    let per = match period.trim().to_ascii_lowercase().as_str() {
        "s" | "sec" | "second" => Period::Second,
        "min" | "minute" => Period::Minute,
        "m" if period.contains('m') => Period::Minute,
        "h" | "hr" | "hour" => Period::Hour,
        _ => return Err(format!("the period in {text:?} is unknown; write \"/s\", \"/min\" or \"/h\"")),
    };
    Ok((amount.trim(), per))
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let (number, unit) = split_unit(text);
    let zero = || "zero is not allowed; write a duration from \"1us\" to \"24h\"".to_owned();
    if is_unlimited(text) {
        return Err("a wait cannot be unlimited; write at most \"24h\"".to_owned());
    }
    if let (Ok(amount), "") = (number.parse::<f64>(), unit) {
        return Err(if amount > 0.0 {
            format!("{number} has no unit; write \"{number}s\" or \"{number}ms\"")
        } else {
            zero()
        });
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("the M in {text:?} could be months or minutes; write \"min\" for minutes"));
    }
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration < Duration::from_micros(1) => Err(zero()),
        Ok(duration) if duration > MAX_DURATION => {
            Err(format!("{text:?} is too long; write at most \"24h\""))
        }
        Ok(duration) => Ok(duration),
        Err(_) => {
            Err(format!("{text:?} is not a duration; write one such as \"500ms\", \"1.5s\" or \"2min\""))
        }
    }
}

pub(super) fn duration_or_zero(text: &str) -> Result<Duration, String> {
    let zero = humantime::parse_duration(&text.trim().to_lowercase()).ok().filter(Duration::is_zero);
    zero.map_or_else(|| duration(text), Ok)
}

/// A percentage from zero, that may have decimals.
pub(super) fn fine_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or_else(|| format!("{text:?} is not a percentage; write one such as \"0.5%\", up to \"100%\""))
}

/// A bare number is refused, since 0.9 and 1 could each be a fraction or a percentage.
pub(super) fn percent(text: &str) -> Result<u8, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|number| (1..=100).contains(number))
        .ok_or_else(|| format!("{text:?} is not a whole percentage; write one from \"1%\" to \"100%\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_plain_spelling() {
        for text in ["16MiB", " 16 MiB ", "16mib", "16MIB", "16Mi", "16_384KiB", "16777216", "16777216B"] {
            assert_eq!(size(text).map(NonZeroU64::get), Ok(16 << 20), "{text}");
        }
        assert_eq!(size("1.5GiB").map(NonZeroU64::get), Ok(3 << 29));
        assert_eq!(size("64MB").map(NonZeroU64::get), Ok(64_000_000));
    }

    #[test]
    fn rates_read_in_every_plain_spelling() {
        for text in ["1000/s", "1_000 / S", " 1000/sec", "1000/second"] {
            assert_eq!(rate(text).unwrap().to_string(), "1000/s", "{text}");
        }
        assert_eq!(rate("5/m").unwrap().to_string(), "5/min");
        assert_eq!(rate("5/H").unwrap().to_string(), "5/h");
        assert_eq!(bandwidth("2 KiB/min").unwrap().to_string(), "2048/min");
    }

    #[test]
    fn durations_read_in_every_plain_spelling() {
        for text in ["90s", " 90 S ", "1.5min", "1m 30s", "90000MS"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration("24h"), Ok(MAX_DURATION));
    }

    #[test]
    fn ambiguous_forms_are_refused_with_their_cause() {
        for (problem, cause) in [
            (duration("1M").unwrap_err(), "months or minutes"),
            (duration("500").unwrap_err(), r#"no unit; write "500s" or "500ms""#),
            (rate("100").unwrap_err(), "no period"),
            (rate("1.000/s").unwrap_err(), "thousands or decimals"),
            (rate("1,000/s").unwrap_err(), "thousands or decimals"),
            (rate("10/M").unwrap_err(), "period"),
            (size("16M").unwrap_err(), "1000 or of 1024"),
            (size("1,5GiB").unwrap_err(), "thousands or decimals"),
            (bandwidth("10Mb/s").unwrap_err(), "bits"),
            (bandwidth("10mb/s").unwrap_err(), "bits"),
            (bandwidth("10Mbit/s").unwrap_err(), "bits"),
            (bandwidth("10Mbps").unwrap_err(), "bits"),
            (bandwidth("10/s").unwrap_err(), "no unit of size"),
        ] {
            assert!(problem.contains(cause), "{problem}");
        }
    }

    #[test]
    fn values_out_of_range_are_refused() {
        for (problem, cause) in [
            (duration("25h").unwrap_err(), "too long"),
            (duration("0s").unwrap_err(), "zero"),
            (duration("-1s").unwrap_err(), "not a duration"),
            (size("99999999999EiB").unwrap_err(), "too large"),
            (size("0.1B").unwrap_err(), "less than a byte"),
            (count("99999999999999999999999").unwrap_err(), "too large"),
        ] {
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
