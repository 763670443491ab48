//! Gives a machine its client and node on the server, and takes them away.

use anyhow::{Context, Result, ensure};
use hyper::{Method, StatusCode};
use rsa::PublicKey;
use rsa::pkcs8::{EncodePublicKey, LineEnding};
use serde_json::{Map, Value, json};

use super::api::{Call, Reply, Server};
use super::signing::{Identity, parse_public_key};

/// What the node is to be.
pub struct Node {
    pub name: String,
    pub environment: String,
    pub run_list: Vec<String>,
    pub tags: Vec<String>,
    pub attributes: Map<String, Value>,
    /// The policy's name and group.
    pub policy: Option<(String, String)>,
}

/// What the server holds under a name.
pub struct Records {
    pub client: Option<Client>,
    pub node: Option<Value>,
}

pub struct Client {
    /// `None` for a client without a default key.
    pub key: Option<PublicKey>,
}

/// A user's dealings with the records of one name.
pub struct Registrar<'a> {
    pub server: &'a mut Server,
    pub user: &'a Identity,
    pub name: &'a str,
}

impl Registrar<'_> {
    fn client_path(&self) -> String {
        format!("clients/{}", self.name)
    }

    fn node_path(&self) -> String {
        format!("nodes/{}", self.name)
    }

    pub async fn look_up(&mut self) -> Result<Records> {
        let client = self.look_up_client().await?;
        Ok(Records { client, node: self.server.get(self.user, self.node_path()).await? })
    }

    async fn look_up_client(&mut self) -> Result<Option<Client>> {
        let Some(mut record) = self.server.get(self.user, self.client_path()).await? else {
            return Ok(None);
        };
        // API 0 has the key in the client, and API 1 beside it.
        if !record["public_key"].is_string() {
            let keys = format!("{}/keys/default", self.client_path());
            record = self.server.get(self.user, keys).await?.unwrap_or_default();
        }
        Ok(Some(Client { key: record["public_key"].as_str().and_then(parse_public_key) }))
    }

    pub async fn create_client(&mut self, key: &PublicKey) -> Result<()> {
        let reply = self.send_client(Method::POST, "clients".into(), key).await?;
        if reply.status != StatusCode::CONFLICT {
            return reply.success().map(drop);
        }
        let existing = self.look_up_client().await?.and_then(|client| client.key);
        ensure!(existing.as_ref() == Some(key), "The name {} was just taken by another machine", self.name);
        Ok(())
    }

    /// Swaps the key in one request, so a refusal destroys nothing and the client keeps its
    /// rights over its node.
    pub async fn replace_key(&mut self, key: &PublicKey) -> Result<()> {
        self.send_client(Method::PUT, self.client_path(), key).await?.success().map(drop)
    }

    /// Deletes the keys other than the default one, which would let the old machine back in.
    pub async fn delete_further_keys(&mut self) -> Result<()> {
        let keys = format!("{}/keys", self.client_path());
        // Servers with one key per client answer this in all manner of ways.
        let listed = self.server.get(self.user, keys.clone()).await.ok().flatten().unwrap_or_default();
        let names = listed.as_array().into_iter().flatten().filter_map(|key| key["name"].as_str());
        for name in names.filter(|name| *name != "default") {
            self.server.delete(self.user, format!("{keys}/{name}")).await?;
        }
        Ok(())
    }

    async fn send_client(&mut self, method: Method, resource: String, key: &PublicKey) -> Result<Reply> {
        let pem = key.to_public_key_pem(LineEnding::LF)?;
        let record = json!({"name": self.name, "validator": false, "public_key": pem});
        // Under API 1, a PUT must not hold a key, and chef-zero drops that of a POST.
        self.server
            .send(Call { signer: self.user, method, resource, body: Some(&record), api_version: 0 })
            .await
    }

    /// Saves `record` in place of `existing`. The client does that, since only the node's creator
    /// may update it after a run.
    pub async fn save_node(
        &mut self,
        client: &Identity,
        record: Value,
        existing: Option<&Value>,
    ) -> Result<()> {
        let Some(existing) = existing else {
            let reply = self.server.call(client, Method::POST, "nodes".into(), Some(&record)).await?;
            return match reply.status {
                StatusCode::CONFLICT => {
                    self.server.call(client, Method::PUT, self.node_path(), Some(&record)).await?.success()
                }
                _ => reply.success(),
            }
            .map(drop);
        };
        let reply = self.server.call(client, Method::PUT, self.node_path(), Some(&record)).await?;
        if reply.status != StatusCode::FORBIDDEN {
            return reply.success().map(drop);
        }

        // The node is someone else's, so the client makes it anew.
        self.server.delete(self.user, self.node_path()).await?;
        let created = self.server.call(client, Method::POST, "nodes".into(), Some(&record)).await;
        let Err(error) = created.and_then(Reply::success) else {
            return Ok(());
        };
        let restored = self.server.call(self.user, Method::POST, "nodes".into(), Some(existing)).await;
        restored
            .and_then(Reply::success)
            .with_context(|| format!("{error:#}\nThe old node could not be put back"))?;
        Err(error)
    }

    /// Undoes a registration whose key never reached the host, as far as `before` allows.
    pub async fn restore(&mut self, before: &Records, ours: &PublicKey) -> Result<()> {
        let current = self.look_up_client().await?.and_then(|client| client.key);
        if current.as_ref() != Some(ours) {
            return Ok(());
        }
        // The old machine's way in comes first.
        match &before.client {
            Some(Client { key: Some(key) }) => self.replace_key(key).await?,
            Some(Client { key: None }) => {}
            None => drop(self.server.delete(self.user, self.client_path()).await?),
        }
        let Some(node) = &before.node else {
            return self.server.delete(self.user, self.node_path()).await.map(drop);
        };
        let mut reply = self.server.call(self.user, Method::PUT, self.node_path(), Some(node)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            reply = self.server.call(self.user, Method::POST, "nodes".into(), Some(node)).await?;
        }
        reply.success().map(drop)
    }

    /// Returns whether there was anything to remove.
    pub async fn remove(&mut self) -> Result<bool> {
        let had_node = self.server.delete(self.user, self.node_path()).await?;
        let had_client = self.server.delete(self.user, self.client_path()).await?;
        if !had_node && !had_client {
            // A mistyped organization answers 404 too.
            self.server.call(self.user, Method::GET, "nodes".into(), None).await?.success()?;
        }
        Ok(had_node || had_client)
    }
}

