//! The protocol's `[short]`, `[string]`, `[bytes]` and so on. Readers panic on short input.

use std::net::{IpAddr, SocketAddr};

use bytes::{Buf, BufMut};

pub trait Put: BufMut {
    fn put_short_bytes(&mut self, bytes: &[u8]) {
        self.put_u16(bytes.len().try_into().unwrap());
        self.put_slice(bytes);
    }

    fn put_string(&mut self, text: &str) {
        self.put_short_bytes(text.as_bytes());
    }

    fn put_long_bytes(&mut self, bytes: &[u8]) {
        self.put_i32(bytes.len().try_into().unwrap());
        self.put_slice(bytes);
    }

    fn put_strings(&mut self, list: &[impl AsRef<str>]) {
        self.put_u16(list.len().try_into().unwrap());
        list.iter().for_each(|text| self.put_string(text.as_ref()));
    }

    fn put_values(&mut self, values: &[Vec<u8>]) {
        self.put_u16(values.len().try_into().unwrap());
        values.iter().for_each(|value| self.put_long_bytes(value));
    }

    fn put_bytes_map(&mut self, map: &[(String, Vec<u8>)]) {
        self.put_u16(map.len().try_into().unwrap());
        for (key, value) in map {
            self.put_string(key);
            self.put_long_bytes(value);
        }
    }

    fn put_inet(&mut self, address: SocketAddr) {
        let octets = ip_octets(address.ip());
        self.put_u8(octets.len() as u8);
        self.put_slice(&octets);
        self.put_i32(address.port().into());
    }
}

impl Put for Vec<u8> {}

pub trait Get: Buf {
    fn get_vec(&mut self, len: usize) -> Vec<u8> {
        let bytes = self.chunk()[..len].to_vec();
        self.advance(len);
        bytes
    }

    fn get_short_bytes(&mut self) -> Vec<u8> {
        let len = self.get_u16();
        self.get_vec(len.into())
    }

    fn get_string(&mut self) -> String {
        String::from_utf8(self.get_short_bytes()).unwrap()
    }

    /// Null reads as empty.
    fn get_long_bytes(&mut self) -> Vec<u8> {
        let len = self.get_i32();
        self.get_vec(len.max(0) as usize)
    }

    fn get_long_string(&mut self) -> String {
        String::from_utf8(self.get_long_bytes()).unwrap()
    }

    fn get_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.get_u16()).map(|_| item(self)).collect()
    }

    fn get_bytes_map(&mut self) -> Vec<(String, Vec<u8>)> {
        self.get_list(|body| (body.get_string(), body.get_long_bytes()))
    }

    fn get_inet(&mut self) -> SocketAddr {
        let len = self.get_u8();
        let ip = ip_from(&self.get_vec(len.into()));
        SocketAddr::new(ip, self.get_i32().try_into().unwrap())
    }
}

impl Get for &[u8] {}

pub fn ip_octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub fn ip_from(octets: &[u8]) -> IpAddr {
    match <[u8; 4]>::try_from(octets) {
        Ok(octets) => octets.into(),
        Err(_) => <[u8; 16]>::try_from(octets).expect("an address has 4 or 16 bytes").into(),
    }
}
