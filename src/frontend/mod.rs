//! The ways in which Terraform and OpenTofu call us. No module before this one knows of them.
//!
//! [`goplugin`] serves any gRPC services as a plugin, and [`cty`] decodes the values in their
//! messages. On those two, [`provisioner`] offers a flavour as a provisioner.

mod cty;
mod goplugin;
pub mod provisioner;
