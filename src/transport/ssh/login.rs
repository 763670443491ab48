//! Authentication: the key, the password, keyboard-interactive, the agent, then nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Challenge};
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{HashAlg, PrivateKeyWithHashAlg, PublicKey};
use russh::{MethodKind, MethodSet, Signer};

use super::client::{Agent, Client};
use super::credentials::Credentials;
use crate::base::Secret;
use crate::base::local;
use crate::transport::{Refusal, RefusalKind};

/// A server that keeps asking wants something other than the password.
const MOST_CHALLENGES: usize = 3;

pub async fn authenticate(
    client: &mut Client,
    user: &str,
    credentials: &Credentials,
    next_agent_key: &AtomicUsize,
) -> Result<(), Refusal> {
    let mut login = Login {
        client,
        user,
        credentials,
        next_agent_key,
        offered: None,
        passed_one: false,
        password_was_refused: false,
        agent_fault: None,
    };
    let mut result = login.try_each_method().await;
    // A server that wants two methods may want them in another order.
    if login.passed_one && matches!(result, Ok(false)) {
        result = login.try_each_method().await;
    }
    match result {
        Ok(true) => Ok(()),
        _ => Err(login.refusal().await),
    }
}

struct Login<'a> {
    client: &'a mut Client,
    user: &'a str,
    credentials: &'a Credentials,
    next_agent_key: &'a AtomicUsize,
    /// Unknown until the first refusal: asking first would cost a round trip.
    offered: Option<MethodSet>,
    passed_one: bool,
    password_was_refused: bool,
    agent_fault: Option<String>,
}

