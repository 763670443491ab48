//! The closest thing to Windows: real PowerShell 7 behind a stand-in listener or real OpenSSH.

use super::Host;

pub const WINRM_PORT: u16 = 2285;
pub const WINDOWS_PASSWORD: &str = "Pässw0rd <&>";

impl Host {
    /// Installs PowerShell and the stand-ins. The folder `C:` is then in `/root`.
    pub fn become_windows(&self) {
        self.write_program("/usr/local/bin/windows", include_str!("../fixtures/windows/programs"));
        self.sh("cd /usr/local/bin; for name in powershell cmd icacls taskkill msiexec; do ln -s windows $name.exe; done; ln -s windows powershell");
        let boot_time = "function Get-CimInstance { @{ LastBootUpTime = [datetime]::new([IO.File]::ReadAllText('/run/boot_id').Length * 1e12) } }";
        self.write("/opt/modules/Cim/Cim.psm1", boot_time);
        let access = "function Get-Acl($LiteralPath) {
            $owner, $mode = (stat -L -c '%U %a' $LiteralPath).Split(' ')
            @{ Owner = $owner; Sddl = if ($mode -like '*00') { 'D:PAI(A;;FA;;;SY)(A;;FA;;;BA)' } else { 'D:(A;ID;FR;;;BU)' } }
        }";
        self.write("/opt/modules/Acl/Acl.psm1", access);
        self.write("/opt/listener.py", include_str!("../fixtures/windows/listener.py"));
        let users = [":Administrator", "CORP:deploy", ":déploy@corp.lab.invalid"];
        self.write("/opt/users", users.map(|user| format!("{user}:{WINDOWS_PASSWORD}\n")).concat());
    }

    /// `settings` are members of a JSON object; the listener lists them.
    pub fn start_winrm(&self, port: u16, settings: &str) {
        let environment = "NTLM_USER_FILE=/opt/users PYTHONUTF8=1";
        self.start(
            &format!(
                "env -C /root {environment} /mnt/python/bin/python /opt/listener.py {port} '{{{settings}}}'"
            ),
            port,
        );
    }

    /// Takes the list of the requests that a listener has had.
    pub fn winrm_requests(&self, port: u16) -> Vec<String> {
        let path = format!("/srv/requests-{port}");
        self.sh(&format!("touch {path}; cat {path}; rm {path}")).lines().map(str::to_owned).collect()
    }
}

pub fn winrm_login(port: u16) -> String {
    format!("type = \"winrm\"\nhost = \"127.0.0.1\"\nport = {port}\npassword = \"{WINDOWS_PASSWORD}\"\n")
}
