//! Reads the PKCS#12 and JKS files that Java keeps keys and authorities in.

use jks::{
    Entry, KeyStoreError,
    common::{MAGIC, WHITENER_MESSAGE},
    decoder::Decoder,
    keyprotector,
};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy, error::Error};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::files::Identity;

/// A JKS file ends with a SHA-1 digest of its password and its contents.
const JKS_DIGEST_LEN: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("the password is wrong, or the file is damaged")]
    Password,
    #[error("the key {0:?} has another password; give it in key_password_file or key_password_env")]
    KeyPassword(String),
    #[error("it cannot be read as PKCS#12 or JKS ({0}); `keytool -importkeystore` converts other types")]
    Format(String),
    #[error("it holds no private key")]
    NoKey,
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it holds several keys; set keystore_alias to one of {0:?}")]
    SeveralKeys(Vec<String>),
    #[error("it holds no key with the alias {0:?}; set keystore_alias to one of {1:?}")]
    Alias(String, Vec<String>),
}

enum Key {
    Plain(Vec<u8>),
    /// In JKS each key has a password of its own.
    Encrypted(Vec<u8>),
}

struct KeyEntry {
    alias: String,
    key: Key,
    chain: Vec<CertificateDer<'static>>,
}

#[derive(Default)]
pub(super) struct Keystore {
    keys: Vec<KeyEntry>,
    trusted: Vec<CertificateDer<'static>>,
}

/// How Java turns a password into bytes.
fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

impl Keystore {
    /// Like Java, it goes by the contents and not by the file's name.
    pub(super) fn parse(bytes: &[u8], password: &str) -> Result<Self, Problem> {
        if bytes.starts_with(&MAGIC.to_be_bytes()) {
            return Self::parse_jks(bytes, password).map_err(|error| match error {
                KeyStoreError::InvalidDigest => Problem::Password,
                other => Problem::Format(other.to_string()),
            });
        }
        Self::parse_pkcs12(bytes, password).map_err(|error| match error {
            Error::MacError(_) | Error::Pkcs5Error(_) | Error::UnpadError => Problem::Password,
            other => Problem::Format(other.to_string()),
        })
    }

    fn parse_pkcs12(bytes: &[u8], password: &str) -> Result<Self, Error> {
        let mut parsed = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)?;
        if parsed.entries_len() == 0 {
            // `openssl pkcs12 -export -nokeys` does not mark its certificates as trusted, as keytool does.
            parsed = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Raw)?;
        }
        let mut store = Self::default();
        for (alias, entry) in parsed.entries() {
            match entry {
                KeyStoreEntry::PrivateKeyChain(own) => store.keys.push(KeyEntry {
                    alias: alias.clone(),
                    key: Key::Plain(own.key().as_der().to_vec()),
                    chain: own.certs().iter().map(|each| each.as_der().to_vec().into()).collect(),
                }),
                KeyStoreEntry::Certificate(trusted) => store.trusted.push(trusted.as_der().to_vec().into()),
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(store)
    }

    fn parse_jks(bytes: &[u8], password: &str) -> Result<Self, KeyStoreError> {
        // The decoder allocates whatever a length says, so it must not see a damaged file.
        let (mut contents, mut digest) = bytes.split_at(bytes.len().saturating_sub(JKS_DIGEST_LEN));
        let mut checker = Decoder::new(&mut digest);
        for part in [&utf16(password), WHITENER_MESSAGE, contents] {
            checker.update_digest(part);
        }
        checker.verify_digest()?;

        let mut decoder = Decoder::new(&mut contents);
        let _magic = decoder.read_u32()?;
        let version = decoder.read_u32()?;
        let mut store = Self::default();
        for _ in 0..decoder.read_u32()? {
            match decoder.read_entry(version)? {
                (alias, Entry::PrivateKey(own)) => store.keys.push(KeyEntry {
                    alias,
                    key: Key::Encrypted(own.private_key),
                    chain: own.certificate_chain.into_iter().map(|each| each.content.into()).collect(),
                }),
                (_, Entry::TrustedCertificate(trusted)) => {
                    store.trusted.push(trusted.certificate.content.into());
                }
            }
        }
        Ok(store)
    }

    /// The key with this alias, in any case of letters, or else the only key.
    pub(super) fn identity(self, alias: Option<&str>, key_password: &str) -> Result<Identity, Problem> {
        let mut aliases: Vec<_> = self.keys.iter().map(|entry| entry.alias.clone()).collect();
        aliases.sort();
        let mut keys = self.keys.into_iter();
        let entry = match alias {
            Some(alias) if !aliases.is_empty() => keys
                .find(|entry| entry.alias.to_lowercase() == alias.to_lowercase())
                .ok_or_else(|| Problem::Alias(alias.into(), aliases))?,
            None if aliases.len() > 1 => return Err(Problem::SeveralKeys(aliases)),
            _ => keys.next().ok_or(Problem::NoKey)?,
        };
        let key = match entry.key {
            Key::Plain(key) => key,
            Key::Encrypted(key) => keyprotector::decrypt(&key, &utf16(key_password), <[u8]>::to_vec)
                .map_err(|_| Problem::KeyPassword(entry.alias))?,
        };
        Ok(Identity { chain: entry.chain, key: PrivatePkcs8KeyDer::from(key).into() })
    }

    /// What Java trusts in such a file: that includes each key's own certificate, but not its issuers.
    pub(super) fn authorities(self) -> Result<Vec<CertificateDer<'static>>, Problem> {
        let own = self.keys.into_iter().filter_map(|entry| entry.chain.into_iter().next());
        let all: Vec<_> = self.trusted.into_iter().chain(own).collect();
        if all.is_empty() { Err(Problem::NoCertificate) } else { Ok(all) }
    }
}
