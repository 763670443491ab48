//! Bad and unknown arguments.

use std::net::TcpListener;

use crate::lab::{Lab, SSH_PORT, Tool, check_each};

#[test]
fn every_local_problem_is_reported_at_once_before_connecting() {
    let lab = Lab::new();
    let listener = TcpListener::bind(("127.0.0.1", SSH_PORT)).unwrap();
    lab.write("missing.hbs", "fine\n{{nmae}}\n");
    lab.write("broken.hbs", "{{#if a}}\n");
    lab.write("utf16.sh", b"\xff\xfee\0c\0h\0o\0");
    let arguments = r#"
        file {
          template    = "missing.hbs"
          destination = "/a"
        }
        file {
          template    = "broken.hbs"
          destination = "/b"
        }
        file {
          source      = "absent"
          destination = "/c"
        }
        file {
          content     = "x"
          destination = "/${terraform_data.late.output}/"
          mode        = terraform_data.late.output
        }
        scripts            = ["utf16.sh", "."]
        secret_environment = ["NOT_SET"]
        log_file           = "id/log"
    "#;
    lab.write("late.tf", "resource \"terraform_data\" \"late\" {\ninput = \"rw\"\n}");
    let connection = r#"
        timeout  = "soon"
        host_key = "nonsense"
    "#;
    lab.bootstrap(&(lab.login("root") + connection), arguments)
        .fails()
        .says(r#"file[0].template: missing.hbs: line 2: the variable "nmae" is not in vars"#)
        .says("file[1].template: broken.hbs: line ")
        .says("file[2].source: cannot read absent")
        .says("file[3].destination: must name a file")
        .says(r#"file[3].mode: "rw" is not an octal mode"#)
        .says("scripts[0]: utf16.sh is a program or UTF-16 text")
        .says("scripts[1]: . is not a regular file")
        .says("secret_environment[0]: NOT_SET is not set")
        .says("log_file: cannot write")
        .says(r#"connection.timeout: "soon" is not a duration"#)
        .says("connection.host_key: is not a public key");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn validation_names_conflicting_and_missing_arguments() {
    let mut lab = Lab::new();
    check_each(Tool::ALL, |tool| {
        lab.tool = tool;
        let arguments = r#"
            inline      = ["a"]
            script      = "b"
            environment = { "A-B" = "c" }
            run_timeout = "long"
            file {
              destination = "/a"
            }
            install {
              unless = "true"
            }
        "#;
        lab.configure_one("bootstrap", &lab.login("root"), arguments);
        lab.start_terraform(&["validate", "-no-color"])
            .finish()
            .fails()
            .says("script: conflicts with inline")
            .says(r#"environment["A-B"]: is not a variable's name"#)
            .says(r#"run_timeout: "long" is not a duration"#)
            .says("file[0].template: set one of template, content, source")
            .says("install.inline: set one of inline, script");
    });
}

#[test]
fn a_missing_connection_is_named_with_the_other_missing_arguments() {
    let lab = Lab::new();
    let block = r#"
        provisioner "chef-client" {
          node_name           = "a"
          validation_key_path = "absent.pem"
          run_list            = self.output
        }
    "#;
    lab.configure(block);
    lab.apply(&[])
        .fails()
        .says("connection: is missing")
        .says("server_url: is required")
        .says("run_list: is required")
        .says("validation_key_path: names no file");
}

#[test]
fn an_empty_host_is_named_before_connecting() {
    let lab = Lab::new();
    lab.bootstrap(r#"host = """#, "").fails().says("connection.host: is required").never_says("Connecting");
}

#[test]
fn every_argument_may_be_unknown_at_validation() {
    let mut lab = Lab::new();
    lab.write("unknown.tf", "variable \"v\" {}\n");
    let reference = std::fs::read_to_string(crate::lab::repository("docs/reference.md")).unwrap();
    // All the arguments under a heading of the reference, whole or in their elements.
    let unknown = |heading: &str, in_elements: bool| -> String {
        let table = reference.split(heading).nth(1).unwrap().split("\n#").next().unwrap();
        let rows = table
            .lines()
            .filter(|line| line.starts_with("| `"))
            .map(|line| line.split(['|', '`']).collect::<Vec<_>>());
        let assign = |row: Vec<&str>| match row[4].trim() {
            "block" | "blocks" => String::new(),
            kind if in_elements && kind.starts_with("list") => format!("{} = [var.v]\n", row[2]),
            kind if in_elements && (kind.starts_with("map") || kind == "any") => {
                format!("{} = {{ a = var.v }}\n", row[2])
            }
            kind if in_elements && kind.starts_with("string") && row[5].trim() != "required" => String::new(),
            _ => format!("{} = var.v\n", row[2]),
        };
        rows.map(assign).collect()
    };
    check_each(
        [
            (Tool::Terraform, false),
            (Tool::Terraform, true),
            (Tool::OpenTofu, false),
            (Tool::Terraform013, false),
        ],
        |(tool, in_elements)| {
            lab.tool = tool;
            let block = |name: &str| format!("{name} {{\n{}}}\n", unknown(&format!("### `{name}`"), false));
            let shared = unknown("## Both provisioners", in_elements) + &block("ssh");
            let bootstrap = unknown("\"bootstrap\"`", in_elements).replace("scripts = [var.v]", "")
                + &block("file")
                + &block("install");
            let chef = unknown("\"chef-client\"`", in_elements);
            let blocks = format!(
                r#"
                    provisioner "bootstrap" {{
                      {bootstrap}
                      {shared}
                    }}
                    provisioner "chef-client" {{
                      {chef}
                      {shared}
                    }}
                "#
            );
            lab.configure(&blocks);
            assert!(lab.read("main.tf").matches("var.v").count() > 50);
            lab.start_terraform(&["validate", "-no-color"]).finish().succeeds();
        },
    );
}

#[test]
fn a_file_that_the_same_apply_creates_can_be_uploaded() {
    let (lab, host) = Lab::with_host();
    let body = format!(
        r#"
            connection {{
              {}
            }}
            provisioner "local-exec" {{ command = "echo made >made" }}
            provisioner "bootstrap" {{
              dynamic "file" {{
                for_each = [self.id]
                content {{
                  source      = "made"
                  destination = "/srv/made"
                }}
              }}
            }}
        "#,
        lab.login("root")
    );
    lab.configure(&body);
    lab.apply(&[]).succeeds();
    assert_eq!(host.read("/srv/made"), "made\n");
}

#[test]
fn nesting_past_the_limit_is_refused_with_the_limit() {
    let lab = Lab::new();
    let nested = |levels| format!("vars = {}1{}", "{ a = ".repeat(levels), " }".repeat(levels));
    let validate = |arguments: &str| {
        lab.configure_one("bootstrap", &lab.login("root"), arguments);
        lab.start_terraform(&["validate", "-no-color"]).finish()
    };
    validate(&nested(50)).succeeds();
    validate(&nested(51)).fails().says("limit of 50 levels");
}

#[test]
fn a_local_file_that_is_huge_or_endless_is_refused() {
    let lab = Lab::new();
    std::fs::File::create(lab.path("huge")).unwrap().set_len(1 << 40).unwrap();
    std::fs::create_dir(lab.path("loop")).unwrap();
    std::os::unix::fs::symlink(".", lab.path("loop/self")).unwrap();
    crate::lab::run(lab.command("mkfifo").arg("pipe"));
    let arguments = r#"
        script = "huge"
        file {
          source      = "loop"
          destination = "/a"
        }
        file {
          source      = "pipe"
          destination = "/a"
        }
    "#;
    lab.bootstrap(&lab.login("root"), arguments)
        .fails()
        .says("script: huge is larger than the limit of 64.0 MiB")
        .says("file[0].source: loop/self: file system loop")
        .says("file[1].source: pipe is not a regular file");
}
