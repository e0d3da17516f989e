//! Tokens and passwords, read from files.

use std::{fs, path::Path};

/// Long enough not to be guessed over a network.
const MIN_TOKEN: usize = 16;

/// A token or a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(secret)")
    }
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text =
            fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self(text.trim_start_matches('\u{feff}').trim().into()))
    }

    pub fn read_token(path: &Path) -> Result<Self, String> {
        let token = Self::read(path)?;
        if token.0.len() < MIN_TOKEN || !token.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            let path = path.display();
            return Err(format!(
                "{path} must hold {MIN_TOKEN} or more ASCII characters with no space; `openssl rand -hex 16` makes such a token"
            ));
        }
        Ok(token)
    }
}
