//! A partition key or a customer, kept short, and shown as text only when that is asked for.

use smallvec::SmallVec;

use super::{Digest, term::SPELLING};
use crate::protocol::{reader::ip_address, rows::type_id};

/// As much of a key as is kept. It needs no allocation.
const KEPT: usize = 72;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub id: Digest,
    /// Each column as its type, the length that was kept, whether that is all, and the bytes.
    columns: SmallVec<[u8; KEPT]>,
}

impl Key {
    /// Each column comes with its type.
    pub fn new<'a>(id: Digest, columns: impl IntoIterator<Item = (u16, &'a [u8])>) -> Self {
        let mut kept = SmallVec::new();
        for (ty, bytes) in columns {
            let Some(room) = KEPT.checked_sub(kept.len() + 3) else { break };
            let part = bytes.get(..room).unwrap_or(bytes);
            let [ty, len] = [usize::from(ty), part.len()].map(|number| u8::try_from(number).unwrap_or(0));
            kept.extend_from_slice(&[ty, len, (part.len() == bytes.len()).into()]);
            kept.extend_from_slice(part);
        }
        Self { id, columns: kept }
    }

    /// Its columns as CQL writes them, with no control characters. `None` if they are not known.
    pub fn reveal(&self) -> Option<String> {
        let (mut rest, mut columns) = (self.columns.as_slice(), Vec::new());
        while let Some((&[ty, len, whole], after)) = rest.split_first_chunk() {
            let (bytes, after) = after.split_at_checked(len.into())?;
            columns.push(literal(ty.into(), bytes) + if whole == 1 { "" } else { "..." });
            rest = after;
        }
        (!columns.is_empty()).then(|| columns.join(", "))
    }
}

fn literal(ty: u16, bytes: &[u8]) -> String {
    let known = match ty {
        type_id::ASCII | type_id::TEXT => {
            Some(format!("'{}'", String::from_utf8_lossy(bytes).escape_debug()))
        }
        type_id::TINYINT | type_id::SMALLINT | type_id::INT | type_id::BIGINT | type_id::TIMESTAMP => {
            bytes.split_first().filter(|_| bytes.len() <= 8).map(|(first, rest)| {
                rest.iter()
                    .fold(i64::from(first.cast_signed()), |sum, byte| sum << 8 | i64::from(*byte))
                    .to_string()
            })
        }
        type_id::UUID | type_id::TIMEUUID => uuid::Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string()),
        SPELLING => Some(bytes.escape_ascii().to_string().replace("\\'", "'")),
        type_id::INET => ip_address(bytes).map(|ip| format!("'{ip}'")),
        _ => None,
    };
    known.unwrap_or_else(|| bytes.iter().fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}")))
}
