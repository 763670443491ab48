//! Installing the client: Chef's real install script, packages, and what goes wrong with them.

use std::sync::atomic::Ordering::SeqCst;

use crate::chef_node::NODE;
use crate::lab::web::{Response, Web, ok};
use crate::lab::{Host, Lab, Outcome, Relay, SSH_PORT, check_each, chef, noise};

/// A real `.deb` that holds the stand-in client, and its SHA-256.
pub fn package(host: &Host, product: &str, version: &str) -> (Vec<u8>, String) {
    let root = format!("/srv/{product}-{version}");
    host.write_program(&format!("{root}/opt/{product}/bin/{product}-client"), chef::CLIENT);
    host.write(&format!("{root}/opt/{product}/bin/version"), version);
    host.write(&format!("{root}/opt/{product}/padding"), noise(300_000, 1));
    let control = format!(
        "Package: {product}\nVersion: {version}\nArchitecture: all\nMaintainer: tfboot\nDescription: A stand-in\n"
    );
    host.write(&format!("{root}/DEBIAN/control"), control);
    let hash =
        host.sh(&format!("dpkg-deb --build {root} {root}.deb >/dev/null; sha256sum {root}.deb | cut -c1-64"));
    (host.bytes(&format!("{root}.deb")), hash.trim().into())
}

fn apply(lab: &Lab, more: &str) -> Outcome {
    lab.chef(&lab.login("deploy"), &format!("{NODE} skip_register = true\n{more}"))
}

