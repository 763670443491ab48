//! `tfboot::workspace`, with real Terraform and OpenTofu.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tfboot::workspace::{
    Builder, Error, Event, EventKind, Import, Level, Operation, Options, Outcome, Phase, Plan, Status,
    Workspace,
};

use crate::lab::web::{Response, Web, ok};
use crate::lab::{Lab, Tool, check_each, wait_until};

pub const BOTH: [Tool; 2] = [Tool::Terraform, Tool::OpenTofu];

/// A workspace, and a runtime whose threads are in the lab's network.
pub struct Driven {
    pub workspace: Workspace,
    runtime: tokio::runtime::Runtime,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Driven {
    pub fn new(lab: &Lab, more: impl FnOnce(Builder) -> Builder) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let mut builder = Workspace::builder(lab.path(""))
            .program(lab.tool.program())
            .on_event(move |event| seen.lock().unwrap().push(event));
        for (name, value) in [
            ("HOME", lab.home()),
            ("TF_CLI_CONFIG_FILE", "".into()),
            ("SSH_AUTH_SOCK", "".into()),
            ("CHECKPOINT_DISABLE", "1".into()),
        ] {
            builder = builder.environment(name, value);
        }
        Self {
            workspace: more(builder).build().unwrap(),
            runtime: tokio::runtime::Runtime::new().unwrap(),
            events,
        }
    }

    fn start<T>(
        &self,
        start: impl FnOnce(&Workspace) -> Result<Operation<T>, Error>,
    ) -> Result<Operation<T>, Error> {
        let _inside = self.runtime.enter();
        start(&self.workspace)
    }

    fn outcome<T>(&self, start: impl FnOnce(&Workspace) -> Result<Operation<T>, Error>) -> Outcome<T> {
        self.runtime.block_on(self.start(start).unwrap())
    }

    #[track_caller]
    pub fn get<T>(&self, start: impl FnOnce(&Workspace, Options) -> Result<Operation<T>, Error>) -> T {
        self.outcome(|workspace| start(workspace, Options::default())).result.unwrap()
    }

    pub fn init_and_plan(&self) -> Plan {
        self.get(Workspace::init);
        self.get(Workspace::plan)
    }

    fn has_event(&self, is_it: impl Fn(&Event) -> bool) -> bool {
        self.events.lock().unwrap().iter().any(is_it)
    }
}

fn instances(state: &Option<Vec<u8>>) -> Vec<Value> {
    let state: Value = serde_json::from_slice(state.as_ref().unwrap()).unwrap();
    state["resources"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|resource| resource["instances"].as_array().unwrap().clone())
        .collect()
}

