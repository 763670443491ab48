//! `examples/stack`, on four hosts with real nginx.

use crate::lab::{Host, Lab, Outcome};

fn apply(lab: &Lab, revision: u32, balancing: &str) -> Outcome {
    lab.apply(&[&format!("-var=revision={revision}"), &format!("-var=balancing={balancing}")])
}

/// A reload replaces nginx's workers.
fn workers(host: &Host) -> String {
    host.sh("pgrep -f 'nginx: worke[r]'")
}

#[test]
fn a_token_travels_a_bad_configuration_changes_nothing_and_a_second_run_reloads_nothing() {
    let mut lab = Lab::new();
    lab.set_variable("DB_PASSWORD", "it's MARKER");
    let hosts = [2201, 2202, 2203, 2204].map(|port| {
        let host = lab.host();
        host.sh("mkdir -p /var/log/nginx /var/lib/nginx");
        host.start_sshd(port, "");
        host
    });
    let [database, apps @ .., balancer] = &hosts;
    // These hosts share one network, in which nothing may take a default port.
    for app in apps {
        app.sh("rm /etc/nginx/sites-enabled/default");
    }
    lab.copy_example("stack");
    lab.write(
        "terraform.tfvars",
        r#"
            user             = "deploy"
            private_key_path = "id"
            database         = { host = "127.0.0.1", port = 2201 }
            apps             = [{ host = "127.0.0.1", port = 2202, http_port = 2302 }, { host = "127.0.0.1", port = 2203, http_port = 2303 }]
            balancer         = { host = "127.0.0.1", port = 2204, http_port = 2304 }
        "#,
    );
    let page = || balancer.sh("curl -fsS http://127.0.0.1:2304/");

    let first = apply(&lab, 1, "least_conn");
    first.succeeds().never_says("MARKER").never_says("output suppressed");
    let token = database.read("/var/lib/store/join-token");
    first.never_says(token.trim());
    for app in apps {
        assert_eq!(
            (app.read("/etc/app/join-token"), app.access("/etc/app/app.env")),
            (token.clone(), "600 0:0".into())
        );
        assert_eq!(app.sh(". /etc/app/app.env; echo $DB_PASSWORD"), "it's MARKER\n");
    }
    assert!(token.len() == 33 && page().contains("The app is running"));

    let state = || {
        let files = "cat /etc/nginx/conf.d/*; stat -c %y /etc/nginx/conf.d/* /etc/nginx/sites-available/*";
        hosts[1..].iter().map(|host| workers(host) + &host.sh(files)).collect::<Vec<_>>()
    };
    let before = state();
    apply(&lab, 2, "least_conn").succeeds().says("0 changed, 2 unchanged").never_says("1 changed");
    assert_eq!(state(), before);

    apply(&lab, 3, "no_such_directive").fails().says("unknown directive").says("The old files are back");
    assert_eq!(state(), before);
    balancer.sh("nginx -t 2>&1");
    apply(&lab, 4, "least_conn").succeeds();
    assert_eq!(state(), before);

    apply(&lab, 5, "ip_hash").succeeds().says("1 changed (/etc/nginx/conf.d/balancer.conf)");
    crate::lab::wait_until("nginx has reloaded", || !before[2].starts_with(&workers(balancer)));
    assert!(state()[..2] == before[..2] && page().contains("The app is running"));
    for host in &hosts {
        assert_eq!(host.leftovers(), "");
    }
}