#[test]
fn chefs_own_install_script_installs_a_real_package_from_a_mirror() {
    let (lab, host) = Lab::with_host();
    let (deb, hash) = package(&host, "chef", "18.4.2");
    let generate = "require 'mixlib/install'; print Mixlib::Install.install_sh(base_url: 'http://MIRROR')";
    let script = host.sh(&format!("ruby -e \"{generate}\""));
    let mirror = Web::new(move |request| match request.target.split('?').next().unwrap() {
        "/install.sh" => ok(script.replace("MIRROR", &request.headers["host"])),
        "/current/chef/metadata" => {
            ok(format!("url\thttp://{}/chef.deb\nsha256\t{hash}\n", request.headers["host"]))
        }
        "/chef.deb" => ok(deb.clone()),
        _ => Response::Status(404, Vec::new()),
    });
    let with =
        |more: &str| apply(&lab, &format!("installer_url = \"{}\"\n{more}", mirror.url("/install.sh")));

    with(r#"version = "18.4""#).fails().says("The install script failed");
    let older = r#"
        version = "17"
        channel = "current"
    "#;
    with(older).fails().says("is version 18.4.2, not 17");
    assert_eq!(host.chef_runs(), 0);
    host.sh("dpkg --purge chef");
    let current = r#"
        version = "18.4"
        channel = "current"
    "#;
    with(current).succeeds().says("Setting up chef (18.4.2)");
    assert!(
        mirror
            .requests()
            .iter()
            .any(|request| request.target.starts_with("/current/chef/metadata?v=18.4&p=debian"))
    );
    assert_eq!((host.chef_runs(), host.sh("ls /tmp")), (1, String::new()));
}

fn bad_mirror() -> Web {
    Web::new(|request| match request.target.as_str() {
        "/page" => ok("\n<!DOCTYPE html><p>Sign in"),
        "/empty" => ok(""),
        "/half" => Response::Raw(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\necho half".into()),
        "/cut" => Response::Raw(b"HTTP/1.0 200 OK\r\n\r\nif true; then\n".into()),
        "/idle" => ok("exit 0"),
        "/failing" => ok("exit 5"),
        _ => Response::Status(404, Vec::new()),
    })
}

#[test]
fn a_bad_download_or_installer_stops_the_run_at_that_stage() {
    let (lab, host) = Lab::with_host();
    let mirror = bad_mirror();
    check_each(
        [
            ("/absent", "Cannot download"),
            ("/page", "gave an empty or error page"),
            ("/empty", "gave an empty or error page"),
            ("/half", "Cannot download"),
            ("/cut", "damaged or cut short"),
            ("/idle", "reported success, but there is no chef-client"),
            ("/failing", "failed with exit code 5"),
        ],
        |(path, complaint)| {
            apply(&lab, &format!("installer_url = \"{}\"", mirror.url(path)))
                .fails()
                .says(r#""Install chef-client" failed"#)
                .says(complaint);
        },
    );
    assert!(!host.exists("/etc/chef"));
}

#[test]
fn a_failed_download_does_not_show_the_secrets_in_its_url() {
    let (lab, host) = Lab::with_host();
    let mirror = bad_mirror();
    check_each(["MARKER", "MARKER:", "user:MARKER"], |login| {
        let url = mirror.url("/absent?signature=MARKER-0123456789").replace("://", &format!("://{login}@"));
        apply(&lab, &format!("installer_url = \"{url}\""))
            .fails()
            .says("Cannot download")
            .never_says("MARKER");
    });
    assert!(!host.exists("/etc/chef"));
}

/// The `installer_url` argument for a mirror that asks for a licence ID.
fn licensed_installer(host: &Host) -> String {
    let script = host.sh(&format!("curl -s {}", chef::installer().url("/")))
        + "echo \"fetching ?license_id=$CHEF_LICENSE_KEY\"\n";
    let mirror = Web::new(move |request| {
        if request.target.ends_with("?license_id=MARKER-1") {
            ok(script.clone())
        } else {
            ok("<html>Licence required</html>")
        }
    });
    format!("installer_url = \"{}\"\n", mirror.url("/install.sh"))
}

#[test]
fn the_lack_of_a_licence_id_is_explained() {
    let (lab, host) = Lab::with_host();
    let url = licensed_installer(&host);
    apply(&lab, &url).fails().says("set license_id");
}

#[test]
fn a_licence_id_reaches_either_downloader_and_no_output() {
    let (lab, host) = Lab::with_host();
    let url = licensed_installer(&host);
    for downloader in ["curl", "wget"] {
        apply(&lab, &format!("{url} license_id = \"MARKER-1\""))
            .succeeds()
            .says("fetching ?[masked]")
            .never_says("MARKER");
        host.sh(&format!("rm -r /opt/chef /usr/bin/{downloader}"));
    }
    apply(&lab, &url).fails().says("needs curl or GNU wget");
}

#[test]
fn a_package_is_downloaded_or_uploaded_and_checked() {
    let (lab, host) = Lab::with_host();
    let (deb, hash) = package(&host, "cinc", "18.5.0");
    lab.write("cinc.deb", &deb);
    let mirror = Web::new(move |_| ok(deb.clone()));
    let wrong = format!("package_sha256 = \"{}\"", "0".repeat(64));
    let url = format!("product = \"cinc\"\npackage_url = \"{}\"", mirror.url("/get?v=1"));
    let path = r#"
        product      = "cinc"
        package_path = "cinc.deb"
    "#;

    apply(&lab, &url).fails().says("package_url: needs package_sha256");
    apply(&lab, &format!("{url}\n{wrong}")).fails().says(&format!("SHA-256 is {hash}"));
    apply(&lab, &format!("{path}\n{wrong}"))
        .fails()
        .says(&format!("package_path: has the SHA-256 {hash}"))
        .never_says("Connecting");
    for source in [&url, path] {
        host.sh("dpkg --purge cinc 2>&1");
        let arguments = format!(
            r#"
                {source}
                license_id     = "left-over"
                package_sha256 = "{}"
            "#,
            hash.to_uppercase()
        );
        apply(&lab, &arguments).succeeds().says("Setting up cinc");
    }
    assert_eq!(host.chef_arguments(2), "/opt/cinc/bin/cinc-client -j /etc/cinc/first-boot.json -E _default");
    assert!(!host.read("/srv/chef/2/environment").contains("CHEF_LICENSE_KEY"));
    assert_eq!(host.chef_settings("/etc/cinc/client.rb")["client_key"], "/etc/cinc/client.pem");

    let relay = Relay::with_round_trip(SSH_PORT, 0);
    lab.chef(&lab.login_at("deploy", relay.port), &format!("{NODE} skip_register = true\n{path}")).succeeds();
    assert!(relay.counts.bytes_up.load(SeqCst) < 100_000, "an installed client needs no upload");
}

#[test]
fn the_client_is_found_wherever_its_package_put_it() {
    let (lab, host) = Lab::with_host();
    let released =
        |version: &str, time: &str| format!("/hab/pkgs/chef/chef-infra-client/{version}/{time}/bin");
    for (version, time) in [("19.10.1", "20261201000000"), ("19.9.0", "20260601000000")] {
        host.write_program(&format!("{}/chef-client", released(version, time)), chef::CLIENT);
        host.write(&format!("{}/version", released(version, time)), version);
    }
    host.install_chef();
    host.write_program("/srv/odd place/chef", chef::CLIENT);
    let pinned = r#"
        product = "chef-ice"
        version = "19.9"
    "#;
    for (run, (arguments, client)) in (1..).zip([
        (r#"product = "chef-ice""#, released("19.10.1", "20261201000000") + "/chef-client"),
        (pinned, released("19.9.0", "20260601000000") + "/chef-client"),
        ("", "/opt/chef/bin/chef-client".into()),
        (r#"client_path = "/srv/odd place/chef""#, "/srv/odd place/chef".into()),
    ]) {
        apply(&lab, &format!("installer_url = \"http://unused.lab.invalid\"\n{arguments}")).succeeds();
        assert!(
            host.chef_arguments(run).starts_with(&format!("{client} -j")),
            "{}",
            host.chef_arguments(run)
        );
    }
}