#[test]
fn every_operation_works_and_reports_typed_events() {
    check_each(BOTH, |tool| {
        let (mut lab, _host) = Lab::with_host();
        lab.tool = tool;
        let provider = lab.provider();
        lab.configure_one("bootstrap", &lab.login("root"), r#"inline = ["echo ${var.names[1]}"]"#);
        lab.write("more.tf", "variable \"names\" {}\nresource \"aws_instance\" \"a\" { name = var.names[0] }\noutput \"o\" { value = 1 }");
        let driven = Driven::new(&lab, |builder| {
            builder
                .variable("names", vec!["vanishing", "printed"])
                .reattach_providers(&provider)
                .plugin_cache(lab.temp())
        });

        assert_eq!(
            driven.get(Workspace::version).to_string(),
            if tool == Tool::Terraform { "Terraform 1.15.5" } else { "OpenTofu 1.11.5" }
        );
        let plan = driven.init_and_plan();
        assert_eq!((plan.has_changes, plan.changes.add), (true, 2));
        assert!(driven.get(|workspace, options| workspace.show(&plan, options)).contains("will be created"));
        // What is applied is the plan, whatever the folder holds by then.
        lab.write("late.tf", "resource \"aws_eip\" \"late\" {}");
        assert_eq!(driven.get(|workspace, options| workspace.apply(&plan, options)).add, 2);
        let is_ours = |event: &Event| event.resource.as_deref() == Some("terraform_data.it");
        assert!(driven.has_event(|event| is_ours(event)
            && event.kind == EventKind::Output { provisioner: "bootstrap".into(), line: "printed".into() }));
        assert!(driven.has_event(|event| is_ours(event)
            && event.kind == EventKind::Progress { action: "create".into(), phase: Phase::Completed }));
        assert!(driven.has_event(
            |event| matches!(&event.kind, EventKind::Other { original } if original["type"] == "outputs")
        ));
        let stale = driven.outcome(|workspace| workspace.apply(&plan, Options::default()));
        assert!(stale.result.unwrap_err().to_string().contains("stale"));

        assert_eq!(
            instances(&driven.outcome(|workspace| workspace.refresh(Options::default())).state).len(),
            1
        );
        let import =
            |id: &str| driven.get(|workspace, options| workspace.import("aws_eip.late", id, options));
        assert_eq!((import("absent"), import("-present")), (Import::NoSuchObject, Import::Imported));
        let undeclared =
            driven.outcome(|workspace| workspace.import("aws_eip.other", "x", Options::default()));
        assert!(undeclared.result.unwrap_err().to_string().contains("aws_eip.other"));

        assert_eq!(driven.get(Workspace::destroy).remove, 2);
        let nothing = driven.get(|workspace, options| {
            workspace.plan(Options { arguments: vec!["-destroy".into()], ..options })
        });
        assert!(!nothing.has_changes);
    });
}

#[test]
fn a_failed_apply_hands_back_its_state_and_its_masked_diagnostics() {
    check_each(BOTH, |tool| {
        let mut lab = Lab::new();
        lab.tool = tool;
        let command = "tr '\\\\0' ' ' </proc/$PPID/cmdline >command-line; echo ${var.token} $GIVEN; exit 3";
        lab.configure(&format!("provisioner \"local-exec\" {{ command = \"{command}\" }}"));
        lab.write("variables.tf", "variable \"token\" {}");
        let driven = Driven::new(&lab, |builder| {
            builder
                .variable("token", "MARKER-1")
                .environment("GIVEN", "MARKER-2")
                .secret("MARKER-1")
                .secret("MARKER-2")
        });
        let plan = driven.init_and_plan();
        let outcome = driven.outcome(|workspace| workspace.apply(&plan, Options::default()));

        assert_eq!(instances(&outcome.state)[0]["status"], "tainted");
        let Err(Error::Failed { exit_code: Some(1), diagnostics }) = outcome.result else { panic!() };
        assert!(
            diagnostics[0].detail.contains("[masked] [masked]")
                && diagnostics[0].address.as_deref() == Some("terraform_data.it")
        );
        assert!(
            driven.has_event(|event| event.level == Level::Error)
                && !driven.has_event(|event| format!("{event:?}").contains("MARKER"))
        );
        assert!(lab.read("command-line").contains("apply") && !lab.read("command-line").contains("MARKER"));
    });
}

#[test]
fn cancelling_interrupts_once_and_keeps_the_tainted_resource_while_others_are_refused() {
    check_each(BOTH, |tool| {
        let (mut lab, host) = Lab::with_host();
        lab.tool = tool;
        lab.configure_one("bootstrap", &lab.login("root"), r#"inline = ["trap '' TERM", "sleep 600"]"#);
        let driven = Driven::new(&lab, |builder| builder);
        let plan = driven.init_and_plan();
        let apply = driven.start(|workspace| workspace.apply(&plan, Options::default())).unwrap();
        wait_until("the command runs", || host.is_running("sleep 600"));

        assert!(matches!(apply.status(), Status::Running(_)));
        let second = driven.start(|workspace| workspace.clone().refresh(Options::default()));
        assert_eq!(second.err().unwrap().to_string(), "apply is still running in this workspace");
        apply.cancel();
        assert_eq!(apply.status(), Status::Cancelling);
        wait_until("it has ended", || {
            apply.canceller().cancel();
            matches!(apply.status(), Status::Failed(_))
        });
        let outcome = driven.runtime.block_on(apply);
        assert!(matches!(outcome.result, Err(Error::Cancelled { was_killed: false })));
        assert_eq!(instances(&outcome.state)[0]["status"], "tainted");
        assert!(
            !host.is_running("sleep 600")
                && !driven.has_event(|event| event.message.contains("Two interrupts"))
        );

        let plan = driven.get(Workspace::plan);
        let limited = driven.outcome(|workspace| {
            workspace.apply(&plan, Options { deadline: Some(Duration::from_secs(3)), ..Options::default() })
        });
        assert!(
            matches!(limited.result, Err(Error::TimedOut { was_killed: false, .. }))
                && limited.duration >= Duration::from_secs(3)
        );
    });
}

#[test]
fn a_listener_that_panics_cancels_the_apply_and_loses_no_state() {
    let lab = Lab::new();
    lab.configure(r#"provisioner "local-exec" { command = "echo now; exec sleep 600" }"#);
    let driven = Driven::new(&lab, |builder| {
        builder.on_event(|event| assert!(!event.message.ends_with(": now"), "on purpose"))
    });
    let plan = driven.init_and_plan();
    let outcome = driven.outcome(|workspace| workspace.apply(&plan, Options::default()));
    assert!(matches!(outcome.result, Err(Error::Cancelled { .. })) && instances(&outcome.state).len() == 1);
}

#[test]
fn a_program_that_ignores_the_interrupt_is_killed_after_the_grace_period() {
    let lab = Lab::new();
    // A test run in the background inherits an ignored SIGINT, which sh could not trap.
    let script = format!(
        "#!/usr/bin/env -S --default-signal=INT sh\n[ $1 = version ] && exec {} $@\ntrap 'echo INT >>signals' INT\necho ready\nwhile :; do sleep 0.05; done\n",
        lab.tool.program().display()
    );
    lab.write("source", script);
    crate::lab::run(lab.command("install").args(["source", "stubborn"]));
    let driven =
        Driven::new(&lab, |builder| builder.program(lab.path("stubborn")).grace(Duration::from_secs(1)));
    let init = driven.start(|workspace| workspace.init(Options::default())).unwrap();
    wait_until("it is ready", || driven.has_event(|event| event.message == "ready"));
    init.cancel();
    assert!(matches!(driven.runtime.block_on(init).result, Err(Error::Cancelled { was_killed: true })));
    assert_eq!(lab.read("signals"), "INT\n");
}

#[test]
fn state_is_handed_in_and_never_overwrites_another_unasked() {
    check_each(
        [
            (Tool::Terraform, "", "terraform.tfstate"),
            (Tool::OpenTofu, "backend \"local\" { path = \"kept/state\" }", "kept/state"),
        ],
        |(tool, backend, file)| {
            let mut lab = Lab::new();
            lab.tool = tool;
            lab.configure("");
            lab.write("backend.tf", format!("terraform {{\n{backend}\n}}"));
            let driven = Driven::new(&lab, |builder| builder);
            let plan = driven.init_and_plan();
            let state = driven.outcome(|workspace| workspace.apply(&plan, Options::default())).state;
            let with_state = |replace_state| {
                driven.outcome(|workspace| {
                    workspace.plan(Options { state: state.clone(), replace_state, ..Options::default() })
                })
            };

            std::fs::remove_file(lab.path(file)).unwrap();
            assert!(!with_state(false).result.unwrap().has_changes);
            std::fs::remove_file(lab.path(file)).unwrap();
            driven.get(|workspace, options| workspace.init(Options { state: state.clone(), ..options }));
            assert!(!driven.get(Workspace::plan).has_changes);
            lab.write(file, "someone else's");
            let refused = with_state(false);
            assert!(matches!(refused.result, Err(Error::StateExists(_))) && refused.state == state);
            assert_eq!(lab.read(file), "someone else's");
            assert_eq!(with_state(true).state, state);
        },
    );
}

#[test]
fn a_remote_back_end_stays_in_charge_and_a_state_that_it_refuses_comes_back() {
    let lab = Lab::new();
    let (stored, is_refusing) = (Mutex::new(Vec::new()), Arc::new(Mutex::new(false)));
    let refusing = is_refusing.clone();
    let server = Web::new(move |request| match request.method.as_str() {
        "GET" => ok(stored.lock().unwrap().clone()),
        _ if *refusing.lock().unwrap() => Response::Status(403, Vec::new()),
        _ => ok(std::mem::replace(&mut *stored.lock().unwrap(), request.body.clone())),
    });
    lab.configure("");
    lab.write(
        "backend.tf",
        format!("terraform {{\nbackend \"http\" {{ address = \"{}\" }}\n}}", server.url("/")),
    );
    let driven = Driven::new(&lab, |builder| builder);
    let refused = driven
        .outcome(|workspace| workspace.init(Options { state: Some(b"{}".into()), ..Options::default() }));
    assert!(matches!(refused.result, Err(Error::RemoteState(kind)) if kind == "http"));

    let plan = driven.init_and_plan();
    let applied = driven.outcome(|workspace| workspace.apply(&plan, Options::default()));
    assert!(applied.result.is_ok() && applied.state.is_none() && !lab.path("terraform.tfstate").exists());
    *is_refusing.lock().unwrap() = true;
    let unsaved = driven.outcome(|workspace| workspace.destroy(Options::default()));
    assert!(unsaved.result.is_err() && instances(&unsaved.state).is_empty());
}

#[test]
fn a_missing_program_is_named() {
    let lab = Lab::new();
    let missing = Workspace::builder(lab.path("")).program("no-such-terraform").build();
    assert_eq!(missing.err().unwrap().to_string(), "cannot find no-such-terraform");
}

#[test]
fn an_old_program_is_named() {
    let mut lab = Lab::new();
    lab.tool = Tool::Terraform013;
    let old = Driven::new(&lab, |builder| builder).outcome(|workspace| workspace.init(Options::default()));
    assert!(old.result.unwrap_err().to_string().starts_with("Terraform 0.13.7 is too old"));
}
