//! What a Windows host must do, whatever reaches it. It asks only through the provisioner, so it
//! runs against a real machine too, where it works in `tfboot-contract` in the login folder.

use sha2::{Digest, Sha256};

use crate::lab::windows::{WINRM_PORT, winrm_login};
use crate::lab::{Lab, Outcome, SSH_PORT, check_each, hcl, noise};

const TEXT: &str = "it's \u{2018}q\u{2019} \"d\" $env:PATH $(1) `n %PATH% & 日本語 é";

struct Contract<'a> {
    lab: &'a mut Lab,
    connection: String,
}

impl Contract<'_> {
    fn apply(&self, arguments: &str) -> Outcome {
        self.lab.bootstrap(&self.connection, arguments)
    }

    fn inline(&self, entries: &[&str], more: &str) -> Outcome {
        let entries: Vec<String> = entries.iter().map(|entry| hcl(entry)).collect();
        self.apply(&format!("inline = [{}]\n{more}", entries.join(", ")))
    }

    fn files_variables_and_output_arrive_exactly(&mut self) {
        self.lab.set_variable("TOKEN", "MARKER-token");
        self.lab.write("tree/sub [1]/data.bin", noise(400_000, 1));
        self.lab.write("t.ps1.hbs", "\u{feff}{{powershell text}}\r\n");
        let name = "tfboot-contract/a $b 日本/it's.txt";
        let files = format!(
            r#"
                vars               = {{ text = {text} }}
                environment        = {{ TEXT = {text}, NAME = {name} }}
                secret_environment = ["TOKEN"]
                log_file           = "log"
                file {{
                  content     = {text}
                  destination = {backslashed}
                }}
                file {{
                  source      = "tree"
                  destination = "tfboot-contract"
                }}
                file {{
                  template    = "t.ps1.hbs"
                  destination = "tfboot-contract/t.ps1"
                  secret      = true
                }}
            "#,
            text = hcl(TEXT),
            name = hcl(name),
            backslashed = hcl(&name.replace('/', "\\")),
        );
        let commands = [
            "$shared = [IO.File]::ReadAllText($env:NAME)",
            "$shared; $env:TEXT; '日本語 in a command'",
            "(Invoke-Expression ([IO.File]::ReadAllText('tfboot-contract/t.ps1'))) -ceq $shared",
            "(Get-FileHash -LiteralPath 'tfboot-contract/tree/sub [1]/data.bin').Hash.ToLower()",
            "Write-Progress -Activity busy; [Console]::Error.WriteLine('on stderr'); \"token $env:TOKEN\"",
            "[Console]::Out.Write('unterminated')",
        ];
        let hash = hex::encode(Sha256::digest(noise(400_000, 1)));
        let expected =
            [TEXT, TEXT, "日本語 in a command", "True", &hash, "on stderr", "token [masked]", "unterminated"];
        // The second run replaces the files.
        for _ in 0..2 {
            assert_eq!(
                self.inline(&commands, &files).succeeds().never_says("background").host_lines(),
                expected
            );
        }
        assert!(self.lab.read("log").ends_with("token [masked]\nunterminated\n"));
    }

    fn every_kind_of_failure_fails(&self) {
        let native = |code: i32| format!("& (Get-Process -Id $PID).Path -NoProfile -Command 'exit {code}'");
        check_each(
            [
                ("Get-Item absent-item".to_owned(), "exit code 1"),
                ("throw 'thrown 日本'".into(), "thrown 日本"),
                (format!("if ($true) {{ {}; 'UNREACHED' }}", native(3)), "exit code 3"),
                ("exit 3010".into(), "exit code 3010"),
                ("exit -2147024894".into(), "exit code -2147024894"),
            ],
            |(failing, complaint)| {
                let outcome = self.inline(&["'one'\n'two'", &failing, "'UNREACHED'"], "");
                assert_eq!(
                    outcome
                        .fails()
                        .says(complaint)
                        .says("inline entry 2")
                        .host_lines()
                        .iter()
                        .filter(|line| line.contains("UNREACHED"))
                        .count(),
                    0
                );
            },
        );
        self.inline(&["$host.SetShouldExit(7)"], "").fails().says("exit code 7");
        self.inline(&["'fine'", "if ("], "").fails().says("inline entry 2");
        let handled = [
            &native(1),
            "if ($LASTEXITCODE -ge 8) { exit 8 }",
            "$ErrorActionPreference = 'Continue'",
            &native(2),
            "exit 3010",
        ];
        self.inline(&handled, "accept_exit_codes = [3010]").succeeds();
    }

    fn scripts_go_by_their_extensions_and_guards_by_their_answers(&self) {
        self.lab.write(
            "é one.ps1",
            format!(
                "'日本 ' + (Split-Path -Leaf $PSCommandPath).Split('.')[-1]\n{}",
                "# padding\n".repeat(110_000)
            ),
        );
        self.lab.write("two.BAT", "@echo off\necho batch\nexit /b 4\n");
        let scripts = r#"
            scripts = ["é one.ps1", "two.BAT"]
            install {
              unless = "Test-Path absent-item"
              inline = ["'installing'"]
            }
        "#;
        let outcome = self.apply(scripts);
        assert_eq!(outcome.fails().says("exit code 4").host_lines(), ["installing", "日本 ps1", "batch"]);
        let needless = r#"
            install {
              unless = "Test-Path ."
              inline = ["exit 1"]
            }
        "#;
        self.apply(needless).succeeds().says("not needed");
        let third_try =
            "Add-Content tfboot-contract/tries x; @(Get-Content tfboot-contract/tries).Count -eq 3";
        let ready = self
            .inline(&["Get-Content tfboot-contract/tries"], &format!("ready_command = {}", hcl(third_try)));
        assert_eq!(ready.succeeds().host_lines(), ["x"; 3]);
        let with_cmd = r#"
            interpreter = "cmd"
            environment = { WORD = "word" }
        "#;
        let batch = self.inline(&["@echo off", "echo %WORD%"], with_cmd);
        assert_eq!(batch.succeeds().host_lines(), ["word"]);
    }

    fn nothing_waits_on_input_and_a_stop_ends_the_whole_tree(&self) {
        self.inline(&["Read-Host 'Continue?'"], "").fails();
        let child = "& (Get-Process -Id $PID).Path -NoProfile -Command '$PID > tfboot-contract/pid; [IO.File]::WriteAllText(''tfboot-contract/stage'', $env:TFBOOT_SCRATCH); ''SLEEPING''; Start-Sleep 600'";
        let mut running = self.lab.start_bootstrap(&self.connection, &format!("inline = [{}]", hcl(child)));
        running.wait_for("SLEEPING");
        running.interrupt();
        running.finish().fails();
        let check = [
            "@(Get-Process | Where-Object { $_.Id -eq (Get-Content tfboot-contract/pid) }).Count",
            "Test-Path -LiteralPath ([IO.File]::ReadAllText('tfboot-contract/stage'))",
            "Remove-Item -Recurse -Force tfboot-contract",
        ];
        assert_eq!(self.inline(&check, "").succeeds().host_lines(), ["0", "False"]);
    }
}

