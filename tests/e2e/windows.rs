//! The Windows platform: secrets, limits, reboots, Chef, and the syntax that we send.

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::chef_node::{NODE, VALIDATOR};
use crate::lab::chef::{CLIENT, registration};
use crate::lab::web::{Response, Web, ok};
use crate::lab::windows::{WINRM_PORT, winrm_login};
use crate::lab::{Lab, SSH_PORT, Tool, check_each, hcl};
use crate::winrm::setting;

const ADMINISTRATORS_ONLY: &str = "/inheritance:r /grant:r *S-1-5-32-544:F *S-1-5-18:F";

/// A script that the stand-in `msiexec` runs as if it were the package.
fn package(folder: &str, program: &str, code: i32) -> String {
    format!(
        "mkdir -p '/root/{folder}'; cd '/root/{folder}'; cat >{program} <<'END'\n{CLIENT}END\nchmod 755 {program}; exit {code}\n"
    )
}

fn installer() -> Web {
    let install = package("C:/opscode/chef/bin", "chef-client.bat", 0);
    let hash = hex::encode(Sha256::digest(&install));
    Web::new(move |request| match request.target.split('?').next().unwrap() {
        "/install.ps1" => ok(format!(
            "function Get-ProjectMetadata($project, $channel, $version, $license_id) {{\n\
             Write-Host $project $channel $version ([Net.ServicePointManager]::SecurityProtocol) $license_id\n\
             @{{ url = 'http://{}/chef.msi'; sha256 = '{hash}' }}\n}}",
            request.headers["host"]
        )),
        "/chef.msi" => ok(install.clone()),
        _ => Response::Status(404, Vec::new()),
    })
}

#[test]
fn chef_installs_registers_and_runs_with_terraform_and_opentofu() {
    check_each([Tool::Terraform, Tool::OpenTofu], |tool| {
        let (mut lab, host) = setting(Lab::new(), "");
        lab.tool = tool;
        let (server, installer) = (lab.goiardi(), installer());
        let arguments = format!(
            r#"
                {}
                version       = "18"
                secret_key    = "bag"
                installer_url = "{}"
            "#,
            registration("win-1"),
            installer.url("/install.ps1")
        );
        lab.chef(&winrm_login(WINRM_PORT), &arguments)
            .succeeds()
            .says("chef stable 18 Tls12")
            .says("Client finished");
        assert_eq!(
            host.chef_arguments(1),
            "/root/C:/opscode/chef/bin/chef-client.bat -j C:/chef/first-boot.json -E _default"
        );
        assert_eq!(host.chef_settings("/root/C:/chef/client.rb")["client_key"], "C:/chef/client.pem");
        assert_eq!(server.ask("api(:get, '/nodes').keys")[0], "win-1");

        // Each was still empty when it got its access list.
        let acls = host.read("/srv/acls");
        check_each(["client.pem", "client.rb", "encrypted_data_bag_secret"], |name| {
            assert!(acls.contains(&format!("{name} 0 {ADMINISTRATORS_ONLY}\n")), "{acls}");
        });
        assert!(
            acls.contains("chef 0 /inheritance:r")
                && acls.lines().all(|line| line.contains(" 0 /inheritance:r")),
            "{acls}"
        );
        lab.chef(&winrm_login(WINRM_PORT), &arguments).succeeds().says("keeps its key").says("not needed");
        let acls = host.read("/srv/acls");
        assert!(acls.contains(" /setowner *S-1-5-32-544\n") && acls.contains(" /reset\n"), "{acls}");
        assert_eq!(host.leftovers(), "");
    });
}

