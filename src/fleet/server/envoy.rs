//! Envoy's `ShouldRateLimit`, which draws from the same buckets as the proxies.

use std::time::Duration;

use futures_util::future::try_join_all;
use percent_encoding::percent_decode_str;
use tonic::{Request, Response, Status};

use super::Server;
use crate::{
    admission::{RULE_QUOTA, TENANT_QUOTA},
    fleet::wire::envoy::{
        RateLimitDescriptor, RateLimitRequest, RateLimitResponse,
        rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit::Unit},
        rate_limit_service_server::RateLimitService,
    },
    limit::pool::{Drawn, capacity},
    policy::printable,
};

const MAX_DESCRIPTORS: usize = 64;

/// Longer than any tenant's or rule's name.
const MAX_VALUE: usize = 160;

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the casts saturate")]
fn status(name: String, Drawn { passed, quota, level }: Drawn) -> DescriptorStatus {
    let code = if passed { Code::Ok } else { Code::OverLimit }.into();
    if quota <= 0.0 {
        return DescriptorStatus { code, ..DescriptorStatus::default() };
    }
    let is_whole = |(_, seconds): &(Unit, f64)| (quota * seconds - (quota * seconds).round()).abs() < 1e-6;
    let (unit, seconds) = [(Unit::Second, 1.0), (Unit::Minute, 60.0)]
        .into_iter()
        .find(is_whole)
        .unwrap_or((Unit::Hour, 3600.0));
    let until_full = Duration::try_from_secs_f64((capacity(quota) - level) / quota).unwrap_or_default();
    DescriptorStatus {
        code,
        current_limit: Some(RateLimit {
            requests_per_unit: (quota * seconds).round() as u32,
            unit: unit.into(),
            name,
        }),
        limit_remaining: level as u32,
        duration_until_reset: until_full.try_into().ok(),
    }
}

impl Server {
    /// The quota that its own file gives, or zero.
    fn known_quota(&self, fleet: &str, kind: &str, name: &str) -> f64 {
        let config = &self.settings.read().config;
        let policy = &config.policy;
        let limits = if kind == TENANT_QUOTA {
            let listed = policy.tenants.iter().find(|tenant| tenant.name == name);
            Some(&listed.map_or(&policy.defaults, |tenant| &tenant.policy).limits)
        } else {
            policy.rules.iter().find(|rule| rule.id.to_string() == name).map(|rule| &rule.limits)
        };
        let quota = limits
            .and_then(|limits| limits.fleet_rate)
            .filter(|_| config.fleet.as_ref().is_some_and(|own| own.name == fleet));
        quota.map_or(0.0, |quota| quota.rate.per_second())
    }

    async fn draw(
        &self,
        fleet: &str,
        descriptor: &RateLimitDescriptor,
        hits: u32,
    ) -> Result<DescriptorStatus, Status> {
        let named = descriptor.entries.iter().find_map(|entry| match entry.key.as_str() {
            "tenant" => Some((TENANT_QUOTA, &entry.value)),
            "rule" => Some((RULE_QUOTA, &entry.value)),
            _ => None,
        });
        let Some((kind, value)) = named else {
            return Ok(status(String::new(), Drawn { passed: true, ..Drawn::default() }));
        };
        if value.len() > MAX_VALUE {
            return Err(Status::invalid_argument(format!("a name may have {MAX_VALUE} bytes")));
        }
        let hits = descriptor.hits_addend.map_or(hits, |own| own.try_into().unwrap_or(u32::MAX));
        let draw = async |value: &str, known| {
            let name = format!("{kind}{value}");
            let drawn = self.store.draw(fleet, &name, known, hits).await;
            drawn.map(|drawn| status(name, drawn)).map_err(Status::unavailable)
        };
        let known = self.known_quota(fleet, kind, value);
        // Proxies report a listed tenant under its name, and any other under the escaped name that they show.
        let shown = printable(&percent_decode_str(value).decode_utf8_lossy());
        let is_listed = self.settings.read().config.policy.tenants.iter().any(|tenant| tenant.name == *value);
        if kind != TENANT_QUOTA || is_listed || shown == *value {
            return draw(value, known).await;
        }
        // The proxies' files may list it although the server's does not, so the name as given is tried first.
        match draw(value, 0.0).await? {
            answer if answer.current_limit.is_some() => Ok(answer),
            _ => draw(&shown, known).await,
        }
    }
}

#[tonic::async_trait]
impl RateLimitService for Server {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (metadata, _, RateLimitRequest { domain, descriptors, hits_addend }) = request.into_parts();
        self.handle("ShouldRateLimit", &metadata, &domain, async {
            if descriptors.len() > MAX_DESCRIPTORS {
                return Err(Status::invalid_argument(format!(
                    "a call may have {MAX_DESCRIPTORS} descriptors"
                )));
            }
            let statuses =
                try_join_all(descriptors.iter().map(|each| self.draw(&domain, each, hits_addend.max(1))))
                    .await?;
            let is_over = statuses.iter().any(|status| status.code() == Code::OverLimit);
            let (label, code) = if is_over { ("over_limit", Code::OverLimit) } else { ("ok", Code::Ok) };
            Ok((label, RateLimitResponse { overall_code: code.into(), statuses }))
        })
        .await
    }
}
