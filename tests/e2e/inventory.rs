//! Inventories of real graphs, whose resources come from a stand-in provider.

use tfboot::workspace::inventory::Inventory;

use crate::lab::{Lab, TFBOOT, check_each};
use crate::workspace::{BOTH, Driven};

/// Each resource that has something attached, on a line.
fn outline(inventory: &Inventory) -> Vec<String> {
    let lines = inventory.resources.iter().map(|resource| {
        let agents = resource
            .agents
            .iter()
            .flat_map(|agent| [&agent.address].into_iter().chain(agent.apps.iter().map(|app| &app.address)));
        [&resource.address]
            .into_iter()
            .chain(&resource.attached)
            .chain(agents)
            .cloned()
            .collect::<Vec<_>>()
            .join(" < ")
    });
    lines.filter(|line| line.contains(" < ")).collect()
}

#[test]
fn a_plan_and_a_state_attach_alike_through_modules_counts_and_diamonds() {
    let odd = r#"module.child["b[0].\"x\""]"#;
    let expected = [
        "aws_instance.linked < coder_agent.linked".to_owned(),
        "aws_instance.web[0] < terraform_data.web[0]".into(),
        "aws_instance.web[1] < terraform_data.web[1]".into(),
        "azurerm_linux_virtual_machine.left < terraform_data.diamond < coder_agent.main < coder_app.editor"
            .into(),
        r#"M.google_compute_instance.vm < M.terraform_data.step < terraform_data.far < M.coder_agent.main"#
            .replace('M', r#"module.child["a"]"#),
        "M.google_compute_instance.vm < M.terraform_data.step < M.coder_agent.main".replace('M', odd),
    ];
    check_each(BOTH, |tool| {
        let mut lab = Lab::new();
        lab.tool = tool;
        let provider = lab.provider();
        lab.write("main.tf", include_str!("../fixtures/inventory.tf"));
        lab.write("child/main.tf", include_str!("../fixtures/inventory-child.tf"));
        let driven = Driven::new(&lab, |builder| builder.reattach_providers(&provider));
        let plan = driven.init_and_plan();
        assert_eq!(driven.get(|workspace, options| workspace.inventory(None, options)), Inventory::default());
        assert_eq!(
            outline(&driven.get(|workspace, options| workspace.inventory(Some(&plan), options))),
            expected
        );

        driven.get(|workspace, options| workspace.apply(&plan, options));
        let inventory = driven.get(|workspace, options| workspace.inventory(None, options));
        assert_eq!((outline(&inventory), inventory.resources.len()), (expected.to_vec(), 20));
        let resource = |start: &str| {
            inventory.resources.iter().find(|resource| resource.address.starts_with(start)).unwrap()
        };
        let google = r#"module.child["a"].google"#;
        let ids = ["aws_instance.web[1]", "azurerm_linux", "azurerm_windows", google, "aws_eip"]
            .map(|start| resource(start).instance_id.as_deref());
        assert_eq!(ids, [Some("id-web1"), Some("id-left"), Some("id-right"), Some("instance_id-a"), None]);
        let agent_ids = [google, "aws_instance.linked", "azurerm_linux"]
            .map(|start| resource(start).agents[0].instance_id.as_deref());
        assert_eq!(agent_ids, [Some("instance_id-a"), Some("given"), None]);
        let agent = &resource("azurerm_linux").agents[0];
        assert_eq!(
            (agent.token.as_ref().unwrap().expose(), agent.dir.as_deref(), agent.env["PLAIN"].as_str()),
            ("token-main", Some("/work"), "1")
        );
        assert!(!format!("{inventory:?}").contains("token-"));

        lab.set_variable("TF_REATTACH_PROVIDERS", &provider);
        check_each(
            [
                (
                    "",
                    "azurerm_linux_virtual_machine.left id-left terraform_data.diamond coder_agent.main linux amd64",
                ),
                ("--json --planned", r#""instance_id":"given""#),
            ],
            |(flags, line)| {
                let mut command = lab.command(TFBOOT);
                command
                    .arg("inventory")
                    .arg("--terraform")
                    .arg(tool.program())
                    .args(flags.split_whitespace());
                lab.start(&mut command)
                    .finish()
                    .succeeds()
                    .says(line)
                    .never_says("token-")
                    .never_says("MARKER");
            },
        );
    });
}
