//! The limits by name, and the words in which a refusal explains itself.

use std::{fmt, time::Duration};

use super::{
    limits::{Rate, Size},
    priority::Priority,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Tenant,
    Global,
    Priority(Priority),
    /// One customer of a tenant.
    Each,
    Rule(&'static str),
    /// A limit that an operator has set for a while.
    Temporary,
    /// A statement that keeps failing at a node.
    Runaway,
}

impl fmt::Display for Scope {
    /// What stands before a key in this scope.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => Ok(()),
            Self::Global => f.write_str("global."),
            Self::Priority(priority) => write!(f, "priorities.{}.", priority.name()),
            Self::Each => f.write_str("each."),
            Self::Rule(name) => write!(f, "rules.{name}."),
            Self::Temporary => f.write_str("temporary."),
            Self::Runaway => f.write_str("runaway."),
        }
    }
}

/// Shown as its configuration key, where it has one, in errors, metrics and logs alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Rate(Scope),
    FleetRate(Scope),
    Bandwidth(Scope),
    InFlight(Scope),
    BytesInFlight(Scope),
    Share(Scope),
    Queue(Scope),
    QueueBytes(Scope),
    Connections(Scope),
    Memory,
    RequestSize,
    NodeWindow,
    Deny(Scope),
    Shedding(Priority),
    /// A critical request has taken its place in a full queue.
    Evicted,
    PauseEarly,
    /// The request had waited too long before it could be queued.
    MaxWait,
    RampUp,
    Breaker,
    /// The ramp of a node that has recovered.
    Recovery,
    /// The client is not reading its answers.
    UnreadAnswers,
}

impl Limit {
    /// The name of the rule that it belongs to.
    pub fn rule(self) -> Option<&'static str> {
        if let (Scope::Rule(name), _) = self.scope_and_name() { Some(name) } else { None }
    }

    /// Whether one tenant's load can make another meet it.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::NodeWindow | Self::Shedding(_))
            || matches!(self.scope_and_name(), (Scope::Global | Scope::Priority(_), _))
    }

    fn scope_and_name(self) -> (Scope, &'static str) {
        match self {
            Self::Rate(scope) => (scope, "rate"),
            Self::FleetRate(scope) => (scope, "fleet_rate"),
            Self::Bandwidth(scope) => (scope, "bandwidth"),
            Self::InFlight(scope) => (scope, "max_in_flight"),
            Self::BytesInFlight(scope) => (scope, "max_bytes_in_flight"),
            Self::Share(scope) => (scope, "max_share"),
            Self::Queue(scope) => (scope, "max_queue"),
            Self::QueueBytes(scope) => (scope, "max_queue_bytes"),
            Self::Connections(scope) => (scope, "max_connections"),
            Self::Memory => (Scope::Global, "max_memory"),
            Self::RequestSize => (Scope::Global, "max_request_size"),
            Self::NodeWindow => (Scope::Tenant, "node_window"),
            Self::Deny(scope) => (scope, "deny"),
            Self::Shedding(_) => (Scope::Tenant, "shedding"),
            Self::Evicted => (Scope::Tenant, "evicted"),
            Self::PauseEarly => (Scope::Tenant, "pause_early"),
            Self::MaxWait => (Scope::Tenant, "max_wait"),
            Self::RampUp => (Scope::Tenant, "ramp_up"),
            Self::Breaker => (Scope::Tenant, "breaker"),
            Self::Recovery => (Scope::Tenant, "breaker.ramp_up"),
            Self::UnreadAnswers => (Scope::Tenant, "unread_answers"),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scope, name) = self.scope_and_name();
        match self {
            Self::Shedding(priority) => write!(f, "{name}.{}", priority.name()),
            _ => write!(f, "{scope}{name}"),
        }
    }
}

/// The value of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Rate(Rate),
    Bandwidth(Rate),
    Count(u64),
    Bytes(u64),
    Percent(u8),
    Time(Duration),
    Words(&'static str),
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rate(rate) => rate.fmt(f),
            Self::Bandwidth(rate) => write!(f, "{}/{}", Size(rate.count.get()), rate.per),
            Self::Count(count) => count.fmt(f),
            Self::Bytes(bytes) => Size(bytes).fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Time(time) => humantime::format_duration(time).fmt(f),
            Self::Words(words) => f.write_str(words),
        }
    }
}

/// A limit that a request has met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exceeded {
    pub limit: Limit,
    pub setting: Setting,
    /// Known for a limit that time lifts, rather than an answer.
    pub retry_after: Option<Duration>,
}

impl Exceeded {
    pub fn new(limit: Limit, setting: Setting) -> Self {
        Self { limit, setting, retry_after: None }
    }

    pub fn denied(scope: Scope) -> Self {
        Self::new(Limit::Deny(scope), Setting::Words("this statement is not allowed"))
    }
}

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub exceeded: Exceeded,
    pub waited: Option<Duration>,
}

impl From<Exceeded> for Refusal {
    fn from(exceeded: Exceeded) -> Self {
        Self { exceeded, waited: None }
    }
}

impl Refusal {
    pub fn explain(&self, tenant: &str) -> String {
        let Exceeded { limit, setting, retry_after } = self.exceeded;
        let verb = match limit {
            Limit::Deny(_) | Limit::Breaker => "was refused by",
            Limit::Evicted => "was",
            _ => "exceeded",
        };
        let mut text = format!("cql-throttle: tenant \"{tenant}\" {verb} {limit} ({setting})");
        if let Some(retry_after) = retry_after {
            text += &format!("; retry after {} ms", retry_after.as_nanos().div_ceil(1_000_000));
        }
        if let Some(waited) = self.waited {
            text += &format!("; waited {} ms", waited.as_millis());
        }
        text
    }
}
