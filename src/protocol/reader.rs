//! The protocol's primitive types, read from a borrowed body.

use std::net::{IpAddr, SocketAddr};

use super::Malformed;

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// What has been read since this reader was at `earlier`.
    pub fn since(&self, earlier: Self) -> &'a [u8] {
        earlier.0.get(..earlier.0.len().saturating_sub(self.0.len())).unwrap_or_default()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn short(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    /// An `[int]` that holds flags or a code.
    pub fn bits(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    /// An `[int]` that must not be negative.
    pub fn count(&mut self) -> Result<usize, Malformed> {
        usize::try_from(i32::from_be_bytes(self.array()?)).map_err(|_| Malformed)
    }

    /// A `[string]` or `[short bytes]`.
    pub fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.short()?;
        self.take(len.into())
    }

    pub fn long_string(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.count()?;
        self.take(len)
    }

    /// A `[bytes]` or `[value]`. Null and unset are `None`.
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let len = i32::from_be_bytes(self.array()?);
        usize::try_from(len).ok().map(|len| self.take(len)).transpose()
    }

    pub fn inet(&mut self) -> Result<SocketAddr, Malformed> {
        let len = self.byte()?;
        let ip = ip_address(self.take(len.into())?).ok_or(Malformed)?;
        Ok(SocketAddr::new(ip, u16::try_from(self.count()?).map_err(|_| Malformed)?))
    }

    pub fn skip_string_list(&mut self) -> Result<(), Malformed> {
        (0..self.short()?).try_for_each(|_| self.string().map(drop))
    }

    pub fn skip_bytes_map(&mut self) -> Result<(), Malformed> {
        (0..self.short()?).try_for_each(|_| self.string().and_then(|_| self.bytes()).map(drop))
    }
}

/// The value of an `inet` cell.
pub fn ip_address(cell: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(cell).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(cell).map(IpAddr::from)).ok()
}

/// The `inet` cell for an address.
pub fn ip_cell(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
