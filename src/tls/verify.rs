//! Checks a peer's certificate.
//!
//! The Web's rules come first. They refuse two kinds of certificate that Cassandra takes and that `openssl` makes
//! by default: a self-signed one that calls itself an authority, and one of X.509 version 1.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{
        CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
    },
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use webpki::RawPublicKeyEntity;
use x509_parser::{certificate::X509Certificate, x509::X509Version};

use super::{Authorities, Verify, certificate::parse, provider};

#[derive(Debug)]
struct Trust {
    roots: Arc<RootCertStore>,
    /// The same as whole certificates. It is empty for the system's authorities, which follow the Web's rules.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn version_1(der: &[u8]) -> Option<X509Certificate<'_>> {
    parse(der).filter(|certificate| certificate.version() == X509Version::V1)
}

fn key_of<'a>(certificate: &'a X509Certificate<'_>) -> SubjectPublicKeyInfoDer<'a> {
    certificate.public_key().raw.into()
}

fn has_signed(
    signer: &X509Certificate<'_>,
    message: &[u8],
    signature: &[u8],
    algorithms: &[&dyn SignatureVerificationAlgorithm],
) -> bool {
    RawPublicKeyEntity::try_from(&key_of(signer)).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), Error> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    match certificate.validity() {
        dates if now < dates.not_before.timestamp() => Err(CertificateError::NotValidYet.into()),
        dates if now > dates.not_after.timestamp() => Err(CertificateError::Expired.into()),
        _ => Ok(()),
    }
}

impl Trust {
    /// `None` is the system's authorities.
    fn load(authorities: Option<&Authorities>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        let mut listed = Vec::new();
        if let Some(authorities) = authorities {
            listed = authorities.read()?;
            for certificate in &listed {
                let added = roots.add(certificate.clone());
                added.map_err(|error| format!("{}: {error}", authorities.path().display()))?;
            }
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if roots.is_empty() {
            return Err("this system lists no authorities; add ca_file".into());
        }
        Ok(Self { roots: roots.into(), listed, algorithms: provider().signature_verification_algorithms })
    }

    /// Takes a certificate that the Web's rules refused if it is itself listed, or if it is of version 1 and
    /// one that is listed has signed it.
    fn reconsider(&self, own: &CertificateDer<'_>, now: UnixTime, refusal: Error) -> Result<(), Error> {
        if self.listed.contains(own) {
            return check_dates(&parse(own).ok_or(refusal)?, now);
        }
        let own = version_1(own).ok_or(refusal)?;
        let signed = own.tbs_certificate.as_ref();
        let is_issued = self
            .listed
            .iter()
            .filter_map(|listed| parse(listed))
            .filter(|issuer| issuer.subject().as_raw() == own.issuer().as_raw())
            // Nothing here would hold the certificate to such constraints.
            .filter(|issuer| matches!(issuer.name_constraints(), Ok(None)))
            .any(|issuer| has_signed(&issuer, signed, &own.signature_value.data, self.algorithms.all));
        if is_issued { check_dates(&own, now) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that rustls's traits for verifying servers and clients have in common.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let Some(old) = version_1(own) else {
                return crypto::verify_tls12_signature(message, own, signed, &self.trust.algorithms);
            };
            let is_valid = self.trust.algorithms.mapping.iter().any(|(scheme, algorithms)| {
                *scheme == signed.scheme && has_signed(&old, message, signed.signature(), algorithms)
            });
            is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match version_1(own) {
                Some(old) => {
                    let key = key_of(&old);
                    crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.trust.algorithms)
                }
                None => crypto::verify_tls13_signature(message, own, signed, &self.trust.algorithms),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub(super) struct Servers {
    trust: Trust,
    verify: Verify,
}

impl Servers {
    pub(super) fn load(authorities: Option<&Authorities>, verify: Verify) -> Result<Self, String> {
        Ok(Self { trust: Trust::load(authorities)?, verify })
    }
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust { roots, algorithms, .. } = &self.trust;
        ParsedCertificate::try_from(own)
            .and_then(|own| {
                verify_server_cert_signed_by_trust_anchor(&own, roots, intermediates, now, algorithms.all)
            })
            .or_else(|refusal| self.trust.reconsider(own, now, refusal))?;
        if self.verify == Verify::Full {
            // A certificate of version 1 has no place for names.
            let own = ParsedCertificate::try_from(own).map_err(|_| CertificateError::NotValidForName)?;
            verify_server_name(&own, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_methods!();
}

#[derive(Debug)]
pub(super) struct Clients {
    trust: Trust,
    web: Arc<dyn ClientCertVerifier>,
}

impl Clients {
    pub(super) fn load(authorities: &Authorities) -> Result<Self, String> {
        let trust = Trust::load(Some(authorities))?;
        let web = WebPkiClientVerifier::builder_with_provider(Arc::clone(&trust.roots), provider()).build();
        Ok(Self { trust, web: web.map_err(|error| error.to_string())? })
    }
}

impl ClientCertVerifier for Clients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.web.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.web.verify_client_cert(own, intermediates, now).or_else(|refusal| {
            self.trust.reconsider(own, now, refusal).map(|()| ClientCertVerified::assertion())
        })
    }

    signature_methods!();
}