fn holds(lab: &mut Lab, connection: String) {
    let mut contract = Contract { lab, connection };
    contract.files_variables_and_output_arrive_exactly();
    contract.every_kind_of_failure_fails();
    contract.scripts_go_by_their_extensions_and_guards_by_their_answers();
    contract.nothing_waits_on_input_and_a_stop_ends_the_whole_tree();
}

#[test]
fn over_winrm() {
    let mut lab = Lab::new();
    let host = lab.host();
    host.become_windows();
    host.start_winrm(WINRM_PORT, "");
    holds(&mut lab, winrm_login(WINRM_PORT));
    let requests = host.winrm_requests(WINRM_PORT);
    let count = |action: &str| requests.iter().filter(|request| *request == action).count();
    assert_eq!((count("Delete"), host.leftovers()), (count("Create"), String::new()));
    assert_eq!(host.sh("sort -u /srv/command-lines | wc -l"), "1\n", "the command line is fixed");
}

fn holds_over_ssh(default_shell: &str) {
    let (mut lab, host) = Lab::with_host();
    host.become_windows();
    host.sh(&format!("sed -i '/^root/s|[^:]*$|/usr/local/bin/{default_shell}|' /etc/passwd"));
    let connection = lab.login_at("root", SSH_PORT)
        + "target_platform = \"windows\"\nscript_path = \"/srv/my stage/t_%RAND%.cmd\"";
    holds(&mut lab, connection.clone());
    lab.bootstrap(&connection, r#"inline = ["$env:TFBOOT_SCRATCH"]"#)
        .succeeds()
        .says("/srv/my stage/tfboot-");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn over_ssh_with_powershell_as_the_default_shell() {
    holds_over_ssh("powershell.exe");
}

#[test]
fn over_ssh_with_cmd_as_the_default_shell() {
    holds_over_ssh("cmd.exe");
}

#[test]
#[ignore = "needs a Windows host: scripts/test-windows"]
fn on_the_named_host() {
    let settings = std::env::var("TFBOOT_WINDOWS_CONNECTION").expect("run scripts/test-windows");
    holds(&mut Lab::on_the_real_network(), std::fs::read_to_string(settings).unwrap());
}
