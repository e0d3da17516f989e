//! Which tenant a connection belongs to.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use wildmatch::WildMatch;

use super::settings::{IdentifyBy, Matcher};
use crate::statement::Digest;

/// The name of the tenant that clients have before they log in, or when nothing identifies them.
pub const UNKNOWN_TENANT: &str = "(unknown)";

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
    /// The names in its verified certificate, the one that is to name its tenant first.
    pub certificate: Vec<String>,
}

impl Matcher {
    /// Names of which a connection must have one, if its patterns say so.
    pub(super) fn literal_names(&self) -> Option<Vec<String>> {
        let literal =
            |pattern: &WildMatch| Some(pattern.to_string()).filter(|text| !text.contains(['*', '?']));
        let mut lists =
            [&self.user, &self.application, &self.certificate].into_iter().filter(|list| !list.is_empty());
        lists.find_map(|patterns| patterns.iter().map(literal).collect())
    }

    pub(super) fn fits(&self, identity: &Identity) -> bool {
        let fits = |patterns: &[WildMatch], names: &[String]| {
            patterns.is_empty() || names.iter().any(|name| patterns.iter().any(|glob| fits_name(glob, name)))
        };
        let address = identity.address.to_canonical();
        fits(&self.user, identity.user.as_slice())
            && fits(&self.application, identity.application.as_slice())
            && fits(&self.certificate, &identity.certificate)
            && (self.address.is_empty() || self.address.iter().any(|net| net.contains(&address)))
    }
}

impl Identity {
    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.names().map(String::len).sum()
    }

    /// What `identify_by` names it by, and that name.
    pub(super) fn own_name(&self, identify_by: &[IdentifyBy]) -> Option<(&'static str, String)> {
        identify_by.iter().find_map(|by| match by {
            IdentifyBy::User => Some(("user", self.user.clone()?)),
            IdentifyBy::Application => Some(("application", self.application.clone()?)),
            IdentifyBy::Address => Some(("address", self.address.to_canonical().to_string())),
            IdentifyBy::Certificate => Some(("certificate", self.certificate.first()?.clone())),
        })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.user.iter().chain(&self.application).chain(&self.certificate)
    }
}

/// An operator may write a client's name as it is, or as the proxy shows it.
pub(super) fn spellings(name: &str) -> [String; 2] {
    [name.to_owned(), printable(name)]
}

fn fits_name(pattern: &WildMatch, name: &str) -> bool {
    pattern.matches(name) || pattern.matches(&printable(name))
}

/// Whether the pattern fits the tenant's name, in either spelling.
pub(super) fn fits_tenant(pattern: &WildMatch, tenant: &str) -> bool {
    pattern.matches(tenant)
        || fits_name(pattern, &percent_decode_str(tenant).decode_utf8_lossy())
        // A long name is cut short, so only its digest can show that it is this one.
        || printable(&pattern.to_string()) == tenant
}

/// A client's name as the proxy shows it.
pub fn printable(name: &str) -> String {
    let mut text = utf8_percent_encode(name, ESCAPED).to_string();
    if text.len() > MAX_NAME {
        let suffix = format!("({:016x})", Digest::of(name.as_bytes()).0);
        text.truncate(MAX_NAME - suffix.len());
        text += &suffix;
    }
    text
}
