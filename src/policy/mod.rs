//! What the operator has asked for, and which of it applies to a connection or a request.
//!
//! Nothing here counts or waits, so none of it needs the admission lock.

mod identity;
mod limits;
mod matching;
mod priority;
mod refusal;
mod request;
mod rule;
mod settings;
mod temporary;
mod version;

pub use self::{
    identity::{Identity, UNKNOWN_TENANT, printable},
    limits::{Limits, OnFailure, Period, Quota, QuotaTerms, Rate, RateLimit, Size, Strategy},
    matching::{Denied, RuleSet, Rules},
    priority::{ByPriority, Priority},
    refusal::{Exceeded, Limit, Refusal, Scope, Setting},
    request::{Claim, Claims, KeyId, Request, is_overflow_key, overflow_key},
    rule::{MAX_RULES, Per, Rule, RuleId, RuleMatcher},
    settings::{
        Adaptive, Breaker, Canary, Enforcement, IdentifyBy, ListedTenant, Matcher, OnLimit, Policy, Shedding,
        SplitBy, TenantPolicy,
    },
    temporary::{Subject, TemporaryLimit},
    version::PolicyVersion,
};
