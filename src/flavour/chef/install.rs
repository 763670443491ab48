//! The steps that install the client.

use anyhow::{Context, Result, ensure};
use url::Url;

use super::arguments::{ChefClient, Product, Sha256Hex};
use super::host::Host;
use crate::base::Platform;
use crate::base::Secret;
use crate::base::local;
use crate::flavour::Target;
use crate::output::passwords_in_url;
use crate::plan::{Command, Content, Environment, ExitPolicy, Step};
use crate::schema::Diagnostics;

/// The name under which the install script finds an uploaded package.
pub const PACKAGE: &str = "package";

impl ChefClient {
    /// Empty for the latest.
    pub(super) fn version(&self) -> &str {
        self.version.as_deref().map(str::trim).filter(|version| *version != "latest").unwrap_or_default()
    }

    pub(super) fn install_steps(
        &self,
        host: &Host,
        environment: &Environment,
        target: &Target,
        diagnostics: &mut Diagnostics,
    ) -> Vec<Step> {
        if self.skip_install {
            return Vec::new();
        }
        let (method, argument, url) = match (&self.package_path, &self.package_url) {
            (Some(_), _) => ("upload", "package_path", None),
            (None, Some(url)) => ("package", "package_url", Some(url.clone())),
            (None, None) => ("installer", "installer_url", Some(self.installer_url(host.platform))),
        };
        let url = url.and_then(|url| diagnostics.check(argument, parse_download_url(&url)));
        let (url, shown_url) =
            url.map(|url| (url.to_string(), without_secrets(url, diagnostics))).unwrap_or_default();
        let package =
            self.package_path.as_ref().and_then(|path| diagnostics.check(argument, self.local_package(path)));

        let lacks_licence = self.license_id.is_none() && self.product != Product::Cinc && method != "upload";
        let script = host.install(&[
            ("method", method),
            ("shown_url", &shown_url),
            // An uploaded package was checked here, and travels under the transport's own checks.
            (
                "sha256",
                self.package_sha256.as_ref().filter(|_| method == "package").map_or("", |hash| &hash.0),
            ),
            ("channel", &self.channel),
            ("requested_version", self.version()),
            (
                "hint",
                if lacks_licence { "Chef's own downloads need a licence id: set license_id." } else { "" },
            ),
        ]);
        // The URL may hold a secret, and Windows copies scripts into its event log.
        let mut scratch_files = vec![("url".to_owned(), Content::from(url + "\n"))];
        scratch_files.extend(package.map(|content| (PACKAGE.into(), content)));
        let command = Command {
            script,
            unless: Some(host.has_client()),
            environment: environment.clone(),
            policy: ExitPolicy { has_diagnosis: true, ..ExitPolicy::default() },
            scratch_files,
            ..Command::default()
        };
        self.options.install_steps(&format!("Install {}", self.product.program()), command, target)
    }

    fn installer_url(&self, platform: Platform) -> String {
        let site = match (&self.license_id, self.product) {
            (_, Product::Cinc) => "omnitruck.cinc.sh",
            (None, _) => "omnitruck.chef.io",
            (Some(Secret(id)), _) if id.starts_with("trial-") || id.starts_with("free-") => {
                "chefdownload-trial.chef.io"
            }
            (Some(_), _) => "chefdownload-commercial.chef.io",
        };
        let extension = if platform == Platform::Unix { "sh" } else { "ps1" };
        let url = self.installer_url.clone().unwrap_or(format!("https://{site}/install.{extension}"));
        match &self.license_id {
            Some(Secret(id)) if self.product != Product::Cinc && !url.contains("license_id=") => {
                let query: String = url::form_urlencoded::Serializer::new(String::new())
                    .append_pair("license_id", id.trim())
                    .finish();
                format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' })
            }
            _ => url,
        }
    }

    fn local_package(&self, path: &str) -> Result<Content> {
        let path = local::expand(path);
        let metadata = local::readable_file(&path)?;
        let content = Content::local(path, &metadata);
        if let Some(Sha256Hex(expected)) = &self.package_sha256 {
            let actual = content.sha256()?;
            ensure!(actual == *expected, "has the SHA-256 {actual}, but package_sha256 is {expected}");
        }
        Ok(content)
    }
}

pub(super) fn parse_download_url(text: &str) -> Result<Url> {
    let url =
        Url::parse(text.trim()).ok().filter(|url| ["http", "https", "ftp", "file"].contains(&url.scheme()));
    url.context("is not an http, https, ftp or file URL")
}

/// The URL as it may be shown. Its password and query, which may be a signature, become secrets.
fn without_secrets(mut url: Url, diagnostics: &mut Diagnostics) -> String {
    conceal_password(url.as_str(), diagnostics);
    if let Some(query) = url.query().filter(|query| query.len() > 16) {
        diagnostics.add_secret(query);
    }
    url.set_query(None);
    let _ = (url.set_password(None), url.set_username(""));
    url.into()
}

/// Masks the password in a URL, in each spelling in which a program may print it.
pub(super) fn conceal_password(url: &str, diagnostics: &mut Diagnostics) {
    for password in passwords_in_url(url) {
        diagnostics.add_secret(&password);
    }
}
