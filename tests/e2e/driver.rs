//! `tfboot plan`, `apply`, `destroy` and `doctor`, in a pipe, a terminal and a browser.

use std::process::Command;

use serde_json::Value;

use crate::lab::{Host, Lab, Outcome, TFBOOT, Tool, check_each, run, tool, wait_until};
use crate::workspace::BOTH;

/// A lab where nothing is installed, and the tool is found on the `PATH`.
pub fn setting(which: Tool) -> (Lab, Host) {
    let (mut lab, host) = Lab::with_host();
    run(lab.command(TFBOOT).arg("uninstall"));
    lab.set_variable("PATH", format!("{}:/usr/bin:/bin", which.program().parent().unwrap().display()));
    (lab, host)
}

pub fn tfboot(lab: &Lab, arguments: &str) -> Outcome {
    lab.start(lab.command(TFBOOT).args(arguments.split(' '))).finish()
}

/// Hosts 7 and 19 fail until `/srv/mended` exists, and all wait for `/srv/go`.
fn configure_fleet(lab: &Lab, count: usize) {
    lab.write("join.sh", include_str!("../fixtures/join.sh"));
    let body = format!(
        r#"
            count = {count}
            connection {{
              {}
            }}
            provisioner "bootstrap" {{
              environment = {{ N = count.index }}
              script      = "join.sh"
              file {{
                content     = "a"
                destination = "app.conf"
              }}
              install {{ inline = ["echo Unpacking app", "sleep $((N % 3))"] }}
            }}
        "#,
        lab.login("root")
    );
    lab.configure(&body);
}

#[test]
fn in_a_pipe_it_plans_refuses_to_guess_applies_and_destroys() {
    check_each(BOTH, |which| {
        let (lab, host) = setting(which);
        lab.write("variables.tf", "variable \"word\" {}");
        lab.configure_one(
            "bootstrap",
            &lab.login("root"),
            r#"inline = ["printf '\\033[31m%s\\n' ${var.word} | tee /srv/out"]"#,
        );
        tfboot(&lab, "plan").fails().says("No value for required variable");
        tfboot(&lab, "plan -- -var word=one")
            .succeeds()
            .says("terraform_data.it will be created")
            .never_says("\x1b");
        tfboot(&lab, "apply -- -var word=one").fails().says("pass --auto-approve");
        assert!(!host.exists("/srv/out"));

        let apply = "apply --auto-approve -- -var word=one -target=terraform_data.it -parallelism=2";
        tfboot(&lab, apply)
            .succeeds()
            .says("create terraform_data.it Plan: 1 to add")
            .says("terraform_data.it: one")
            .says("1 done, 0 failed")
            .never_says("\x1b");
        tfboot(&lab, apply).succeeds().says("No changes").never_says("done");
        tfboot(&lab, "destroy --auto-approve -- -var=word=one").succeeds().says("1 to destroy");
        assert!(!lab.read("terraform.tfstate").contains("terraform_data"));
        assert_eq!(lab.path(".terraform/plugins/linux_amd64").read_dir().unwrap().count(), 0);
    });
}

