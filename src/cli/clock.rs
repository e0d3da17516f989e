//! Times of day, as an operator types and reads them: in this machine's time zone.

use std::time::UNIX_EPOCH;

use chrono::{DateTime, Days, Local, NaiveDateTime, NaiveTime, TimeZone};

/// In seconds since 1970.
pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub(super) fn parse(text: &str) -> Result<u64, String> {
    parse_before(text, &Local::now())
        .ok_or_else(|| "write a time such as 03:10 or \"2026-03-01 03:10\"".into())
}

/// A time with no date is the last such time before `now`.
fn parse_before<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Option<u64> {
    let text = text.trim();
    if let Ok(exact) = DateTime::parse_from_rfc3339(text) {
        return exact.timestamp().try_into().ok();
    }
    let local = match NaiveTime::parse_from_str(text, "%H:%M") {
        Ok(time) => now.date_naive().checked_sub_days(Days::new((time > now.time()).into()))?.and_time(time),
        Err(_) => NaiveDateTime::parse_from_str(&text.replace('T', " "), "%Y-%m-%d %H:%M").ok()?,
    };
    now.timezone().from_local_datetime(&local).earliest()?.timestamp().try_into().ok()
}

fn format(at: u64, pattern: &str) -> String {
    let time = i64::try_from(at).ok().and_then(|at| Local.timestamp_opt(at, 0).single());
    time.map_or("-".into(), |time| time.format(pattern).to_string())
}

pub(super) fn minute(at: u64) -> String {
    format(at, "%Y-%m-%d %H:%M")
}

pub(super) fn second(at: u64) -> String {
    format(at, "%Y-%m-%d %H:%M:%S")
}

/// With the time zone.
pub(super) fn range(from: u64, to: u64) -> String {
    format!("{} to {}", minute(from), format(to, "%Y-%m-%d %H:%M %:z"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_last_one_in_the_local_zone() {
        let now = DateTime::parse_from_rfc3339("2026-03-02T09:00:00+02:00").unwrap();
        let hours_ago = |text| parse_before(text, &now).map(|at| (now.timestamp() - at as i64) / 3600);
        let typed = ["3:00", " 10:00", "2026-03-01 09:00", "2026-03-01T08:00", "2026-03-02T06:00:00Z", "3am"];
        assert_eq!(typed.map(hours_ago), [Some(6), Some(23), Some(24), Some(25), Some(1), None]);
    }
}
