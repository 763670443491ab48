//! Local files as editors and Windows save them. Scripts, SSH keys and credentials have tests of
//! their own.

use serde_json::json;

use crate::chef_node::NODE;
use crate::lab::Lab;

#[test]
fn chefs_files_give_the_same_node_however_they_were_saved() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    let key = host.sh("openssl genrsa 2048");
    let ways: [fn(&str) -> String; 4] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n").trim_end()),
    ];
    let arguments = format!(
        r#"
            {NODE}
            validation_key_path = "mes clés/ключ.pem"
            ohai_hints          = ["mes clés/日本 hint.json"]
            attributes_json     = file("mes clés/attributes.json")
        "#
    );
    for (run, save) in (1..).zip(ways) {
        lab.write("mes clés/ключ.pem", save(&key));
        lab.write("mes clés/日本 hint.json", save("{\n  \"a\": \"é\"\n}\n"));
        lab.write("mes clés/attributes.json", save("{\n  \"id\": 123456789012345678901234567890\n}\n"));
        lab.chef(&lab.login("root"), &arguments).succeeds();
        assert_eq!(host.read(&format!("/srv/chef/{run}/etc/validation.pem")), key);
        assert_eq!(host.json("/etc/chef/ohai/hints/日本 hint.json"), json!({"a": "é"}));
        assert_eq!(
            host.read("/etc/chef/first-boot.json"),
            r#"{"id":123456789012345678901234567890,"run_list":["app"]}"#
        );
    }

    lab.write("mes clés/ключ.pem", b"\xff\xfe-\0-\0");
    lab.write("mes clés/日本 hint.json", "{'a': 1}");
    lab.chef(&lab.login("root"), &arguments)
        .fails()
        .says("ключ.pem is not UTF-8 text")
        .says("hint.json is not JSON");
}

#[test]
fn a_mistake_in_attributes_json_is_named_with_its_line() {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    lab.chef(
        &lab.login("root"),
        &format!("{NODE} skip_register = true\nattributes_json = \"{{\\n\\\"a\\\": 1,}}\""),
    )
    .fails()
    .says("attributes_json: is not valid JSON: trailing comma at line 2");
}
