//! What a certificate says of its holder.

use x509_parser::{certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate};

/// More than any client needs, and a bound on what is matched at each reload.
const MAX_NAMES: usize = 64;

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

/// Its common name, and then its alternative names.
pub(super) fn names(der: &[u8]) -> Vec<String> {
    let Some(certificate) = parse(der) else { return Vec::new() };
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
