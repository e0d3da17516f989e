//! `/limits`: the temporary limits.

use std::net::SocketAddr;

use axum::{
    Json,
    extract::{ConnectInfo, Path, State},
    http::{HeaderMap, StatusCode},
};

use super::{Admin, HttpError, Peer};
use crate::{config::temporary, policy::TemporaryLimit};

fn bad_request(problem: String) -> HttpError {
    (StatusCode::BAD_REQUEST, problem + "\n")
}

/// A partition's id is shown only to those who may see keys.
pub(super) fn redact(limits: &mut [TemporaryLimit]) {
    limits.iter_mut().filter_map(|limit| limit.on.partition.as_mut()).for_each(|id| *id = "hidden".into());
}

pub(super) async fn list(State(admin): State<Admin>, headers: HeaderMap) -> Json<Vec<TemporaryLimit>> {
    let mut limits = admin.proxy.limits.list();
    if admin.authorize(&headers).is_err() {
        redact(&mut limits);
    }
    Json(limits)
}

pub(super) async fn add(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Json(limit): Json<TemporaryLimit>,
) -> Result<Json<TemporaryLimit>, HttpError> {
    admin.authorize(&headers)?;
    temporary::check(&limit).map_err(bad_request)?;
    if limit.fleet_rate.is_some() {
        change_in_fleet(&admin, &limit, true).await?;
    } else {
        admin.proxy.limits.set(&limit).map_err(|error| (StatusCode::CONFLICT, format!("{error}\n")))?;
    }
    log(&limit, by, "temporary limit set");
    admin.proxy.limits.save().await;
    Ok(Json(limit))
}

/// The parts of the limit's subject that fit nothing which this proxy has seen lately, by their flags.
pub(super) async fn unseen(
    State(admin): State<Admin>,
    headers: HeaderMap,
    Json(limit): Json<TemporaryLimit>,
) -> Result<Json<Vec<&'static str>>, HttpError> {
    admin.authorize(&headers)?;
    let matcher = temporary::check(&limit).map_err(bad_request)?;
    admin.report(move |proxy| proxy.unseen(&matcher)).await.map(Json)
}

/// Gives the limit, if it was there.
pub(super) async fn remove(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Result<Json<Option<TemporaryLimit>>, HttpError> {
    admin.authorize(&headers)?;
    let rule_id = temporary::id(&id).map_err(bad_request)?;
    let limits = &admin.proxy.limits;
    let find = || limits.list().into_iter().find(|limit| temporary::id(&limit.id) == Ok(rule_id));
    if find().is_none() {
        // In an upgrade in place, it may just have been set in the other process.
        limits.save().await;
    }
    let Some(limit) = find() else { return Ok(Json(None)) };
    if limit.fleet_rate.is_some() {
        change_in_fleet(&admin, &limit, false).await?;
    }
    limits.remove(&id);
    log(&limit, by, "temporary limit removed");
    limits.save().await;
    Ok(Json(Some(limit)))
}

/// Puts the limit in the store, or takes it out, and has this proxy follow at once.
#[cfg_attr(not(feature = "fleet"), expect(unused_variables, reason = "there is no fleet to tell"))]
async fn change_in_fleet(admin: &Admin, limit: &TemporaryLimit, put: bool) -> Result<(), HttpError> {
    #[cfg(feature = "fleet")]
    if let Some(member) = admin.proxy.fleet.get() {
        use crate::fleet::store::Change;
        let change = if put { Change::Put(limit.clone().into()) } else { Change::Remove(limit.id.clone()) };
        return member
            .sync_limits(Some(change))
            .await
            .map_err(|problem| (StatusCode::BAD_GATEWAY, format!("the store: {problem}\n")));
    }
    Err(bad_request("--fleet-rate needs a proxy that has [fleet]".into()))
}

fn log(limit: &TemporaryLimit, by: SocketAddr, what: &str) {
    tracing::warn!(id = limit.id, limit = %limit, seconds = limit.seconds, %by, "{what}");
}
