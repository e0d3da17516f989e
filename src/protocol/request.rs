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

/// The value under `key` in a request's custom payload.
pub fn payload<'a>(header: &Header, body: &'a [u8], key: &[u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let mut reader = Reader::new(body);
    for _ in 0..if header.has(flag::CUSTOM_PAYLOAD) { reader.short()? } else { 0 } {
        let (name, value) = (reader.string()?, reader.bytes()?);
        if name == key {
            return Ok(value);
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    Text(&'a [u8]),
    Prepared(&'a [u8]),
}

impl<'a> Source<'a> {
    pub fn bytes(self) -> &'a [u8] {
        let (Self::Text(bytes) | Self::Prepared(bytes)) = self;
        bytes
    }
}

/// One statement's bound values, each with its name if the client gave names. They end at a malformed one.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    left: u16,
    named: bool,
    reader: Reader<'a>,
}

impl<'a> Values<'a> {
    fn at(mut reader: Reader<'a>, named: bool) -> Self {
        Self { left: reader.short().unwrap_or(0), named, reader }
    }
}

impl<'a> Iterator for Values<'a> {
    /// Null and unset values are empty.
    type Item = (Option<&'a [u8]>, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let name = self.named.then(|| self.reader.string()).transpose().ok()?;
        Some((name, self.reader.bytes().ok()?.unwrap_or_default()))
    }
}

/// The parameters that end a QUERY, EXECUTE or BATCH, read only as far as they are asked for.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a> {
    pub consistency: u16,
    flags: u32,
    /// Just after the flags.
    fields: Reader<'a>,
}

impl<'a> Parameters<'a> {
    /// For a request that has none.
    pub const NONE: Self = Self { consistency: 0, flags: 0, fields: Reader::new(&[]) };
    fn parse(mut reader: Reader<'a>, version: Version) -> Result<Self, Malformed> {
        let consistency = reader.short()?;
        let flags =
            if version == Version::V5 { reader.bits()? } else { u32::from(reader.byte()?) & !KEYSPACE };
        Ok(Self { consistency, flags, fields: reader })
    }

    pub fn values(&self) -> Values<'a> {
        let reader = if self.flags & VALUES == 0 { Reader::new(&[]) } else { self.fields };
        Values::at(reader, self.flags & NAMED_VALUES != 0)
    }

    /// The v5 keyspace, which overrides `USE` for this request.
    pub fn keyspace(&self) -> Result<Option<&'a [u8]>, Malformed> {
        if self.flags & KEYSPACE == 0 {
            return Ok(None);
        }
        self.around_timestamp()?.1.string().map(Some)
    }

    /// Adds to `out` the request's `body` but for its timestamp, which drivers send with each read and no read uses.
    pub fn write_without_timestamp(&self, body: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let (at, after) = self.around_timestamp()?;
        let (_, before_flags) = self.fields.since(Reader::new(body)).split_last().ok_or(Malformed)?;
        let [.., flags] = (self.flags & !TIMESTAMP).to_be_bytes();
        [before_flags, &[flags], at.since(self.fields), after.rest()]
            .iter()
            .for_each(|part| out.extend(*part));
        Ok(())
    }

    /// Readers at the place of the timestamp, and just after it.
    fn around_timestamp(&self) -> Result<(Reader<'a>, Reader<'a>), Malformed> {
        let mut reader = self.fields;
        if self.flags & VALUES != 0 {
            skip_values(&mut reader, self.flags & NAMED_VALUES != 0)?;
        }
        let length = |flag, len| if self.flags & flag == 0 { 0 } else { len };
        reader.take(length(PAGE_SIZE, 4))?;
        if self.flags & PAGING_STATE != 0 {
            reader.bytes()?;
        }
        reader.take(length(SERIAL_CONSISTENCY, 2))?;
        let at = reader;
        reader.take(length(TIMESTAMP, 8))?;
        Ok((at, reader))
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

#[inline]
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

/// The statements of a BATCH that have not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Entries<'a> {
    left: u16,
    reader: Reader<'a>,
}

impl<'a> Entries<'a> {
    fn read(&mut self) -> Result<(Source<'a>, Values<'a>), Malformed> {
        let source = match self.reader.byte()? {
            0 => Source::Text(self.reader.long_string()?),
            1 => Source::Prepared(self.reader.string()?),
            _ => return Err(Malformed),
        };
        let values = Values::at(self.reader, false);
        skip_values(&mut self.reader, false)?;
        Ok((source, values))
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Source<'a>, Values<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        self.read().ok()
    }
}

pub fn batch(mut message: Reader<'_>, version: Version) -> Result<(Entries<'_>, Parameters<'_>), Malformed> {
    message.byte()?;
    let entries = Entries { left: message.short()?, reader: message };
    let mut rest = entries;
    (0..entries.left).try_for_each(|_| rest.read().map(drop))?;
    Ok((entries, Parameters::parse(rest.reader, version)?))
}
