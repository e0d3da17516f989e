//! What was seen of a target, and whether that meets it.

use std::fmt;

use super::variant::Variant;
use crate::load::Errors;

pub struct Verdict {
    seen: String,
    is_met: bool,
    is_judged: bool,
}

impl Verdict {
    pub fn new(row: &str, variant: &Variant, seen: &str, is_met: bool) -> Self {
        let Variant { name, is_judged, .. } = variant;
        let seen = if *is_judged { format!("{row}: {seen}") } else { format!("{row} with {name}: {seen}") };
        Self { seen, is_met, is_judged: *is_judged }
    }

    pub fn no_errors(row: &str, variant: &Variant, who: &str, errors: &Errors) -> Self {
        let first = errors.first.as_ref().map(|error| format!("; the first: {error}")).unwrap_or_default();
        let seen = format!("{who} sees {} errors (target: 0){first}", errors.count);
        Self::new(row, variant, &seen, errors.count == 0)
    }

    pub fn passes(&self) -> bool {
        self.is_met || !self.is_judged
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match (self.is_judged, self.is_met) {
            (true, true) => "met",
            (true, false) => "MISSED",
            (false, true) => "(met)",
            (false, false) => "(missed)",
        };
        write!(f, "{word:<9}{}", self.seen)
    }
}
