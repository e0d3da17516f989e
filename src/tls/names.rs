//! What a certificate says of its holder.

use x509_parser::{extensions::GeneralName, parse_x509_certificate};

/// More than any client needs, and a bound on what is matched at each reload.
const MAX_NAMES: usize = 64;

/// Its common name, and then its alternative names.
pub(super) fn of(der: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = parse_x509_certificate(der) else { return Vec::new() };
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let extension = certificate.subject_alternative_name().ok().flatten();
    let others =
        extension.iter().flat_map(|extension| &extension.value.general_names).filter_map(|name| match name {
            GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) => {
                Some(*name)
            }
            _ => None,
        });
    common.chain(others).filter(|name| !name.is_empty()).take(MAX_NAMES).map(Into::into).collect()
}

/// In seconds since 1970.
pub(super) fn expiry(der: &[u8]) -> Option<i64> {
    Some(parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp())
}

/// Its SubjectPublicKeyInfo.
pub(super) fn public_key(der: &[u8]) -> Option<&[u8]> {
    Some(parse_x509_certificate(der).ok()?.1.tbs_certificate.subject_pki.raw)
}
