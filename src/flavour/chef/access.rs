//! Works out from the arguments and the profile which server to use, and as whom.

use anyhow::{Result, ensure};

use super::arguments::{ChefClient, Goal, VerifyMode, check_name};
use super::profile::Profile;
use crate::base::Secret;
use crate::base::local;
use crate::flavour::chef::server::vault::Item;
use crate::flavour::chef::server::{Identity, Server, ServerUrl, parse_private_key};
use crate::net::tls::{self, Certificate, Trust};
use crate::schema::{ArgumentPath, Diagnostics, Scalar};

const PROFILE_CERTIFICATES: &str = "~/.chef/trusted_certs";

pub struct Access {
    pub server: Server,
    /// Present when we talk to the server ourselves.
    pub user: Option<Identity>,
    pub validation_key: Option<String>,
    pub trusted: Vec<Certificate>,
    pub vaults: Vec<Item>,
}

impl ChefClient {
    pub(super) fn has_vaults(&self) -> bool {
        self.vault_json.as_ref().is_some_and(|vaults| !vaults.0.is_empty())
    }

    /// Whether we talk to the server ourselves.
    pub(super) fn needs_user(&self) -> bool {
        let validates = self.validation_key.is_some() || self.validation_key_path.is_some();
        self.action == Goal::Deregister || self.has_vaults() || !(validates || self.skip_register)
    }

    pub(super) fn access(&self, diagnostics: &mut Diagnostics) -> Option<Access> {
        let vaults = self.vault_json.clone().unwrap_or_default().0;
        let needs_user = self.needs_user();
        let has_user = self.user_name.is_some() && (self.user_key.is_some() || self.user_key_path.is_some());
        let needs_profile = self.profile.is_some() || self.server_url.is_none() || needs_user && !has_user;
        let profile = if needs_profile {
            diagnostics.check("profile", Profile::load(self.profile.as_deref()))
        } else {
            Some(Profile::default())
        };

        let trusted = self.trusted(self.server_url.is_none(), diagnostics);
        let validation_key = self.validation_key(diagnostics);
        let profile = profile?;
        let user = needs_user.then(|| self.user(&profile, diagnostics)).flatten();
        let url = match (&self.server_url, &profile.chef_server_url) {
            (Some(url), _) => Some(url.clone()),
            (None, Some(text)) => diagnostics.check("server_url", ServerUrl::parse(text)),
            (None, None) => diagnostics.within("server_url", |diagnostics| {
                diagnostics.reject("is required, unless ~/.chef/credentials or chef_repo stands in for it")
            }),
        };
        let trust = Trust {
            certificates: trusted.clone(),
            system_roots: true,
            anything: self.ssl_verify_mode == Some(VerifyMode::Nobody),
        };
        Some(Access {
            server: Server::new(url?, trust, self.fetch_chef_certificates),
            user,
            validation_key,
            trusted,
            vaults,
        })
    }

    fn user(&self, profile: &Profile, diagnostics: &mut Diagnostics) -> Option<Identity> {
        let (argument, pem) =
            match key_text(["user_key", "user_key_path"], &self.user_key, &self.user_key_path) {
                Some((argument, pem)) => (argument, pem.map(Some)),
                None => ("profile", profile.key()),
            };
        let key = match diagnostics.check(argument, pem) {
            Some(Some(pem)) => {
                diagnostics.add_secret(&local::tidy_pem(&pem));
                diagnostics.check(argument, parse_private_key(&pem))
            }
            Some(None) => diagnostics.within("user_key", |diagnostics| {
                diagnostics.reject("is required to register the node: set user_key_path, a validation key or skip_register, or use ~/.chef/credentials")
            }),
            None => None,
        };
        let Some(name) = self.user_name.clone().or(profile.client_name.clone()) else {
            return diagnostics
                .within("user_name", |diagnostics| diagnostics.reject("is required to register the node"));
        };
        diagnostics.check("user_name", check_name(&name));
        Some(Identity { name, key: key? })
    }

    fn validation_key(&self, diagnostics: &mut Diagnostics) -> Option<String> {
        let (argument, pem) = key_text(
            ["validation_key", "validation_key_path"],
            &self.validation_key,
            &self.validation_key_path,
        )?;
        let checked = pem.and_then(|pem| check_validation_key(&pem).map(|()| local::tidy_pem(&pem)));
        diagnostics.check(argument, checked).inspect(|pem| diagnostics.add_secret(pem))
    }

    /// A server that comes from the profile brings the profile's certificates, as it does for knife.
    pub(super) fn trusted(&self, with_profile: bool, diagnostics: &mut Diagnostics) -> Vec<Certificate> {
        let listed = self
            .trusted_certs
            .iter()
            .enumerate()
            .map(|(index, path)| (ArgumentPath::element("trusted_certs", index), path.as_str()));
        let inherited = (with_profile && local::expand(PROFILE_CERTIFICATES).is_dir())
            .then(|| ("profile".into(), PROFILE_CERTIFICATES));
        let read =
            |(argument, path): (ArgumentPath, &str)| diagnostics.check(argument, read_certificates(path));
        listed.chain(inherited).filter_map(read).flatten().collect()
    }
}

pub fn check_validation_key(pem: &str) -> Result<()> {
    ensure!(!pem.trim().is_empty(), "is empty");
    ensure!(!pem.contains("PUBLIC KEY"), "is a public key; give the private half");
    ensure!(!pem.trim_end().ends_with(".pem"), "is a path, which goes in validation_key_path");
    Ok(())
}

/// A key that is given as text or as a path, with the name of the argument that gave it.
fn key_text(
    names: [&'static str; 2],
    text: &Option<Secret>,
    path: &Option<String>,
) -> Option<(&'static str, Result<String>)> {
    let given = text.as_ref().map(|Secret(text)| (names[0], Ok(text.clone())));
    given.or_else(|| Some((names[1], local::path_of_secret(path.as_ref()?).and_then(local::read_text))))
}

fn read_certificates(path: &str) -> Result<Vec<Certificate>> {
    let Ok(entries) = local::expand(path).read_dir() else {
        return tls::parse_certificates(&local::read_text(path)?)
            .map_err(|error| anyhow::anyhow!("{path} {error}"));
    };
    let mut certificates = Vec::new();
    for entry in entries {
        let file = entry?.path();
        if file.is_file()
            && file.extension().is_some_and(|extension| extension == "crt" || extension == "pem")
        {
            certificates.extend(read_certificates(&file.to_string_lossy())?);
        }
    }
    Ok(certificates)
}
