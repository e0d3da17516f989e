//! The calls that proxies and commands make.

use tonic::{Request, Response, Status};

use super::Server;
use crate::{
    config::temporary,
    fleet::{
        store::{Change, MAX_ENTRIES, Restore, entry_from_wire},
        wire::quota::{self as wire, limits_request, quotas_server::Quotas},
    },
    limit::pool::Grant,
    policy::TemporaryLimit,
};

fn change_from_wire(change: limits_request::Change) -> Result<Change, String> {
    match change {
        limits_request::Change::RemoveId(id) => temporary::id(&id).map(|_| Change::Remove(id)),
        limits_request::Change::Put(text) => {
            let limit: TemporaryLimit = serde_json::from_str(&text).map_err(|error| error.to_string())?;
            temporary::check(&limit).map(|_| Change::Put(limit.into()))
        }
        limits_request::Change::Restore(text) => {
            let known: Restore = serde_json::from_str(&text).map_err(|error| error.to_string())?;
            known.limits.iter().try_for_each(|limit| temporary::check(limit).map(drop))?;
            Ok(Change::Restore(known))
        }
    }
}

#[tonic::async_trait]
impl Quotas for Server {
    async fn report(
        &self,
        request: Request<wire::ReportRequest>,
    ) -> Result<Response<wire::ReportResponse>, Status> {
        let (metadata, _, wire::ReportRequest { fleet, entries }) = request.into_parts();
        self.handle("Report", &metadata, &fleet, async {
            if entries.len() > MAX_ENTRIES {
                return Err(Status::invalid_argument(format!("a call may have {MAX_ENTRIES} entries")));
            }
            let entries = entries.into_iter().map(entry_from_wire).collect::<Option<Vec<_>>>();
            let entries = entries
                .ok_or_else(|| Status::invalid_argument("an entry has a name or number out of range"))?;
            let grants = self.store.report(&fleet, &entries, None).await;
            let label = if grants.iter().all(Result::is_ok) { "ok" } else { "failed" };
            let grants = grants.into_iter().map(|grant| match grant {
                Ok(Grant { share, level, demand }) => {
                    wire::Grant { error: String::new(), share, level, demand }
                }
                Err(error) => wire::Grant { error, ..wire::Grant::default() },
            });
            Ok((label, wire::ReportResponse { grants: grants.collect() }))
        })
        .await
    }

    async fn limits(
        &self,
        request: Request<wire::LimitsRequest>,
    ) -> Result<Response<wire::LimitsResponse>, Status> {
        let (metadata, _, wire::LimitsRequest { fleet, change }) = request.into_parts();
        self.handle("Limits", &metadata, &fleet, async {
            let change = change.map(change_from_wire).transpose().map_err(Status::invalid_argument)?;
            let limits = self.store.limits(&fleet, change).await.map_err(Status::unavailable)?;
            let limits = limits.iter().map(|limit| serde_json::json!(limit).to_string()).collect();
            Ok(("ok", wire::LimitsResponse { limits }))
        })
        .await
    }

    async fn usage(
        &self,
        request: Request<wire::UsageRequest>,
    ) -> Result<Response<wire::UsageResponse>, Status> {
        let (metadata, _, wire::UsageRequest { fleet, since_hour, tenant }) = request.into_parts();
        self.handle("Usage", &metadata, &fleet, async {
            let tenant = Some(tenant.as_str()).filter(|name| !name.is_empty());
            let hours = self.store.usage(&fleet, since_hour, tenant).await.map_err(Status::unavailable)?;
            Ok(("ok", wire::UsageResponse { hours }))
        })
        .await
    }
}
