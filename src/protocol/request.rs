//! Borrowed views of the requests that carry statements.

use super::{
    Malformed, Version,
    envelope::{Header, flag},
    reader::Reader,
};

const VALUES: u32 = 0x01;
const SKIP_METADATA: u8 = 0x02;
const PAGE_SIZE: u32 = 0x04;
const PAGING_STATE: u32 = 0x08;
const SERIAL_CONSISTENCY: u32 = 0x10;
const TIMESTAMP: u32 = 0x20;
const NAMED_VALUES: u32 = 0x40;
const KEYSPACE: u32 = 0x80;
const PREPARE_KEYSPACE: u32 = 0x01;

/// A reader at the start of a request's message, past any custom payload.
pub fn message<'a>(header: &Header, body: &'a [u8]) -> Result<Reader<'a>, Malformed> {
    let mut reader = Reader::new(body);
    if header.has(flag::CUSTOM_PAYLOAD) {
        reader.skip_bytes_map()?;
    }
    Ok(reader)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    Text(&'a [u8]),
    Prepared(&'a [u8]),
}

/// The parameters that end a QUERY, EXECUTE or BATCH, read only as far as they are asked for.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a> {
    flags: u32,
    /// Just after the flags.
    fields: Reader<'a>,
}

impl<'a> Parameters<'a> {
    fn parse(mut reader: Reader<'a>, version: Version) -> Result<Self, Malformed> {
        reader.short()?;
        let flags =
            if version == Version::V5 { reader.bits()? } else { u32::from(reader.byte()?) & !KEYSPACE };
        Ok(Self { flags, fields: reader })
    }

    /// The v5 keyspace, which overrides `USE` for this request.
    pub fn keyspace(&self) -> Result<Option<&'a [u8]>, Malformed> {
        if self.flags & KEYSPACE == 0 {
            return Ok(None);
        }
        let mut reader = self.fields;
        if self.flags & VALUES != 0 {
            skip_values(&mut reader, self.flags & NAMED_VALUES != 0)?;
        }
        let length = |flag, len| if self.flags & flag == 0 { 0 } else { len };
        reader.take(length(PAGE_SIZE, 4))?;
        if self.flags & PAGING_STATE != 0 {
            reader.bytes()?;
        }
        reader.take(length(SERIAL_CONSISTENCY, 2) + length(TIMESTAMP, 8))?;
        reader.string().map(Some)
    }

    /// If the request asks for rows without their metadata, a copy of its `body` that asks for it.
    pub fn body_asking_for_metadata(&self, body: &[u8]) -> Option<Vec<u8>> {
        if self.flags & u32::from(SKIP_METADATA) == 0 {
            return None;
        }
        let mut copy = body.to_vec();
        // The flag is in the last byte of the flags, whichever width they have.
        *copy.get_mut(body.len().checked_sub(self.fields.rest().len() + 1)?)? &= !SKIP_METADATA;
        Some(copy)
    }
}

fn skip_values(reader: &mut Reader<'_>, named: bool) -> Result<(), Malformed> {
    for _ in 0..reader.short()? {
        if named {
            reader.string()?;
        }
        reader.bytes()?;
    }
    Ok(())
}

pub fn query(mut message: Reader<'_>, version: Version) -> Result<(Source<'_>, Parameters<'_>), Malformed> {
    let text = message.long_string()?;
    Ok((Source::Text(text), Parameters::parse(message, version)?))
}

pub fn execute(mut message: Reader<'_>, version: Version) -> Result<(Source<'_>, Parameters<'_>), Malformed> {
    let id = message.string()?;
    if version == Version::V5 {
        message.string()?;
    }
    Ok((Source::Prepared(id), Parameters::parse(message, version)?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prepare<'a> {
    pub text: &'a [u8],
    pub keyspace: Option<&'a [u8]>,
}

pub fn prepare(mut message: Reader<'_>, version: Version) -> Result<Prepare<'_>, Malformed> {
    let text = message.long_string()?;
    let has_keyspace = version == Version::V5 && message.bits()? & PREPARE_KEYSPACE != 0;
    Ok(Prepare { text, keyspace: has_keyspace.then(|| message.string()).transpose()? })
}

/// Calls `visit` with each statement of a BATCH.
pub fn batch<'a>(mut message: Reader<'a>, mut visit: impl FnMut(Source<'a>)) -> Result<(), Malformed> {
    message.byte()?;
    for _ in 0..message.short()? {
        visit(match message.byte()? {
            0 => Source::Text(message.long_string()?),
            1 => Source::Prepared(message.string()?),
            _ => return Err(Malformed),
        });
        skip_values(&mut message, false)?;
    }
    Ok(())
}
