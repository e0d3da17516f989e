//! The files that hold keys and authorities, in each form that the settings can name.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use pem::Pem;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{
    Secret, ec,
    keystore::{Keystore, Problem},
};

/// Where a password is. The settings never hold one, since `check` prints them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Password {
    File(PathBuf),
    Variable(String),
}

/// A PKCS#12 or JKS file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    pub path: PathBuf,
    /// `None` is the empty password.
    pub password: Option<Password>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyFiles {
    Pem { cert_file: PathBuf, key_file: PathBuf, key_password: Option<Password> },
    Keystore { store: Store, alias: Option<String>, key_password: Option<Password> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authorities {
    Pem(PathBuf),
    Truststore(Store),
}

pub struct Identity {
    /// The holder's own certificate comes first.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl Password {
    fn read(&self) -> Result<String, String> {
        match self {
            Self::File(path) => Ok(Secret::read(path)?.0),
            // The name is left out, since a password may have been written in its place.
            Self::Variable(name) => env::var(name)
                .map_err(|_| "the environment variable that a _password_env key names is not set".to_owned()),
        }
    }

    fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::File(path) => Some(path),
            Self::Variable(_) => None,
        }
    }
}

impl Store {
    /// `kind` is how the keys of its password start. `take` also gets the password.
    fn open<T>(
        &self,
        kind: &str,
        take: impl FnOnce(Keystore, &str) -> Result<T, Problem>,
    ) -> Result<T, String> {
        let path = self.path.display();
        let password = self.password.as_ref().map(Password::read).transpose();
        let password = password.map_err(|problem| format!("{kind} {path}: {problem}"))?.unwrap_or_default();
        let taken = Keystore::parse(&read(&self.path)?, &password).and_then(|store| take(store, &password));
        taken.map_err(|problem| match problem {
            Problem::Password if self.password.is_none() => {
                format!("{kind} {path}: it needs a password; add {kind}_password_file or {kind}_password_env")
            }
            problem => format!("{kind} {path}: {problem}"),
        })
    }

    fn files(&self) -> Vec<&PathBuf> {
        [&self.path].into_iter().chain(self.password.iter().filter_map(Password::file)).collect()
    }
}

impl KeyFiles {
    pub fn read(&self) -> Result<Identity, String> {
        let Identity { chain, key } = self.read_as_stored()?;
        let completed = chain.first().and_then(|own| ec::with_public_key(&key, own));
        Ok(Identity { chain, key: completed.unwrap_or(key) })
    }

    fn read_as_stored(&self) -> Result<Identity, String> {
        match self {
            Self::Pem { cert_file, key_file, key_password } => Ok(Identity {
                chain: pem_certificates(cert_file)?,
                key: pem_key(&read(key_file)?, key_password.as_ref()).map_err(|problem| {
                    format!("cannot read a private key from {}: {problem}", key_file.display())
                })?,
            }),
            Self::Keystore { store, alias, key_password } => {
                let key_password = key_password.as_ref().map(Password::read).transpose()?;
                store.open("keystore", |store, password| {
                    store.identity(alias.as_deref(), key_password.as_deref().unwrap_or(password))
                })
            }
        }
    }

    /// Where the certificate is.
    pub(super) fn cert_path(&self) -> &Path {
        match self {
            Self::Pem { cert_file, .. } => cert_file,
            Self::Keystore { store, .. } => &store.path,
        }
    }

    pub(super) fn key_path(&self) -> &Path {
        match self {
            Self::Pem { key_file, .. } => key_file,
            Self::Keystore { store, .. } => &store.path,
        }
    }

    /// All that [`Self::read`] reads.
    pub(super) fn files(&self) -> Vec<&PathBuf> {
        let (Self::Pem { key_password, .. } | Self::Keystore { key_password, .. }) = self;
        let mut files = match self {
            Self::Pem { cert_file, key_file, .. } => vec![cert_file, key_file],
            Self::Keystore { store, .. } => store.files(),
        };
        files.extend(key_password.iter().filter_map(Password::file));
        files
    }
}

impl Authorities {
    pub fn read(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match self {
            Self::Pem(path) => pem_certificates(path),
            Self::Truststore(store) => store.open("truststore", |store, _| store.authorities()),
        }
    }

    /// For libraries that take nothing else.
    pub fn read_as_pem(&self) -> Result<Vec<u8>, String> {
        Ok(to_pem(&self.read()?))
    }

    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Pem(path) | Self::Truststore(Store { path, .. }) => path,
        }
    }

    /// All that [`Self::read`] reads.
    pub(super) fn files(&self) -> Vec<&PathBuf> {
        match self {
            Self::Pem(path) => vec![path],
            Self::Truststore(store) => store.files(),
        }
    }
}

impl Identity {
    pub fn chain_as_pem(&self) -> Vec<u8> {
        to_pem(&self.chain)
    }

    pub fn key_as_pem(&self) -> Vec<u8> {
        let label = match self.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        pem::encode(&Pem::new(label, self.key.secret_der())).into()
    }
}

fn to_pem(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    let blocks: Vec<_> = certificates.iter().map(|each| Pem::new("CERTIFICATE", each.to_vec())).collect();
    pem::encode_many(&blocks).into()
}

fn pem_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(format!(
            "{} holds no certificate in PEM form; a PKCS#12 or JKS file goes in keystore or a truststore key",
            path.display()
        )),
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn pem_key(text: &[u8], password: Option<&Password>) -> Result<PrivateKeyDer<'static>, String> {
    const OLD_CIPHER: &str = "it is encrypted in an obsolete way; convert it with `openssl pkcs8 -topk8`";
    let blocks = pem::parse_many(text).unwrap_or_default();
    if blocks.iter().any(|block| block.headers().get("DEK-Info").is_some()) {
        return Err(OLD_CIPHER.into());
    }
    let Some(block) = blocks.iter().find(|block| block.tag() == "ENCRYPTED PRIVATE KEY") else {
        return PrivateKeyDer::from_pem_slice(text).map_err(|error| format!("it is not PEM: {error}"));
    };
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(block.contents()).ok();
    let encrypted = encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some()).ok_or(OLD_CIPHER)?;
    let password = password.ok_or("it is encrypted; add key_password_file or key_password_env")?.read()?;
    let key = encrypted.decrypt(password).map_err(|_| "the password is wrong")?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}
