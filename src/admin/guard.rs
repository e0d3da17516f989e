//! Who may change limits and see keys.

use std::net::IpAddr;

use axum::http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
    uri::Authority,
};
use subtle::ConstantTimeEq;

use super::HttpError;
use crate::tls::Secret;

/// With a token configured, it is needed at any address. With none, only a loopback address is trusted.
pub(super) fn check(headers: &HeaderMap, token: Option<&Secret>, is_loopback: bool) -> Result<(), HttpError> {
    let forbidden = |why: &str| Err((StatusCode::FORBIDDEN, format!("{why}\n")));
    if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        return forbidden("this route does not serve browsers");
    }
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match token {
        Some(Secret(token)) => {
            let offered =
                text(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
            let wrong = || {
                (
                    StatusCode::UNAUTHORIZED,
                    "the token is missing or wrong; give it with --token-file\n".into(),
                )
            };
            bool::from(offered.as_bytes().ct_eq(token.as_bytes())).then_some(()).ok_or_else(wrong)
        }
        None if !is_loopback => {
            forbidden("the admin address is not loopback, so this needs admin.token_file")
        }
        // A web page can point a name of its own at the loopback address.
        None if !text(HOST).is_none_or(is_local) => {
            forbidden("without a token, the host must be localhost or an IP address")
        }
        None => Ok(()),
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}
