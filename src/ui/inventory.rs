//! Prints an inventory.

use super::printer::say;
use crate::workspace::inventory::Inventory;

pub fn print(inventory: &Inventory, as_json: bool) {
    if as_json {
        return say(serde_json::json!(inventory));
    }
    let with = |words: &[&Option<String>]| -> String {
        words.iter().copied().flatten().flat_map(|word| ["  ", word]).collect()
    };
    let attached: std::collections::HashSet<&String> = inventory
        .resources
        .iter()
        .flat_map(|resource| {
            let agents = resource
                .agents
                .iter()
                .flat_map(|agent| agent.apps.iter().map(|app| &app.address).chain([&agent.address]));
            resource.attached.iter().chain(agents)
        })
        .collect();
    // What is attached shows under its machine.
    for resource in inventory
        .resources
        .iter()
        .filter(|resource| !attached.contains(&resource.address) || !resource.agents.is_empty())
    {
        say(format_args!("{}{}", resource.address, with(&[&resource.instance_id])));
        for address in &resource.attached {
            say(format_args!("  {address}"));
        }
        for agent in &resource.agents {
            say(format_args!(
                "  {}{}  auth: {}{}",
                agent.address,
                with(&[&agent.os, &agent.arch]),
                agent.auth,
                with(&[&agent.instance_id])
            ));
            for app in &agent.apps {
                say(format_args!("    {}{}", app.address, with(&[&app.url])));
            }
        }
    }
}
