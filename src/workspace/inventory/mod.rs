//! The managed resources of a plan or a state, and what is attached to each.
//!
//! An [`Inventory`] lists each [`Resource`]. A resource may have an [`Agent`], and an agent an [`App`].
//! One rule attaches things: the nearest managed resource in Terraform's dependency graph.

mod graph;
mod instances;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::Error;
use crate::output::{MASK, Masker};
use graph::Direction::{Dependencies, Dependents};
use graph::Graph;
use instances::{Instance, Instances};

/// The kinds of machine, and the attribute that holds the cloud's id for one.
const MACHINES: [(&str, &str); 4] = [
    ("aws_instance", "id"),
    ("azurerm_linux_virtual_machine", "id"),
    ("azurerm_windows_virtual_machine", "id"),
    ("google_compute_instance", "instance_id"),
];
const HELPERS: [&str; 2] = ["terraform_data", "null_resource"];

/// The managed resources of all modules, in the order of their addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inventory {
    /// Every one is listed, also those that are attached to another.
    pub resources: Vec<Resource>,
}

/// One instance of a managed resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Resource {
    /// Such as `module.web.aws_instance.app[0]`.
    pub address: String,
    /// Such as `aws_instance`.
    pub r#type: String,
    /// The cloud's id, for a machine that has one already.
    pub instance_id: Option<String>,
    /// The addresses of the `terraform_data` and `null_resource` instances that belong to it.
    pub attached: Vec<String>,
    /// The Coder agents that run on it.
    pub agents: Vec<Agent>,
}

/// A `coder_agent`. What Terraform marks as sensitive is masked.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the resource's attributes")]
pub struct Agent {
    pub address: String,
    pub id: Option<String>,
    pub os: Option<String>,
    pub arch: Option<String>,
    pub dir: Option<String>,
    pub env: BTreeMap<String, String>,
    pub startup_script: Option<String>,
    pub auth: String,
    /// Only with `token` as its `auth`.
    #[serde(skip)]
    pub token: Option<Token>,
    /// Only with any other `auth`.
    pub instance_id: Option<String>,
    pub apps: Vec<App>,
}

/// A `coder_app`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the resource's attributes")]
pub struct App {
    pub address: String,
    pub slug: Option<String>,
    pub display_name: Option<String>,
    pub url: Option<String>,
    pub command: Option<String>,
}

/// An agent's token, which neither `Debug` nor `Serialize` shows.
#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    /// The token itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Inventory {
    /// Reads the output of `terraform show -json`, for a plan or a state, and that of
    /// `terraform graph -type=plan`. [`Workspace::inventory`](super::Workspace::inventory) runs both.
    pub fn new(show_json: &str, graph_dot: &str, secrets: &[String]) -> Result<Self, Error> {
        // A warning about Terraform's own settings may come first.
        let json = show_json.lines().find(|line| line.starts_with("{\"")).unwrap_or(show_json);
        let json: Value =
            serde_json::from_str(json).map_err(Error::io("cannot read the answer of terraform show"))?;
        let values = json.get("planned_values").unwrap_or(&json["values"]);
        let instances = Instances::new(&values["root_module"], Graph::parse(graph_dot));
        let of_kind = |kind: &'static str| {
            instances.all.iter().enumerate().filter(move |(_, instance)| instance.kind == kind)
        };

        let tokens = of_kind("coder_agent").filter_map(|(_, agent)| agent.text("token").map(str::to_owned));
        let shown = Shown(Masker::new(&tokens.chain(secrets.iter().cloned()).collect::<Vec<_>>()));
        let mut resources: Vec<Resource> =
            instances.all.iter().map(|instance| shown.resource(instance)).collect();

        let is_machine = |kind: &str| MACHINES.iter().any(|(machine, _)| *machine == kind);
        let is_coder = |kind: &str| kind.starts_with("coder_");
        for helper in instances.all.iter().filter(|instance| HELPERS.contains(&instance.kind)) {
            // Machines of other clouds are not known by their kind.
            let other = || {
                instances.nearest(helper, Dependencies, |kind| !HELPERS.contains(&kind) && !is_coder(kind))
            };
            if let Some(machine) = instances.nearest(helper, Dependencies, is_machine).or_else(other) {
                resources[machine].attached.push(shown.0.mask(helper.address).into());
            }
        }

        let mut agents: BTreeMap<usize, Agent> =
            of_kind("coder_agent").map(|(index, agent)| (index, shown.agent(agent))).collect();
        let by_id: HashMap<&str, usize> =
            of_kind("coder_agent").filter_map(|(index, agent)| Some((agent.text("id")?, index))).collect();
        let agent_of = |part: &Instance<'_>| match part.text("agent_id") {
            Some(id) => by_id.get(id).copied(),
            // In a plan the id is not known yet.
            None => instances.nearest(part, Dependencies, |kind| kind == "coder_agent"),
        };
        for (_, app) in of_kind("coder_app") {
            agent_of(app)
                .and_then(|index| agents.get_mut(&index))
                .into_iter()
                .for_each(|agent| agent.apps.push(shown.app(app)));
        }
        let links = of_kind("coder_agent_instance")
            .filter_map(|(_, link)| Some((agent_of(link)?, shown.text(link, "instance_id"))));
        let given_ids: HashMap<usize, Option<String>> = links.collect();
        for (index, mut agent) in agents {
            let Some(host) = instances.nearest(&instances.all[index], Dependents, |kind| !is_coder(kind))
            else {
                continue;
            };
            if agent.auth != "token" {
                agent.instance_id = given_ids.get(&index).unwrap_or(&resources[host].instance_id).clone();
            }
            resources[host].agents.push(agent);
        }
        Ok(Self { resources })
    }
}

/// Reads attributes as they may be shown.
struct Shown(Masker);

impl Shown {
    fn text(&self, instance: &Instance<'_>, name: &str) -> Option<String> {
        let text = instance.text(name)?;
        Some(if instance.json["sensitive_values"][name] == true {
            MASK.into()
        } else {
            self.0.mask(text).into()
        })
    }

    fn resource(&self, instance: &Instance<'_>) -> Resource {
        let id = MACHINES
            .iter()
            .find(|(kind, _)| *kind == instance.kind)
            .and_then(|(_, name)| self.text(instance, name));
        Resource {
            address: self.0.mask(instance.address).into(),
            r#type: instance.kind.into(),
            instance_id: id,
            ..Resource::default()
        }
    }

    fn agent(&self, agent: &Instance<'_>) -> Agent {
        let (text, sensitive) = (|name| self.text(agent, name), &agent.json["sensitive_values"]["env"]);
        let variable = |(name, value): (&String, &Value)| {
            let value = if *sensitive == true || sensitive[name] == true {
                MASK.into()
            } else {
                self.0.mask(value.as_str()?).into()
            };
            Some((name.clone(), value))
        };
        let auth = agent.text("auth").unwrap_or("token");
        Agent {
            address: self.0.mask(agent.address).into(),
            id: text("id"),
            os: text("os"),
            arch: text("arch"),
            dir: text("dir"),
            env: agent.json["values"]["env"].as_object().into_iter().flatten().filter_map(variable).collect(),
            startup_script: text("startup_script"),
            auth: auth.into(),
            token: agent.text("token").filter(|_| auth == "token").map(|token| Token(token.into())),
            ..Agent::default()
        }
    }

    fn app(&self, app: &Instance<'_>) -> App {
        let text = |name| self.text(app, name);
        App {
            address: self.0.mask(app.address).into(),
            slug: text("slug"),
            display_name: text("display_name"),
            url: text("url"),
            command: text("command"),
        }
    }
}
