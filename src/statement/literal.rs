//! The bytes that a driver would bind in place of a literal.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};

use crate::protocol::{reader::ip_cell, rows::type_id};

/// The type with this name in CQL, unless it is made of others.
pub(super) fn type_named(name: &[u8]) -> Option<u16> {
    Some(match name {
        b"ascii" => type_id::ASCII,
        b"bigint" => type_id::BIGINT,
        b"blob" => type_id::BLOB,
        b"boolean" => type_id::BOOLEAN,
        b"date" => type_id::DATE,
        b"decimal" => type_id::DECIMAL,
        b"double" => type_id::DOUBLE,
        b"float" => type_id::FLOAT,
        b"inet" => type_id::INET,
        b"int" => type_id::INT,
        b"smallint" => type_id::SMALLINT,
        b"text" | b"varchar" => type_id::TEXT,
        b"time" => type_id::TIME,
        b"timestamp" => type_id::TIMESTAMP,
        b"timeuuid" => type_id::TIMEUUID,
        b"tinyint" => type_id::TINYINT,
        b"uuid" => type_id::UUID,
        b"varint" => type_id::VARINT,
        _ => return None,
    })
}

/// `text` has no quotes. `None` if it is no value of the type, or the type is made of others.
pub(super) fn serialize(ty: u16, text: &str) -> Option<Vec<u8>> {
    Some(match ty {
        type_id::ASCII | type_id::TEXT => text.into(),
        type_id::TINYINT => text.parse::<i8>().ok()?.to_be_bytes().into(),
        type_id::SMALLINT => text.parse::<i16>().ok()?.to_be_bytes().into(),
        type_id::INT => text.parse::<i32>().ok()?.to_be_bytes().into(),
        type_id::BIGINT => text.parse::<i64>().ok()?.to_be_bytes().into(),
        type_id::FLOAT => text.parse::<f32>().ok()?.to_be_bytes().into(),
        type_id::DOUBLE => text.parse::<f64>().ok()?.to_be_bytes().into(),
        type_id::VARINT => varint(text)?,
        type_id::DECIMAL => decimal(text)?,
        type_id::BOOLEAN => vec![text.to_ascii_lowercase().parse::<bool>().ok()?.into()],
        type_id::BLOB => blob(text)?,
        type_id::UUID | type_id::TIMEUUID => uuid::Uuid::try_parse(text).ok()?.into_bytes().into(),
        type_id::INET => ip_cell(text.parse::<std::net::IpAddr>().ok()?.to_canonical()),
        type_id::TIMESTAMP => text.parse().ok().or_else(|| timestamp(text))?.to_be_bytes().into(),
        type_id::DATE => text.parse().ok().or_else(|| date(text))?.to_be_bytes().into(),
        type_id::TIME => text.parse().ok().or_else(|| time(text))?.to_be_bytes().into(),
        _ => return None,
    })
}

/// In two's complement, in as few bytes as will do.
fn varint(text: &str) -> Option<Vec<u8>> {
    let number: i128 = text.parse().ok()?;
    let sign_bits = number.leading_zeros().max(number.leading_ones());
    number.to_be_bytes().get((sign_bits as usize - 1) / 8..).map(Vec::from)
}

/// The number of decimal places, then the digits as one integer.
fn decimal(text: &str) -> Option<Vec<u8>> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    Some([&scale.to_be_bytes()[..], &varint(&[whole, fraction].concat())?].concat())
}

fn blob(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"))?;
    digits.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// Milliseconds since 1970. With no zone, a node takes its own, which is nearly always UTC.
fn timestamp(text: &str) -> Option<i64> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?;
    let clock = |format| NaiveTime::parse_and_remainder(rest.trim_start_matches([' ', 'T']), format).ok();
    let (time, zone) = clock("%H:%M:%S%.f").or_else(|| clock("%H:%M")).unwrap_or((NaiveTime::MIN, rest));
    let offset = match zone.trim() {
        "" | "UTC" | "GMT" => TimeDelta::zero(),
        zone => {
            let midnight =
                DateTime::parse_from_str(&format!("1970-01-01 00:00 {zone}"), "%Y-%m-%d %H:%M %#z");
            TimeDelta::seconds(midnight.ok()?.offset().local_minus_utc().into())
        }
    };
    Some(date.and_time(time).checked_sub_signed(offset)?.and_utc().timestamp_millis())
}

/// Days, with 1970 in the middle of the range.
fn date(text: &str) -> Option<u32> {
    let days = (text.parse::<NaiveDate>().ok()? - DateTime::UNIX_EPOCH.date_naive()).num_days();
    u32::try_from(days + (1 << 31)).ok()
}

/// Nanoseconds since midnight.
fn time(text: &str) -> Option<i64> {
    (text.parse::<NaiveTime>().ok()? - NaiveTime::MIN).num_nanoseconds()
}
