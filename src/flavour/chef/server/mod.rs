//! The Chef Server API, spoken from this machine.
//!
//! A [`Server`] sends requests that an [`Identity`] signs, by a [`path`] that may lead through the
//! host. [`registration`] and [`vault`] are the two things that we do with it.

mod api;
mod path;
pub mod registration;
mod signing;
pub mod vault;

pub use api::Server;
pub use path::{ServerUrl, Unreachable, proxies};
pub use signing::{Identity, generate_key, parse_private_key};
