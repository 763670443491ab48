//! Terraform and OpenTofu provisioners that turn a new machine into a configured node.
//!
//! The library's interface is [`workspace`], which drives the `terraform` program. Everything else
//! is the `tfboot` program, which [`main`] starts.

#[cfg(test)]
mod architecture;
mod base;
mod cli;
mod engine;
mod flavour;
mod frontend;
mod net;
mod output;
mod plan;
mod provision;
mod schema;
mod transport;
mod ui;
pub mod workspace;

/// Runs the plugin whose file name the program was started under, or else the `tfboot` command.
pub fn main() -> std::process::ExitCode {
    let program = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match frontend::provisioner::flavour_of_file(&program) {
        Some(flavour) => frontend::provisioner::main(flavour),
        None => cli::main(),
    }
}
