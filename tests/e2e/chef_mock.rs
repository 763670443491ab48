//! What goiardi lacks, on a mock of Chef Server's documented behaviour: organizations, API 1,
//! policy fields and permissions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::lab::web::{Request, Response, Web, ok};
use crate::lab::{Host, Lab, check_each};

/// Records by path, each with its creator. `admin` may do anything; `user` is an ordinary one.
#[derive(Default)]
struct Store {
    records: BTreeMap<String, (String, Value)>,
}

impl Store {
    fn answer(&mut self, request: &Request) -> Response {
        let refuse =
            |status, words: &str| Response::Status(status, json!({"error": [words]}).to_string().into());
        if !request.headers.contains_key("x-chef-version") {
            return ok("<html>Are you looking for the Chef Infra Server?</html>");
        }
        let Some(path) = request.target.strip_prefix("/organizations/acme/") else {
            return refuse(404, "organization does not exist.");
        };
        let (who, is_api_0) =
            (request.headers["x-ops-userid"].clone(), request.headers["x-ops-server-api-version"] == "0");
        let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let (path, wants_key) =
            path.strip_suffix("/keys/default").map_or((path, false), |client| (client, true));
        let is_client = path.starts_with("clients");
        let reply = match (request.method.as_str(), self.records.get(path).cloned()) {
            ("POST" | "PUT", _) if is_client && who != "admin" => {
                return refuse(403, "missing create permission");
            }
            ("POST", _) => {
                let path = format!("{path}/{}", body["name"].as_str().unwrap());
                if self.records.contains_key(&path) {
                    return refuse(409, "already exists");
                }
                if is_client && !is_api_0 {
                    // As chef-zero does.
                    body["public_key"].take();
                }
                self.records.insert(path, (who, body));
                return Response::Status(201, b"{\"uri\": \"\"}".into());
            }
            ("GET", None) if path == "nodes" => json!({}),
            ("GET", None) if path.ends_with("/keys") => json!([{"name": "default"}, {"name": "spare"}]),
            (_, None) => return refuse(404, "not found"),
            ("GET", Some((_, record))) if is_client && !is_api_0 && !wants_key => {
                json!({"name": record["name"]})
            }
            ("GET", Some((_, record))) => record,
            ("PUT", _) if is_client && !is_api_0 => {
                return refuse(400, "Since Server API v1, all keys must be updated via the keys endpoint.");
            }
            ("PUT", Some((creator, _))) if creator != who && who != "admin" => {
                return refuse(403, "missing update permission");
            }
            ("PUT", Some((creator, _))) => self.records.insert(path.into(), (creator, body)).unwrap().1,
            _ => self.records.remove(path).unwrap().1,
        };
        ok(reply.to_string())
    }
}

fn setting() -> (Lab, Host, Web, Arc<Mutex<Store>>) {
    let (lab, host) = Lab::with_host();
    host.install_chef();
    lab.write("user.pem", host.sh("openssl genrsa 2048"));
    let store = Arc::new(Mutex::new(Store::default()));
    let shared = store.clone();
    let server = Web::new(move |request| shared.lock().unwrap().answer(request));
    (lab, host, server, store)
}

fn as_user(server: &Web, user: &str, more: &str) -> String {
    let url = server.url("//organizations/acme/");
    format!(
        r#"
            node_name  = "web-1"
            server_url = "{url}"
            user_name  = "{user}"
            user_key   = file("user.pem")
            {more}
        "#
    )
}

#[test]
fn the_client_creates_its_node_with_its_policy_and_chefs_own_library_verifies_every_signature() {
    let (lab, host, server, store) = setting();
    let policy = r#"
        policy_name    = "app"
        policy_group   = "prod"
        named_run_list = "first"
        environment    = "ignored"
    "#;
    lab.chef(&lab.login("root"), &as_user(&server, "admin", policy)).succeeds();
    lab.chef(&lab.login("root"), &as_user(&server, "admin", policy)).succeeds().says("keeps its key");
    let (creator, node) = store.lock().unwrap().records["nodes/web-1"].clone();
    assert_eq!(
        (creator.as_str(), &node["policy_name"], &node["policy_group"]),
        ("web-1", &json!("app"), &json!("prod"))
    );
    assert_eq!(host.chef_arguments(1), "/opt/chef/bin/chef-client -j /etc/chef/first-boot.json -n first");

    let recorded = |request: &Request| {
        let key = if request.headers["x-ops-userid"] == "admin" {
            lab.read("user.pem")
        } else {
            host.read("/etc/chef/client.pem")
        };
        json!({"method": request.method, "path": request.target, "headers": request.headers, "body": String::from_utf8_lossy(&request.body), "key": key})
    };
    let mut requests: Vec<Value> = server.requests().iter().map(recorded).collect();
    let count = requests.len();
    requests.push(requests[0].clone());
    requests[count]["path"] = json!("/tampered");
    host.write("/srv/requests.json", json!(requests).to_string());
    host.write("/srv/verify.rb", include_str!("../fixtures/verify-signatures.rb"));
    assert_eq!((count, host.sh("ruby /srv/verify.rb /srv/requests.json")), (7, format!("{count}\n")));

    lab.chef(&lab.login("root"), &as_user(&server, "admin", "run_list = []")).succeeds();
    assert_eq!(store.lock().unwrap().records["nodes/web-1"].1.get("policy_name"), None);
}

