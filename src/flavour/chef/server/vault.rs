//! Grants and revokes chef-vault items.
//!
//! An item's secret is stored once per reader, encrypted for that reader, in `ITEM_keys` or, in
//! sparse mode, in `ITEM_key_NAME`. The item itself is never touched.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use hyper::{Method, StatusCode};
use rsa::PublicKey;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::api::Server;
use super::signing::Identity;

/// The fields of `ITEM_keys` that are not readers.
pub const RESERVED_NAMES: [&str; 5] = ["id", "admins", "clients", "search_query", "mode"];
const ROUNDS: u32 = 12;
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub vault: String,
    pub name: String,
}

impl Item {
    fn keys_path(&self) -> String {
        format!("data/{}/{}_keys", self.vault, self.name)
    }

    fn sparse_id(&self, reader: &str) -> String {
        format!("{}_key_{reader}", self.name)
    }

    fn sparse_path(&self, reader: &str) -> String {
        format!("data/{}/{}", self.vault, self.sparse_id(reader))
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.vault, self.name)
    }
}

/// A vault admin's changes to one client's access.
pub struct VaultAdmin<'a> {
    pub server: &'a mut Server,
    pub user: &'a Identity,
    pub client: &'a str,
}

impl VaultAdmin<'_> {
    /// Fails unless every item could be granted.
    pub async fn check(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            let keys = self.keys(item).await?;
            self.secret(item, &keys).await?;
        }
        Ok(())
    }

    pub async fn grant(&mut self, items: &[Item], key: &PublicKey) -> Result<()> {
        self.settle(items, Some(key)).await
    }

    /// Items that are gone are passed over. The secret is not rotated.
    pub async fn revoke(&mut self, items: &[Item]) -> Result<()> {
        self.settle(items, None).await
    }

    /// The server has no conditional write. Runs on this machine take turns; one elsewhere may
    /// overwrite us, so each change is read back after a pause and made again if it is gone.
    async fn settle(&mut self, items: &[Item], key: Option<&PublicKey>) -> Result<()> {
        let mut unsettled: Vec<&Item> = items.iter().collect();
        for round in 1..=ROUNDS {
            if unsettled.is_empty() {
                return Ok(());
            }
            let mut written = Vec::new();
            for item in unsettled {
                let _turn = take_turn(&format!("{}{item}", self.server.url)).await;
                let started = Instant::now();
                written.push((item, self.update(item, key).await?, started.elapsed()));
            }
            // Long enough for a rival that read before our write to have made its own.
            let slowest = written.iter().map(|(_, _, took)| *took).max().unwrap_or_default();
            sleep(
                (slowest * 2 + Duration::from_millis(50)).mul_f64(1.0 + fastrand::f64() * f64::from(round)),
            )
            .await;
            unsettled = Vec::new();
            for (item, field, _) in written {
                let keys = self.server.get(self.user, item.keys_path()).await?.unwrap_or_default();
                if lists(&keys["clients"], self.client) != key.is_some() || keys[self.client] != field {
                    unsettled.push(item);
                }
            }
        }
        match unsettled.first() {
            Some(item) => {
                bail!("Cannot update the vault item {item}\nOthers overwrote the change {ROUNDS} times.")
            }
            None => Ok(()),
        }
    }

    /// Writes the change once. Returns what the client's field in `ITEM_keys` should now be.
    async fn update(&mut self, item: &Item, key: Option<&PublicKey>) -> Result<Value> {
        let mut keys = match key {
            Some(_) => self.keys(item).await?,
            None => match self.server.get(self.user, item.keys_path()).await? {
                Some(keys) => keys,
                None => return Ok(Value::Null),
            },
        };
        ensure!(
            !lists(&keys["admins"], self.client),
            "Cannot change the vault item {item}\n{} is the name of one of its admins, whose key would be lost.",
            self.client
        );
        let before = keys.clone();
        let mut field = match key {
            Some(key) => {
                json!(BASE64_STANDARD.encode(key.pkcs1v15_encrypt(&self.secret(item, &keys).await?)?))
            }
            None => Value::Null,
        };
        if keys["mode"] == "sparse" {
            self.store_sparse(item, field.take()).await?;
        }

        let fields = keys.as_object_mut().with_context(|| format!("{item} is not a vault item"))?;
        let mut clients = fields.get("clients").and_then(Value::as_array).cloned().unwrap_or_default();
        clients.retain(|name| name != self.client);
        clients.extend(key.map(|_| json!(self.client)));
        fields.insert("clients".into(), clients.into());
        match &field {
            Value::Null => fields.shift_remove(self.client),
            _ => fields.insert(self.client.into(), field.clone()),
        };
        if keys != before {
            self.server.call(self.user, Method::PUT, item.keys_path(), Some(&keys)).await?.success()?;
        }
        Ok(field)
    }

    async fn store_sparse(&mut self, item: &Item, field: Value) -> Result<()> {
        if field.is_null() {
            return self.server.delete(self.user, item.sparse_path(self.client)).await.map(drop);
        }
        let record = json!({"id": item.sparse_id(self.client), self.client: field});
        let mut reply =
            self.server.call(self.user, Method::POST, format!("data/{}", item.vault), Some(&record)).await?;
        if reply.status == StatusCode::CONFLICT {
            reply = self
                .server
                .call(self.user, Method::PUT, item.sparse_path(self.client), Some(&record))
                .await?;
        }
        reply.success().map(drop)
    }

    async fn keys(&mut self, item: &Item) -> Result<Value> {
        let keys = self.server.get(self.user, item.keys_path()).await?;
        keys.with_context(|| {
            format!("The vault item {item} does not exist\nThe server has no {}.", item.keys_path())
        })
    }

    async fn secret(&mut self, item: &Item, keys: &Value) -> Result<Vec<u8>> {
        let name = &self.user.name;
        let sparse = if keys["mode"] == "sparse" {
            self.server.get(self.user, item.sparse_path(name)).await?
        } else {
            None
        };
        let decrypt = || {
            let encoded: String =
                sparse.as_ref().unwrap_or(keys)[name].as_str()?.split_whitespace().collect();
            self.user.key.pkcs1v15_decrypt(&BASE64_STANDARD.decode(encoded).ok()?).ok()
        };
        decrypt().with_context(|| {
            format!("{name} cannot read the vault item {item}\nOne of its admins must run: knife vault update {} {} -A {name}", item.vault, item.name)
        })
    }
}

fn lists(names: &Value, name: &str) -> bool {
    names.as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
}

/// Locks a file named after the item, until the result is dropped. Without the lock, reading
/// back still protects the change.
async fn take_turn(item: &str) -> Option<File> {
    let path =
        std::env::temp_dir().join(format!("tfboot-vault-{}.lock", hex::encode(&Sha256::digest(item)[..12])));
    let file = File::create_new(&path).or_else(|_| File::open(&path)).ok()?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) && Instant::now() < deadline {
        sleep(Duration::from_millis(fastrand::u64(2..20))).await;
    }
    Some(file)
}
