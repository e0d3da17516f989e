//! Which tenant a connection belongs to.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use wildmatch::WildMatch;

use super::{
    UNKNOWN_TENANT,
    policy::{IdentifyBy, Matcher, Policy},
};
use crate::statement::Digest;

/// Names from clients go into errors, labels and logs. Brackets are kept for the proxy's own names.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%').add(b'(').add(b')');
const MAX_NAME: usize = 128;

/// What is known about a connection when its handshake ends.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Only one whose login the node has accepted.
    pub user: Option<String>,
    pub application: Option<String>,
    pub address: IpAddr,
}

impl Matcher {
    fn fits(&self, identity: &Identity) -> bool {
        let fits = |patterns: &[WildMatch], name: &Option<String>| {
            patterns.is_empty()
                || name.as_ref().is_some_and(|name| patterns.iter().any(|glob| glob.matches(name)))
        };
        let address = identity.address.to_canonical();
        fits(&self.user, &identity.user)
            && fits(&self.application, &identity.application)
            && (self.address.is_empty() || self.address.iter().any(|net| net.contains(&address)))
    }
}

impl Identity {
    /// The name of its tenant: the first listed one that fits, else the one that `identify_by` gives it.
    pub(super) fn tenant_name(&self, policy: &Policy) -> String {
        let own = policy.identify_by.iter().find_map(|by| match by {
            IdentifyBy::User => Some(("user", self.user.clone()?)),
            IdentifyBy::Application => Some(("application", self.application.clone()?)),
            IdentifyBy::Address => Some(("address", self.address.to_canonical().to_string())),
        });
        let listed = policy.tenants.iter().find(|tenant| match &tenant.matcher {
            Some(matcher) => matcher.fits(self),
            None => own.as_ref().is_some_and(|(_, name)| *name == tenant.name),
        });
        match (listed, own) {
            (Some(tenant), _) => tenant.name.clone(),
            (None, None) => UNKNOWN_TENANT.into(),
            (None, Some((source, name))) => {
                let name = printable(&name);
                // Sharing a name with a listed tenant that it does not fit must not give it that one's limits.
                let taken = policy.tenants.iter().any(|tenant| tenant.name == name);
                if taken { format!("({source}) {name}") } else { name }
            }
        }
    }
}

fn printable(name: &str) -> String {
    let mut text = utf8_percent_encode(name, ESCAPED).to_string();
    if text.len() > MAX_NAME {
        let suffix = format!("({:016x})", Digest::of(name.as_bytes()).0);
        text.truncate(MAX_NAME - suffix.len());
        text += &suffix;
    }
    text
}