#[test]
fn recreating_without_permission_destroys_nothing_and_with_it_the_client_owns_the_node() {
    let (lab, host, server, store) = setting();
    let recreate = "run_list = []\nrecreate_client = true";
    lab.chef(&lab.login("root"), &as_user(&server, "admin", recreate)).succeeds();
    host.sh("rm -r /etc/chef");
    let old_node =
        ("admin".to_owned(), json!({"name": "web-1", "normal": {"kept": 1}, "policy_name": "old"}));
    store.lock().unwrap().records.insert("nodes/web-1".into(), old_node);
    let before = store.lock().unwrap().records.clone();

    lab.chef(&lab.login("root"), &as_user(&server, "user", recreate))
        .fails()
        .says("user has no permission")
        .says("missing create permission");
    assert_eq!(store.lock().unwrap().records, before);

    lab.chef(&lab.login("root"), &as_user(&server, "admin", recreate)).succeeds();
    let after = store.lock().unwrap().records.clone();
    assert_ne!(after["clients/web-1"], before["clients/web-1"]);
    let (creator, node) = &after["nodes/web-1"];
    assert_eq!(
        (creator.as_str(), &node["normal"]["kept"], node.get("policy_name")),
        ("web-1", &json!(null), None)
    );
    assert!(
        server
            .requests()
            .iter()
            .any(|request| request.method == "DELETE" && request.target.ends_with("/keys/spare"))
    );
}

#[test]
fn deregistering_needs_no_connection_and_tells_gone_from_a_wrong_organization() {
    let (lab, _host, server, _store) = setting();
    let apply = |organization: &str| {
        let arguments = as_user(&server, "user", r#"action = "deregister""#).replace("acme", organization);
        lab.configure(&format!("provisioner \"chef-client\" {{\n{arguments}\n}}"));
        lab.apply(&[])
    };
    apply("acme").succeeds().says("Already gone");
    apply("acne").fails().says("Check server_url").says("organization does not exist");
}

#[test]
fn a_server_error_says_what_to_do_and_is_never_read_as_absence() {
    let (lab, host, _server, _store) = setting();
    let raw = |status: &str, header: &str, body: &str| {
        format!("HTTP/1.1 {status}\r\n{header}Content-Length: {}\r\n\r\n{body}", body.len())
    };
    check_each(
        [
            (
                raw("401 No", "Date: Wed, 01 Jan 2020 00:00:00 GMT\r\n", r#"{"error":["Failed"]}"#),
                "clock and the server's are",
            ),
            (
                raw("401 No", "", r#"{"error":"Invalid signature"}"#),
                "Check user_name and user_key. It says: Invalid signature",
            ),
            (raw("403 No", "", "{}"), "admin has no permission"),
            (raw("200 OK", "", "<html>Welcome</html>"), "The reply is not JSON"),
            (raw("200 OK", "", ""), "The reply is empty"),
            (raw("404 No", "", "<html>nginx</html>"), "Check server_url"),
            (
                raw("301 Moved", "Location: https://elsewhere.lab.invalid/\r\n", ""),
                "It points to https://elsewhere.lab.invalid/",
            ),
            (raw("503 Busy", "Connection: close\r\n", ""), "It failed 5 times in a row"),
        ],
        |(reply, advice)| {
            let server = Web::new(move |_| Response::Raw(reply.clone().into()));
            lab.chef(&lab.login("root"), &as_user(&server, "admin", "run_list = []")).fails().says(advice);
            assert!(server.requests().iter().all(|request| request.method == "GET"));
        },
    );
    assert!(!host.exists("/etc/chef"));
}

#[test]
fn a_reply_that_is_lost_after_the_server_acted_is_made_good() {
    let (lab, _host, _server, store) = setting();
    let (shared, lost) = (store.clone(), Mutex::new(Vec::new()));
    let server = Web::new(move |request| {
        let (answer, mut lost) = (shared.lock().unwrap().answer(request), lost.lock().unwrap());
        if request.method == "POST" && !lost.contains(&request.target) {
            lost.push(request.target.clone());
            return Response::Raw(Vec::new());
        }
        answer
    });
    lab.chef(&lab.login("root"), &as_user(&server, "admin", "run_list = []")).succeeds();
    assert_eq!(store.lock().unwrap().records.len(), 2);
}

#[test]
fn a_vault_grant_that_a_rival_overwrites_is_made_again() {
    let (lab, host, _server, store) = setting();
    host.write("/srv/user.pem", lab.read("user.pem"));
    let field = host.sh("printf secret | openssl pkeyutl -encrypt -inkey /srv/user.pem | base64");
    let keys = |clients: Value| {
        (
            "admin".to_owned(),
            json!({"id": "main_keys", "admins": ["admin"], "clients": clients, "admin": field}),
        )
    };
    store.lock().unwrap().records.insert("data/db/main_keys".into(), keys(json!([])));
    let (shared, rival) = (store.clone(), Mutex::new(Some(keys(json!(["rival"])))));
    let server = Web::new(move |request| {
        let mut store = shared.lock().unwrap();
        let answer = store.answer(request);
        if request.method == "PUT" {
            store
                .records
                .extend(rival.lock().unwrap().take().map(|stale| ("data/db/main_keys".into(), stale)));
        }
        answer
    });
    let vault = r#"
        run_list   = []
        vault_json = "{\"db\":\"main\"}"
    "#;
    lab.chef(&lab.login("root"), &as_user(&server, "admin", vault)).succeeds();
    assert_eq!(store.lock().unwrap().records["data/db/main_keys"].1["clients"], json!(["rival", "web-1"]));
}
