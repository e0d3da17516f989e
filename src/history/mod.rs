//! Who used the nodes and who was held back, by the minute and by the hour. Nothing here reads a clock or a file.
//!
//! Times of day are seconds since 1970. No key or value of a client's is ever recorded.

mod hour;
mod period;
mod recorder;
mod stretches;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    hour::{HOUR, Hour, MINUTE, Query, Report},
    period::{Amounts, OTHERS, Period, TenantUse},
    recorder::Recorder,
    stretches::Stretch,
};
