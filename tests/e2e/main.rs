//! Real Terraform and OpenTofu against real servers, each test on a private network.

#![cfg(target_os = "linux")]

mod arguments;
mod changes;
mod chef_install;
mod chef_mock;
mod chef_node;
mod chef_run;
mod chef_server;
mod docs;
mod downloads;
mod driver;
mod driver_settings;
mod error_output;
mod examples;
mod files;
mod hangs;
mod host_keys;
mod host_scripts;
mod inline;
mod inventory;
#[path = "../lab/mod.rs"]
mod lab;
mod load;
mod logins;
mod lost_links;
mod lost_uploads;
mod main_job;
mod outcomes;
mod output;
mod plugin;
mod purge;
#[path = "../../src/base/quote.rs"]
#[allow(dead_code, reason = "the tests need only some of it")]
mod quote;
mod readiness;
mod replacing;
mod routes;
mod saved_inputs;
mod secrets;
mod sources;
mod stack;
mod steps;
mod sudo;
mod unfollowed;
mod unusual_hosts;
mod validation;
mod windows;
mod windows_changes;
mod windows_contract;
mod windows_inline;
mod winrm;
mod winrm_links;
mod workspace;