#[test]
fn json_has_one_event_a_line() {
    let (lab, _host) = setting(Tool::Terraform);
    lab.configure_one("bootstrap", &lab.login("root"), r#"inline = ["echo hello", "exit 3"]"#);
    let output = lab.command(TFBOOT).args(["apply", "--auto-approve", "--json"]).output().unwrap();
    let events: Vec<Value> = String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    check_each([("line", "hello"), ("type", "diagnostic"), ("type", "planned_change")], |(field, value)| {
        assert_eq!(
            events.iter().find(|event| event[field] == value).unwrap()["resource"],
            "terraform_data.it"
        );
    });
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn an_interrupted_apply_ends_with_status_130() {
    let (lab, host) = setting(Tool::Terraform);
    lab.configure_one("bootstrap", &lab.login("root"), r#"inline = ["trap '' TERM", "sleep 600"]"#);
    let mut running =
        lab.start(lab.command(TFBOOT).args(["apply", "--auto-approve", "--report", "run.html"]));
    wait_until("the command runs", || host.is_running("sleep 600"));
    tfboot(&lab, "plan").fails().says("lock");
    assert_eq!(
        lab.path(".terraform/plugins/linux_amd64").read_dir().unwrap().count(),
        2,
        "the apply still needs them"
    );
    running.interrupt();
    running.wait_for("Stopping");
    running.interrupt();
    assert_eq!(running.finish().says("FAILED terraform_data.it").code, Some(130));
    assert!(
        lab.read("terraform.tfstate").contains("tainted") && lab.read("run.html").contains("interrupted")
    );
}

#[test]
fn a_quoted_or_encoded_secret_is_masked_and_modules_get_their_variables() {
    check_each([(Tool::OpenTofu, ""), (Tool::Terraform, "const = true")], |(which, constant)| {
        let (mut lab, _host) = setting(which);
        lab.set_variable("TF_VAR_secret", r#"a"b\c${d}<&MARKER"#);
        lab.write("child/main.tf", "");
        lab.write("variables.tf", format!("variable \"secret\" {{}}\nvariable \"from\" {{ {constant} }}"));
        lab.write("module.tf", r#"module "m" { source = var.from }"#);
        lab.configure(r#"input = [var.secret, "x ${jsonencode(var.secret)}"]"#);
        tfboot(&lab, "plan --secret TF_VAR_secret -- -var from=./child")
            .succeeds()
            .says("[masked]")
            .never_says("MARKER");
        tfboot(&lab, "inventory --planned -- -var from=./child").succeeds().says("terraform_data.it");
    });
}

#[test]
fn arguments_that_move_a_file_are_refused() {
    let (lab, _host) = setting(Tool::OpenTofu);
    lab.configure("");
    check_each(["plan -- -out=mine", "inventory -- -state other"], |arguments| {
        tfboot(&lab, arguments).fails().says("cannot be passed on");
    });
}

#[test]
fn a_prompt_on_the_terminal_fails_and_does_not_freeze_terraform() {
    let (lab, _host) = setting(Tool::Terraform);
    lab.configure(r#"provisioner "local-exec" { command = "read answer </dev/tty" }"#);
    let terminal = Terminal::open(&lab, 40, &format!("{TFBOOT} apply --auto-approve"));
    terminal.answer("[y/N]", "n");
    terminal.ends_with_status(1);
}

/// What the terminal shows before the command's exit status. No program under test prints it.
const ENDED: &str = "<<ended>>";

/// Real tmux, with a server of its own.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn open(lab: &'a Lab, rows: usize, command: &str) -> Self {
        let terminal = Self(lab);
        run(terminal.tmux().args([
            "new-session",
            "-d",
            "-x",
            "110",
            "-y",
            &rows.to_string(),
            &format!("{command}; echo '{ENDED}' $?; sleep 600"),
        ]));
        terminal
    }

    fn tmux(&self) -> Command {
        let mut command = self.0.command(tool("tmux/bin/tmux"));
        command
            .env("LANG", "C.UTF-8")
            .env("SHELL", "/bin/sh")
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.home().join("tmux"));
        command
    }

    /// The screen, with its colours, once its text passes the test.
    #[track_caller]
    fn screen_when(&self, is_ready: impl Fn(&str) -> bool) -> (String, String) {
        let mut screen = String::new();
        wait_until("the screen is as expected", || {
            screen = run(self.tmux().args(["capture-pane", "-p", "-J"]));
            is_ready(&screen) || screen.contains(ENDED)
        });
        assert!(is_ready(&screen), "{screen}");
        (screen, run(self.tmux().args(["capture-pane", "-p", "-e"])))
    }

    #[track_caller]
    fn ends_with_status(&self, status: u8) -> String {
        self.screen_when(|screen| screen.contains(&format!("{ENDED} {status}\n"))).0
    }

    fn answer(&self, question: &str, answer: &str) {
        self.screen_when(|screen| screen.trim_end().ends_with(question));
        run(self.tmux().args(["send-keys", answer, "Enter"]));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux().arg("kill-server").status();
    }
}

#[test]
fn a_terminal_follows_thirty_hosts_puts_two_failures_first_and_offers_a_retry() {
    let (lab, host) = setting(Tool::Terraform);
    configure_fleet(&lab, 30);
    let terminal = Terminal::open(&lab, 60, &format!("{TFBOOT} apply -- -parallelism=30"));
    terminal.answer("does:", "yes");
    let is_joining =
        |line: &str| ["it[1] ", "Run join.sh", "Joining the cluster"].iter().all(|part| line.contains(part));
    let (live, coloured) = terminal.screen_when(|screen| {
        screen.contains("14 of 30 done, 14 running, 2 failed") && screen.lines().any(is_joining)
    });
    println!("{live}");
    assert_eq!(
        ["✓ terraform_data", "• terraform_data", "✗ terraform_data"].map(|mark| live.matches(mark).count()),
        [14, 14, 2]
    );
    assert!(coloured.contains("\x1b[31m✗"));

    host.write("/srv/go", "");
    let (summary, _) = terminal.screen_when(|screen| screen.contains("[y/N]"));
    println!("{summary}");
    assert!(
        summary.rfind("FAILED") < summary.find("done   terraform_data")
            && summary.contains("28 done, 2 failed")
    );
    assert_eq!(summary.matches("\"Run join.sh\" failed with exit code 7").count(), 2);
    let log = std::fs::read_to_string(summary.split("Log: ").nth(1).unwrap().lines().next().unwrap().trim())
        .unwrap();
    assert!(log.contains("Unpacking app\n") && log.contains("exit code 7") && !log.contains('\x1b'));

    host.write("/srv/mended", "");
    terminal.answer("[y/N]", "y");
    terminal.answer("does:", "yes");
    assert!(terminal.ends_with_status(0).contains("2 done, 0 failed"));
}

#[test]
fn a_short_terminal_keeps_failures_in_view_and_no_color_is_respected() {
    let (lab, _host) = setting(Tool::OpenTofu);
    configure_fleet(&lab, 20);
    let terminal = Terminal::open(
        &lab,
        10,
        &format!("trap : INT; NO_COLOR=1 {TFBOOT} apply --auto-approve -- -parallelism=20"),
    );
    let (screen, coloured) =
        terminal.screen_when(|screen| screen.contains("2 failed") && screen.contains("and 13 more"));
    assert!(screen.matches('✗').count() == 2 && !coloured.contains('\x1b'), "{coloured}");
    run(terminal.tmux().args(["send-keys", "C-c"]));
    terminal.ends_with_status(130);
}

#[test]
fn a_browser_shows_the_report_of_a_failed_run_with_colours_and_without_secrets() {
    let (mut lab, host) = setting(Tool::Terraform);
    lab.set_variable("TOKEN", "MARKER-token");
    host.write("/srv/go", "");
    configure_fleet(&lab, 8);
    tfboot(&lab, "apply --auto-approve --report absent/run.html")
        .fails()
        .says("cannot write")
        .never_says("Plan");
    tfboot(&lab, "apply --auto-approve --secret TOKEN --report run.html").fails().never_says("MARKER");
    let page = lab.read("run.html");
    assert!(!page.contains("MARKER") && !page.contains("<script"));

    // A page of the test's own looks at the report as the browser has laid it out.
    host.write("/srv/run.html", &page);
    host.write("/srv/inspect.html", include_str!("../fixtures/inspect-report.html"));
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update --no-first-run --allow-file-access-from-files";
    let seen = host.sh(&format!("chromium {flags} --dump-dom file:///srv/inspect.html 2>/dev/null"));
    let seen: Value =
        serde_json::from_str(seen.split("<output>").nth(1).unwrap().split("</output>").next().unwrap())
            .unwrap();
    assert_eq!(
        seen,
        serde_json::json!({
            "heading": "Failed", "rows": 8, "first": "terraform_data.it[7]", "stepsInOrder": true, "open": 1,
            "green": "rgb(19, 161, 14)", "markupIsText": true, "injected": 0, "plan": true, "fetched": 0,
        })
    );
    if let Some(picture) = std::env::var_os("TFBOOT_SCREENSHOT") {
        host.sh(&format!("chromium {flags} --window-size=1150,800 --screenshot=/srv/run.png file:///srv/run.html 2>/dev/null"));
        std::fs::write(picture, host.bytes("/srv/run.png")).unwrap();
    }
}

#[test]
fn doctor_names_the_copy_that_would_load_and_what_to_do() {
    let (lab, _host) = setting(Tool::OpenTofu);
    tfboot(&lab, "doctor")
        .fails()
        .says("OpenTofu 1.11.5")
        .says("bootstrap: not installed")
        .says("tfboot install");
    tfboot(&lab, "install").succeeds();
    tfboot(&lab, "doctor").succeeds().says(".terraform.d/plugins/terraform-provisioner-chef-client");
    lab.write("terraform-provisioner-bootstrap_v9.0.0", "stale");
    tfboot(&lab, "doctor")
        .fails()
        .says("terraform-provisioner-bootstrap_v9.0.0 is not the one that came with this tfboot");
    tfboot(&lab, "doctor --terraform absent").fails().says("cannot find absent");
}

#[test]
fn the_version_is_that_of_the_package() {
    let (lab, _host) = setting(Tool::OpenTofu);
    tfboot(&lab, "--version").succeeds().says(env!("CARGO_PKG_VERSION"));
}

#[test]
fn bash_completes_a_command() {
    let (lab, _host) = setting(Tool::OpenTofu);
    lab.write("completions", &tfboot(&lab, "completions bash").succeeds().output);
    let complete =
        ". ./completions; COMP_WORDS=(tfboot do); COMP_CWORD=1; _tfboot tfboot do tfboot; echo $COMPREPLY";
    assert_eq!(run(lab.command("bash").args(["-c", complete])), "doctor\n");
}

#[test]
fn a_folder_without_a_configuration_is_refused() {
    let (lab, _host) = setting(Tool::OpenTofu);
    tfboot(&lab, "plan").fails().says("holds no Terraform configuration");
}

#[test]
fn a_json_secret_is_masked_where_the_plan_shows_it_key_by_key() {
    let (mut lab, _host) = setting(Tool::Terraform);
    lab.set_variable(
        "TF_VAR_secret",
        r#"{"user":"app","keys":["MARKER \"one\""],"db":{"password":"MARKER<${two}"}}"#,
    );
    lab.write("variables.tf", "variable \"secret\" {}");
    lab.configure("input = var.secret");
    tfboot(&lab, "plan --secret TF_VAR_secret --report run.html")
        .succeeds()
        .says("password")
        .never_says("MARKER");
    assert!(!lab.read("run.html").contains("MARKER"));
}
