//! Java leaves the public half out of an elliptic-curve private key, and `ring` cannot do without it.

use pkcs8::{
    PrivateKeyInfoRef,
    der::{AnyRef, Decode, Encode, Tag, TagNumber, Tagged, asn1::BitStringRef},
};
use rustls::pki_types::PrivateKeyDer;

/// The last field of RFC 5915's `ECPrivateKey`.
const PUBLIC_KEY: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };

const EC_PUBLIC_KEY: pkcs8::ObjectIdentifier = pkcs8::ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");

/// Such a key, completed from its certificate; `ring` checks that the halves fit. `None` for any other key.
pub(super) fn with_public_key(key: &PrivateKeyDer<'_>, certificate: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    let mut fields = Vec::<AnyRef<'_>>::from_der(info.private_key.as_bytes()).ok()?;
    if info.algorithm.oid != EC_PUBLIC_KEY || fields.iter().any(|field| field.tag() == PUBLIC_KEY) {
        return None;
    }
    let certificate = super::certificate::parse(certificate)?;
    let point = &certificate.public_key().subject_public_key.data;
    let point = BitStringRef::from_bytes(point).ok()?.to_der().ok()?;
    fields.push(AnyRef::new(PUBLIC_KEY, &point).ok()?);
    Some(PrivateKeyDer::Sec1(fields.to_der().ok()?.into()))
}