#[test]
fn an_msi_is_checked_by_its_hash_its_status_and_its_result() {
    let (lab, host) = Lab::with_host();
    host.become_windows();
    let msi = |code| package("C:/cinc-project/cinc/bin", "cinc-client.bat", code);
    let mirror = Web::new(move |request| ok(msi(request.target[1..].parse().unwrap())));
    let apply = |more: &str| {
        let arguments = format!(
            r#"
                {NODE}
                {VALIDATOR}
                os_type = "windows"
                product = "cinc"
                {more}
            "#
        );
        lab.chef(&lab.login("root"), &arguments)
    };
    let download = |code: i32, hashed: i32| {
        format!(
            "package_url = \"{}\"\npackage_sha256 = sha256({})",
            mirror.url(&format!("/{code}")),
            hcl(&msi(hashed))
        )
    };

    apply(&download(0, 1)).fails().says("The package's SHA-256 is");
    assert!(!host.exists("/srv/msiexec"));
    apply(&download(67, 67)).fails().says("Installing the package failed with exit code 67");
    host.sh("rm -r /root/C:");
    lab.write("empty.msi", "exit 0");
    apply(r#"package_path = "empty.msi""#).fails().says("there is no cinc-client");
    host.write("/srv/exits", "1\n");
    apply(&download(0, 0)).fails().says(r#""Run cinc-client" failed with exit code 1"#);
    assert!(host.exists("/srv/chef/1/etc/validation.pem") && !host.exists("/root/C:/cinc/validation.pem"));
    apply(r#"environment = "a&calc""#).fails().says("environment: \"a&calc\" is not a name");
}

#[test]
fn limits_reboots_and_daemons_behave_as_on_unix() {
    let (lab, host) = setting(Lab::new(), "");
    let login = winrm_login(WINRM_PORT);
    let idle = r#"
        inline       = ["/usr/bin/sleep 600"]
        idle_timeout = 10
    "#;
    lab.bootstrap(&login, idle).fails().says("idle_timeout");
    assert_eq!((host.is_running("/usr/bin/sleep 600"), host.leftovers()), (false, String::new()));
    let daemon = "$null = [Diagnostics.Process]::Start('/usr/bin/sleep', '601')";
    lab.bootstrap(&login, &format!("inline = [{}]", hcl(daemon))).succeeds().says("still holds the output");

    let arguments = r#"
        install {
          expect_reboot = true
          inline        = ["'REBOOTING'", "Start-Sleep 600"]
        }
        inline = ["Get-Content /run/boot_id"]
    "#;
    let mut running = lab.start_bootstrap(&login, arguments);
    running.wait_for("REBOOTING");
    host.stop(WINRM_PORT);
    host.sh("pkill -KILL pwsh || :");
    host.start_winrm(WINRM_PORT, "");
    running.wait_for("the host is to reboot");
    std::thread::sleep(std::time::Duration::from_secs(3));
    host.write("/run/boot_id", "the second boot\n");
    running.finish().succeeds().says("the second boot");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_redirected_program_is_judged_by_its_code() {
    let (lab, host) = setting(Lab::new(), "");
    host.write("/root/fine.msi", "echo noise >&2");
    host.write("/root/broken.msi", "exit 67");
    let arguments = r#"inline = ["msiexec.exe /i fine.msi 2>$null", "$ErrorActionPreference", "msiexec.exe /i broken.msi 2>&1", "'after'"]"#;
    let outcome = lab.bootstrap(&winrm_login(WINRM_PORT), arguments);
    assert_eq!(outcome.fails().says("exit code 67").says("inline entry 3").host_lines(), ["Stop"]);
}

#[test]
fn serialised_records_in_the_output_become_text() {
    let (lab, _host) = setting(Lab::new(), "");
    let parts = [
        "[Console]::Error.Write(\"#< CLIXML`r`n<Objs Version='1.1.0.1'><Obj S='progress'><MS/></Obj><S S='Error'>失敗 &lt;\")",
        "Start-Sleep 1; [Console]::Error.Write('x&gt;_x000D__x000A_</S></Objs>')",
        "[Console]::OpenStandardOutput().Write([byte[]](0x61, 0x82, 10), 0, 3)",
    ];
    let outcome =
        lab.bootstrap(&winrm_login(WINRM_PORT), &format!("inline = [{}]", parts.map(hcl).join(", ")));
    assert_eq!(outcome.succeeds().host_lines(), ["失敗 <x>", "a\u{fffd}"]);
}

#[test]
fn what_windows_cannot_do_is_refused_before_connecting() {
    let lab = Lab::new();
    lab.write("setup.sh", "");
    let arguments = r#"
        pty         = true
        interpreter = "sh"
        script      = "setup.sh"
        file {
          content     = ""
          destination = "a"
          owner       = "b"
        }
    "#;
    let connection = r#"
        type = "winrm"
        host = "127.0.0.1"
        port = 2285
    "#;
    lab.bootstrap(connection, arguments)
        .fails()
        .says("pty: is not available on Windows")
        .says("interpreter: sh is not for a windows host")
        .says("script: setup.sh must end in .ps1, .cmd or .bat")
        .says("file[0].owner: is not available")
        .says("connection.password: is required");
}

#[test]
fn no_script_that_we_send_holds_a_secret_or_needs_a_powershell_newer_than_5_1() {
    let mut lab = Lab::new();
    lab.set_variable("TOKEN", "MARKER-token");
    let host = lab.host();
    host.become_windows();
    host.sh("mkdir /srv/seen");
    host.start_sshd(SSH_PORT, "ForceCommand echo \"${SSH_ORIGINAL_COMMAND##* }\" >/srv/launcher; exec sh -c \"$SSH_ORIGINAL_COMMAND\" < <(exec tee /srv/input)");
    host.write("/srv/hook", "cp \"$TFBOOT_SCRATCH/..\"/*.ps1 /srv/seen");
    lab.write("repo/cookbooks/a/metadata.rb", "");
    let installer = installer();
    let arguments = format!(
        r#"
            node_name          = "a"
            chef_repo          = "repo"
            run_list           = []
            os_type            = "windows"
            installer_url      = "{}"
            license_id         = "MARKER-licence"
            secret_environment = ["TOKEN"]
        "#,
        installer.url("/install.ps1")
    );
    lab.chef(&lab.login("root"), &arguments).succeeds().says("Tls12 [masked]");
    assert!(host.read("/srv/chef/1/environment").contains("TOKEN=MARKER-token"));

    let last_word = |path| host.read(path).lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
    let decode = |path| BASE64_STANDARD.decode(last_word(path)).unwrap();
    host.write("/srv/seen/launcher.ps1", [vec![0xff, 0xfe], decode("/srv/launcher")].concat());
    host.write("/srv/seen/runner.ps1", decode("/srv/input"));
    host.write("/srv/newer.ps1", "a && b; $x ?? 1; $y ? 1 : 2");
    host.write("/srv/check.ps1", include_str!("../fixtures/windows/newer-syntax.ps1"));
    assert_eq!(host.sh("ls /srv/seen | wc -l"), "7\n");
    // Windows copies scripts into its event log.
    assert_eq!(host.sh("grep -rl MARKER /srv/seen || :"), "");
    let found = host.sh("powershell -NoProfile -File /srv/check.ps1 /srv/seen/* /srv/newer.ps1");
    assert_eq!(found, "/srv/newer.ps1: &&\n/srv/newer.ps1: ??\n/srv/newer.ps1: ?\n");
}