impl Login<'_> {
    async fn try_each_method(&mut self) -> Result<bool> {
        Ok(self.with_key().await?
            || self.with_password().await?
            || self.with_challenges().await?
            || self.with_agent().await?
            || self.with_nothing().await?)
    }

    fn allows(&self, method: MethodKind) -> bool {
        self.offered.as_ref().is_none_or(|offered| offered.contains(&method))
    }

    fn accepted(&mut self, result: AuthResult) -> bool {
        let AuthResult::Failure { remaining_methods, partial_success } = result else {
            return true;
        };
        self.passed_one |= partial_success;
        if !remaining_methods.is_empty() {
            self.offered = Some(remaining_methods);
        }
        false
    }

    /// The signature hashes to try. `None` is the only one of most keys, and SHA-1 for RSA.
    async fn hashes(&self, key: &KeyData) -> Result<Vec<Option<HashAlg>>> {
        if !key.is_rsa() {
            return Ok(vec![None]);
        }
        let announced = self.client.handle.best_supported_rsa_hash().await?;
        Ok(announced.map_or(vec![Some(HashAlg::Sha256), None], |hash| vec![hash]))
    }

    async fn with_key(&mut self) -> Result<bool> {
        let Some(key) = self.credentials.key.as_ref().filter(|_| self.allows(MethodKind::PublicKey)) else {
            return Ok(false);
        };
        let public = key.public_key().key_data();
        let certificate =
            self.credentials.certificate.as_ref().filter(|signed| signed.public_key() == public);
        for certificate in certificate.map(Some).into_iter().chain([None]) {
            for hash in self.hashes(public).await? {
                let (handle, key) = (&mut self.client.handle, PrivateKeyWithHashAlg::new(key.clone(), hash));
                let result = match certificate {
                    Some(signed) => handle.authenticate_openssh_cert(self.user, key, signed.clone()).await?,
                    None => handle.authenticate_publickey_direct(self.user, key).await?,
                };
                if self.accepted(result) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn password_for(&self, method: MethodKind) -> Option<String> {
        let Secret(password) = self.credentials.password.as_ref()?;
        let is_spared = self.password_was_refused && self.credentials.spares_password;
        (self.allows(method) && !is_spared).then(|| password.clone())
    }

    /// A method that the host does not take yet has not tested the password.
    fn password_accepted(&mut self, method: MethodKind, result: AuthResult) -> bool {
        if let AuthResult::Failure { remaining_methods, partial_success: false } = &result {
            self.password_was_refused |= remaining_methods.contains(&method);
        }
        self.accepted(result)
    }

    async fn with_password(&mut self) -> Result<bool> {
        let Some(password) = self.password_for(MethodKind::Password) else {
            return Ok(false);
        };
        let result = self.client.handle.authenticate_password(self.user, password).await?;
        Ok(self.password_accepted(MethodKind::Password, result))
    }

    async fn with_challenges(&mut self) -> Result<bool> {
        let Some(password) = self.password_for(MethodKind::KeyboardInteractive) else {
            return Ok(false);
        };
        let handle = &mut self.client.handle;
        let mut challenge = handle.authenticate_keyboard_interactive_start(self.user, None).await?;
        for _ in 0..=MOST_CHALLENGES {
            challenge = match challenge {
                Challenge::Success => return Ok(true),
                Challenge::Failure { remaining_methods, partial_success } => {
                    let result = AuthResult::Failure { remaining_methods, partial_success };
                    return Ok(self.password_accepted(MethodKind::KeyboardInteractive, result));
                }
                Challenge::InfoRequest { prompts, .. } => {
                    let answers = vec![password.clone(); prompts.len()];
                    handle.authenticate_keyboard_interactive_respond(answers).await?
                }
            };
        }
        anyhow::bail!("the host keeps asking")
    }

    async fn with_agent(&mut self) -> Result<bool> {
        if !self.credentials.agent || !self.allows(MethodKind::PublicKey) {
            return Ok(false);
        }
        let listed = async {
            let mut agent = self.client.shared.agent(false).await?;
            anyhow::Ok((agent.request_identities().await?, agent))
        };
        let (identities, agent) = match listed.await {
            Ok(listed) => listed,
            Err(error) => {
                self.agent_fault = Some(format!("cannot use the SSH agent: {error}"));
                return Ok(false);
            }
        };
        let mut agent = AgentSigner { agent, held: identities.clone() };
        let identities = self.in_order(identities);
        for _ in 0..identities.len() {
            let identity = &identities[self.next_agent_key.load(Relaxed) % identities.len()];
            for hash in self.hashes(key_of(identity)).await? {
                let handle = &mut self.client.handle;
                let result = match identity.clone() {
                    AgentIdentity::PublicKey { key, .. } => {
                        handle.authenticate_publickey_with(self.user, key, hash, &mut agent).await
                    }
                    AgentIdentity::Certificate { certificate, .. } => {
                        handle.authenticate_certificate_with(self.user, certificate, hash, &mut agent).await
                    }
                };
                // An agent that will not sign with this key must not be asked for it for ever.
                let result = result.inspect_err(|_| _ = self.next_agent_key.fetch_add(1, Relaxed))?;
                if self.accepted(result) {
                    return Ok(true);
                }
            }
            if !self.client.is_open() {
                break;
            }
            self.next_agent_key.fetch_add(1, Relaxed);
        }
        Ok(false)
    }

    /// The key of our `certificate` first, then the one that `agent_identity` names.
    fn in_order(&self, mut identities: Vec<AgentIdentity>) -> Vec<AgentIdentity> {
        if let Some(name) = &self.credentials.agent_identity {
            let named_key = key_in_file(name);
            identities.sort_by_key(|identity| {
                let (AgentIdentity::PublicKey { comment, .. } | AgentIdentity::Certificate { comment, .. }) =
                    identity;
                (named_key.as_ref() != Some(key_of(identity)), comment != name, !comment.ends_with(name))
            });
        }
        if let Some(certificate) = self.credentials.certificate.clone()
            && identities.iter().any(|identity| key_of(identity) == certificate.public_key())
        {
            identities.insert(0, AgentIdentity::Certificate { certificate, comment: String::new() });
        }
        identities
    }

    /// Some servers need no credentials, and the others then say what they take.
    async fn with_nothing(&mut self) -> Result<bool> {
        let result = self.client.handle.authenticate_none(self.user).await?;
        Ok(self.accepted(result))
    }

    async fn refusal(self) -> Refusal {
        let Credentials { key, password, agent, .. } = self.credentials;
        let Some(offered) = &self.offered else {
            return RefusalKind::Login
                .because(format_args!("during the login, {}", self.client.shared.why_ended().await));
        };
        let offered: Vec<&str> = offered.iter().map(<&str>::from).collect();
        let mut reason = format!("login refused for {}; the host takes {}", self.user, offered.join(", "));
        if self.passed_one {
            reason += " as a further step";
        }
        if let Some(fault) = &self.agent_fault {
            reason += &format!("; {fault}");
        }
        let can_ever_work = key.is_some() || password.is_some() || *agent && self.agent_fault.is_none();
        self.client.log_out().await;
        if can_ever_work {
            RefusalKind::Login.because(reason)
        } else {
            RefusalKind::Fatal.because(reason + "; set private_key or password in the connection block")
        }
    }
}

/// Lets the agent sign for a certificate of which it holds only the key.
struct AgentSigner {
    agent: Agent,
    held: Vec<AgentIdentity>,
}

impl Signer for AgentSigner {
    type Error = <Agent as Signer>::Error;

    async fn auth_sign(
        &mut self,
        identity: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        let held = self.held.iter().find(|held| key_of(held) == key_of(identity));
        self.agent.auth_sign(held.unwrap_or(identity), hash, data).await
    }
}

fn key_of(identity: &AgentIdentity) -> &KeyData {
    match identity {
        AgentIdentity::PublicKey { key, .. } => key.key_data(),
        AgentIdentity::Certificate { certificate, .. } => certificate.public_key(),
    }
}

fn key_in_file(path: &str) -> Option<KeyData> {
    let read = |path: &str| {
        let text = local::read_text(path).ok()?;
        let private = || russh::keys::decode_secret_key(&text, None).map(|key| key.public_key().clone());
        let key = PublicKey::from_openssh(text.trim()).ok().or_else(|| private().ok())?;
        Some(key.key_data().clone())
    };
    read(path).or_else(|| read(&format!("{path}.pub")))
}
