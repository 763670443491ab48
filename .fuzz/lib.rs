//! The parsers that are private to tfboot, compiled by themselves.

#![allow(dead_code)]

#[path = "../src/engine/wire/clixml.rs"]
pub mod clixml;
#[path = "../src/base/limits.rs"]
pub mod limits;
#[path = "../src/engine/wire/markers.rs"]
pub mod markers;
#[path = "../src/frontend/cty/msgpack.rs"]
pub mod msgpack;
#[path = "../src/transport/winrm/ntlm.rs"]
pub mod ntlm;
#[path = "../src/schema/value.rs"]
pub mod schema;
#[path = "../src/transport/winrm/soap.rs"]
pub mod soap;

pub mod base {
    pub use crate::limits;
}

pub mod transport {
    #[derive(Debug)]
    pub enum Output {
        Stdout(bytes::Bytes),
        Stderr(bytes::Bytes),
    }
}
