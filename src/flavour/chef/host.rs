//! Where a product lives on a host, and the scripts that find, install and run it.

use super::arguments::{ChefClient, Product};
use crate::base::Platform;
use crate::base::quote;
use crate::flavour::scripts::{Interpreter, LineEndings, from_inline};
use crate::plan::{Access, Script};

const CLIENT_SH: &str = include_str!("../../../templates/chef/client.sh");
const INSTALL_SH: &str = include_str!("../../../templates/chef/install.sh");
const RUN_SH: &str = include_str!("../../../templates/chef/run.sh");
const CLIENT_PS1: &str = include_str!("../../../templates/chef/client.ps1");
const INSTALL_PS1: &str = include_str!("../../../templates/chef/install.ps1");
const RUN_PS1: &str = include_str!("../../../templates/chef/run.ps1");

#[derive(Clone)]
pub struct Host {
    pub platform: Platform,
    pub product: Product,
    /// Whether we act as root.
    is_privileged: bool,
    /// What every script needs to find the client.
    variables: Vec<(&'static str, String)>,
}

impl Host {
    pub fn new(arguments: &ChefClient, platform: Platform, is_privileged: bool) -> Self {
        let product = arguments.product;
        // A package's revision, as in 18.4.2-1, is not part of what the client reports.
        let version = arguments.version().split(['-', '+']).next().unwrap_or_default();
        let variables = vec![
            ("product", product.to_string()),
            ("program", product.program().into()),
            ("version", version.into()),
            ("client_path", arguments.client_path.clone().unwrap_or_default()),
        ];
        Self { platform, product, is_privileged, variables }
    }

    /// The product's configuration folder.
    pub fn folder(&self) -> &'static str {
        match (self.platform, self.product) {
            (Platform::Unix, Product::Cinc) => "/etc/cinc",
            (Platform::Unix, _) => "/etc/chef",
            (Platform::Windows, Product::Cinc) => "C:/cinc",
            (Platform::Windows, _) => "C:/chef",
        }
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder())
    }

    pub fn private(&self) -> Access {
        let owner = (self.is_privileged && self.platform == Platform::Unix).then(|| "0:0".into());
        Access { mode: Some(0o600), owner, executable: false }
    }

    /// Succeeds if the wanted client is installed.
    pub fn has_client(&self) -> Script {
        self.with_client(&[], "has_client", "Test-Client")
    }

    pub fn install(&self, variables: &[(&str, &str)]) -> Script {
        self.with_client(variables, INSTALL_SH, INSTALL_PS1)
    }

    pub fn run(&self, arguments: &[String]) -> Script {
        let posix = format!("set -- {}\n{RUN_SH}", quote::shell_words(arguments));
        self.with_client(
            &[],
            &posix,
            &format!("$arguments = {}\n{RUN_PS1}", quote::powershell_list(arguments)),
        )
    }

    /// A command of the user's, read as `inline` would be.
    pub fn user_command(&self, text: &String) -> Script {
        let interpreter = Interpreter::usual_on(self.platform);
        from_inline(std::slice::from_ref(text), interpreter, LineEndings::Unix)
    }

    /// Prints the file, if there is one.
    pub fn print(&self, path: &str) -> Script {
        match self.platform {
            Platform::Unix => Script::posix(format!("[ ! -e {0} ] || cat {0}\n", quote::shell(path))),
            Platform::Windows => Script::powershell(format!(
                "if ([IO.File]::Exists({0})) {{ [IO.File]::ReadAllLines({0}) }}",
                quote::powershell(path)
            )),
        }
    }

    pub fn remove(&self, folders: &[String]) -> Script {
        match self.platform {
            Platform::Unix => Script::posix(format!("rm -rf {}\n", quote::shell_words(folders))),
            Platform::Windows => Script::powershell(format!(
                "foreach ($path in {}) {{ if ([IO.Directory]::Exists($path)) {{ [IO.Directory]::Delete($path, $true) }} }}",
                quote::powershell_list(folders)
            )),
        }
    }

    /// The platform's script, behind the variables and the functions that find the client.
    fn with_client(&self, more: &[(&str, &str)], posix: &str, powershell: &str) -> Script {
        let own = self.variables.iter().map(|(name, value)| (*name, value.as_str()));
        let variables: Vec<(&str, &str)> = own.chain(more.iter().copied()).collect();
        match self.platform {
            Platform::Unix => {
                Script::posix(format!("{}{CLIENT_SH}{posix}\n", quote::shell_variables(&variables)))
            }
            Platform::Windows => Script::powershell(format!(
                "{}{CLIENT_PS1}{powershell}\n",
                quote::powershell_variables(&variables)
            )),
        }
    }
}

impl Product {
    /// Cinc's own `chef-client` is a redirector that gives up after an hour.
    pub fn program(self) -> &'static str {
        if self == Product::Cinc { "cinc-client" } else { "chef-client" }
    }
}