impl Node {
    /// The record of a node that knows nothing but its configuration.
    pub fn new_record(&self) -> Value {
        let blank = json!({"json_class": "Chef::Node", "chef_type": "node", "normal": {}, "default": {}, "override": {}, "automatic": {}});
        self.applied_to(&blank)
    }

    /// A saved record in which what the configuration gives has replaced what was there. The
    /// client would add to the saved lists instead.
    pub fn applied_to(&self, saved: &Value) -> Value {
        let mut record = if saved.is_object() { saved.clone() } else { json!({}) };
        let qualified =
            |item: &String| if item.ends_with(']') { item.clone() } else { format!("recipe[{item}]") };
        record["name"] = json!(self.name);
        record["chef_environment"] = json!(self.environment);
        record["run_list"] = self.run_list.iter().map(qualified).collect();
        let mut attributes = self.attributes.clone();
        // In first-boot.json these are settings, which the client does not save as attributes.
        attributes.retain(|name, _| {
            !["recipes", "chef_environment", "policy_name", "policy_group"].contains(&name.as_str())
        });
        if !self.tags.is_empty() {
            attributes.insert("tags".into(), json!(self.tags));
        }
        overwrite(&mut record["normal"], attributes.into());
        match (&self.policy, record.as_object_mut()) {
            (Some((name, group)), Some(fields)) => {
                fields.extend([("policy_name".into(), json!(name)), ("policy_group".into(), json!(group))])
            }
            (None, Some(fields)) => fields.retain(|name, _| !name.starts_with("policy_")),
            (_, None) => {}
        }
        record
    }
}

/// Objects are merged, so that what cookbooks have saved beside a given key stays.
fn overwrite(saved: &mut Value, given: Value) {
    match (saved, given) {
        (Value::Object(saved), Value::Object(given)) => {
            for (name, member) in given {
                overwrite(saved.entry(name).or_insert(Value::Null), member);
            }
        }
        (saved, given) => *saved = given,
    }
}
