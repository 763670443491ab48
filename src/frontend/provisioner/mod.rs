//! Offers a flavour to Terraform as a provisioner.
//!
//! The [`service`] answers Terraform's calls with the phases of [`crate::provision`]. It reads the
//! [`connection`] block into a [`host`]. Terraform takes only text back, so events become [`lines`]
//! and problems become [`messages`].

mod connection;
mod host;
pub mod lines;
mod messages;
#[cfg(test)]
mod reference;
mod service;

use std::path::Path;
use std::process::ExitCode;

use super::goplugin;
use crate::base::os;
use crate::flavour::Registration;

const FILE_PREFIX: &str = "terraform-provisioner-";

pub fn main(flavour: &'static Registration) -> ExitCode {
    goplugin::main(&format!("\"{}\" provisioner", flavour.name), |context| service::routes(flavour, context))
}

/// The name under which Terraform finds a flavour's plugin. Of several, the highest version wins.
pub fn file_name(flavour: &Registration, version: Option<&str>) -> String {
    let version = version.map(|version| format!("_v{version}")).unwrap_or_default();
    format!("{FILE_PREFIX}{}{version}{}", flavour.name, os::PROGRAM_SUFFIX)
}

/// The flavour that Terraform takes this file for.
pub fn flavour_of_file(path: &Path) -> Option<&'static Registration> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".exe").strip_prefix(FILE_PREFIX)?;
    Registration::named(name.split("_v").next()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_known_as_terraform_knows_it() {
        let names = [
            "/a/terraform-provisioner-bootstrap",
            "terraform-provisioner-chef-client_v0.1.0_x5",
            "Terraform-Provisioner-Bootstrap.EXE",
            "terraform-provisioner-bootstrap.old",
            "terraform-provisioner-bootstrap/tfboot",
        ];
        let flavours = names.map(|name| super::flavour_of_file(name.as_ref()).map(|flavour| flavour.name));
        assert_eq!(flavours, [Some("bootstrap"), Some("chef-client"), Some("bootstrap"), None, None]);
    }
}
