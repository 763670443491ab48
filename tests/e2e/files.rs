//! `file` blocks.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::Ordering::SeqCst;

use crate::lab::{Lab, Relay, Rules, SSH_PORT, check_each, hcl, noise, numbered_lines, wait_until};

pub const AWKWARD: &str =
    "a'b\"c\\d $(touch /srv/ran) `id` #{1+1} ${x} %s {{y}} <&> é日本\n\t-x * ~ !\r\nend\\";

fn file(arguments: &str) -> String {
    format!(
        r"
            file {{
              {arguments}
            }}
        "
    )
}

#[test]
fn folders_land_where_the_file_provisioner_puts_them() {
    let (lab, host) = Lab::with_host();
    lab.write("tree/a.txt", "a");
    lab.write("tree/.hidden", "");
    lab.write("tree/sub dir/-b.bin", noise(100_000, 1));
    std::fs::create_dir(lab.path("tree/empty")).unwrap();
    host.sh("for kind in ours theirs; do mkdir -p /srv/$kind/whole /srv/$kind/contents; done");

    let mut blocks = String::new();
    for (source, destination) in [("tree", "whole"), ("tree/", "contents"), ("tree/a.txt", "renamed")] {
        let arguments = |kind| format!("source = \"{source}\"\ndestination = \"/srv/{kind}/{destination}\"");
        blocks += &format!(
            r#"
                provisioner "file" {{
                  {}
                }}
            "#,
            arguments("theirs")
        );
        blocks += &format!("provisioner \"bootstrap\" {{\n{}}}\n", file(&arguments("ours")));
    }
    lab.configure(&format!("connection {{\n{}}}\n{blocks}", lab.login("root")));
    lab.apply(&[]).succeeds();

    let listing = |kind| host.sh(&format!("cd /srv/{kind}; find . -printf '%p %y %m\n' | sort"));
    assert_eq!(listing("ours"), listing("theirs"));
    host.sh("diff -r /srv/ours /srv/theirs");
    assert_eq!(host.bytes("/srv/ours/whole/tree/sub dir/-b.bin"), noise(100_000, 1));
}

#[test]
fn names_content_and_variables_come_through_exactly() {
    let (lab, host) = Lab::with_host();
    lab.write("t.hbs", "{{text}}|{{big}}|{{json all}}");
    lab.write("t.sh.hbs", "printf %s {{shell text}}");
    let (text, name) = (hcl(AWKWARD), AWKWARD.replace('/', "_"));
    let arguments = [
        format!(
            "vars = {{ text = {text}, big = 123456789012345678901234567890, all = [18446744073709551617, 0.1, null, true, \"7\"] }}\n"
        ),
        file(&format!("content = {text}\ndestination = {}", hcl(&format!("/srv/{name}/{name}")))),
        file("template = \"t.hbs\"\ndestination = \"/srv/rendered\""),
        file("template = \"t.sh.hbs\"\ndestination = \"/srv/quoted.sh\""),
        file("content = \"\"\ndestination = \"~/empty\""),
        file("content = \"a\\u0000b\"\ndestination = \"-relative/nul\""),
        format!("environment = {{ TEXT = {text} }}\n"),
        r#"inline = ["printf %s \"$TEXT\" >/srv/variable", "sh /srv/quoted.sh >/srv/unquoted"]"#.into(),
    ];
    lab.bootstrap(&lab.login("root"), &arguments.concat()).succeeds();

    check_each([&format!("/srv/{name}/{name}"), "/srv/variable", "/srv/unquoted"], |path| {
        assert_eq!(host.read(path), AWKWARD, "{path}");
    });
    let rendered =
        format!("{AWKWARD}|123456789012345678901234567890|[18446744073709551617,0.1,null,true,\"7\"]");
    assert_eq!(host.read("/srv/rendered"), rendered);
    assert_eq!((host.read("/root/empty"), host.read("/root/-relative/nul")), (String::new(), "a\0b".into()));
    assert!(!host.exists("/srv/ran"));
}

#[test]
fn a_replaced_file_keeps_the_access_that_is_not_given() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /srv; for f in kept remoded secret; do echo old >$f; chown plain $f; chmod 660 $f; done");
    lab.write("tool/bin/run", "#!/bin/sh\n");
    std::fs::set_permissions(lab.path("tool/bin/run"), PermissionsExt::from_mode(0o700)).unwrap();
    symlink("run", lab.path("tool/bin/link")).unwrap();
    let arguments = r#"
        sudo = true
        file {
          content     = "new"
          destination = "/srv/kept"
        }
        file {
          content     = "new"
          destination = "/srv/remoded"
          mode        = "4750"
        }
        file {
          content     = "hidden"
          destination = "/srv/secret"
          secret      = true
        }
        file {
          source      = "tool/"
          destination = "/srv"
          owner       = "ops:ops"
        }
        file {
          source      = "tool/bin/run"
          destination = "/srv/into/"
        }
    "#;
    lab.bootstrap(&lab.login("deploy"), arguments).succeeds();
    assert_eq!(host.read("/srv/kept"), "new");
    check_each(
        [
            ("/srv/kept", "660 5003:0"),
            ("/srv/remoded", "4750 5003:0"),
            ("/srv/secret", "600 5003:0"),
            ("/srv/bin/run", "755 5002:5002"),
            ("/srv/bin/link", "755 5002:5002"),
            ("/srv/bin", "755 5002:5002"),
            ("/srv", "755 0:0"),
            ("/srv/into/run", "755 0:0"),
        ],
        |(path, access)| {
            assert_eq!(host.access(path), access, "{path}");
        },
    );
}

#[test]
fn a_user_replaces_a_read_only_file_of_their_own() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /home/plain; echo old | tee key open; chmod 400 key; chmod 640 open; chown plain: key open");
    let arguments = ["key", "open"].map(|name| file(&format!("content = \"new\"\ndestination = \"{name}\"")));
    lab.bootstrap(&lab.login("plain"), &arguments.concat()).succeeds();
    assert_eq!(host.sh("cd /home/plain; cat key open; stat -c %a key open"), "newnew400\n640\n");
}

#[test]
fn only_links_of_root_and_the_login_user_are_written_through() {
    let (lab, host) = Lab::with_host();
    host.sh(
        "cd /srv; echo old | tee real victim; ln -s real ours; ln -s victim theirs; chown -h plain theirs",
    );
    let arguments = ["ours", "theirs", "beside"]
        .map(|name| file(&format!("content = \"new\"\ndestination = \"/srv/{name}\"")));
    lab.bootstrap(&lab.login("root"), &arguments.concat()).succeeds();
    assert_eq!(host.sh("cd /srv; readlink ours; cat real victim theirs beside"), "real\nnewold\nnewnew");
    host.sh("cd /srv; ln -s victim logins; chown -h deploy logins");
    let arguments = r#"
        file {
          content     = "through"
          destination = "/srv/logins"
        }
        sudo = true
    "#;
    lab.bootstrap(&lab.login("deploy"), arguments).succeeds();
    assert_eq!(host.read("/srv/victim"), "through");
    assert_eq!(host.leftovers(), "");
}

#[test]
fn a_file_that_cannot_be_placed_fails_with_the_cause_and_leaves_the_old_one() {
    let (lab, host) = Lab::with_host();
    host.sh("mkdir /srv/small; mount -t tmpfs -o size=64k small /srv/small; echo old >/srv/small/file");
    lab.write("large", noise(200_000, 2));
    check_each(
        [
            ("root", "source = \"large\"\ndestination = \"/srv/small/file\"", "No space left"),
            (
                "root",
                "content = \"x\"\ndestination = \"/srv/small/file\"\nowner = \"nobody-here\"",
                "nobody-here",
            ),
            (
                "root",
                "content = \"x\"\ndestination = \"/srv/small\"",
                "/srv/small exists and is not a regular file",
            ),
            (
                "root",
                "content = \"x\"\ndestination = \"/dev/null\"",
                "/dev/null exists and is not a regular file",
            ),
            ("plain", "content = \"x\"\ndestination = \"/etc/new\"", "Permission denied"),
        ],
        |(user, arguments, cause)| {
            lab.bootstrap(&lab.login(user), &file(arguments))
                .fails()
                .says(r#""Upload 1 file" failed"#)
                .says(cause);
            assert_eq!((host.read("/srv/small/file"), host.leftovers()), ("old\n".into(), String::new()));
        },
    );
}

#[test]
fn data_behind_a_skipped_install_step_is_still_right() {
    let (lab, host) = Lab::with_host();
    lab.write("install.sh", [b"exit 1\n".to_vec(), noise(300_000, 3)].concat());
    lab.write("early", noise(3_000_001, 4));
    lab.write("late", noise(70_000, 5));
    let arguments = r#"
        file {
          source      = "early"
          destination = "/srv/early"
        }
        file {
          source        = "late"
          destination   = "/srv/late"
          after_install = true
        }
        install {
          unless = "true"
          script = "install.sh"
        }
    "#;
    lab.bootstrap(&lab.login("root"), arguments).succeeds();
    assert!(host.bytes("/srv/early") == noise(3_000_001, 4) && host.bytes("/srv/late") == noise(70_000, 5));
}

#[test]
fn data_behind_a_skipped_wait_for_cloud_init_is_still_right() {
    let (lab, host) = Lab::with_host();
    // They use up the room for text inside the script, to the last byte.
    for number in 0..128 {
        lab.write(format!("texts/{number}"), "x".repeat(64 << 10));
    }
    let arguments = r#"
        file {
          source      = "texts"
          destination = "/srv"
        }
        file {
          content       = "late"
          destination   = "/srv/late"
          after_install = true
        }
        install { inline = ["echo installed"] }
    "#;
    assert_eq!(lab.bootstrap(&lab.login("root"), arguments).succeeds().host_lines(), ["installed"]);
    assert_eq!(host.read("/srv/late"), "late");
}

#[test]
fn a_long_upload_shows_progress_and_the_file_appears_whole() {
    let (lab, host) = Lab::alone().and_host();
    lab.write("large", noise(12_000_000, 6));
    let relay = Relay::new(SSH_PORT, |_| Rules { bytes_per_second: Some(2_000_000), ..Rules::default() });
    let arguments = r#"
        file {
          source      = "large"
          destination = "/srv/large"
        }
        idle_timeout = "4s"
    "#;
    let running = lab.start_bootstrap(&lab.login_at("root", relay.port), arguments);
    wait_until("the file appears", || host.exists("/srv/large"));
    assert!(host.bytes("/srv/large") == noise(12_000_000, 6));
    running.finish().succeeds().says("Uploading: ");
    assert!(relay.counts.bytes_up.load(SeqCst) < 12_200_000);
}

#[test]
fn a_large_file_takes_as_many_channels_as_the_server_allows() {
    let lab = Lab::new();
    let (host, bytes) = (lab.host(), noise(20_000_001, 7));
    lab.write("large", &bytes);
    check_each([(2201, 9), (2202, 3), (2203, 1)], |(port, sessions)| {
        host.start_sshd(port, &format!("MaxSessions {sessions}"));
        let arguments = file(&format!("source = \"large\"\ndestination = \"/srv/{port}\"")) + "sudo = true";
        lab.bootstrap(&lab.login_at("deploy", port), &arguments).succeeds();
        assert!(host.bytes(&format!("/srv/{port}")) == bytes);
        // The session that asked for the content may or may not have ended by then.
        assert!([sessions, sessions + 1].contains(&host.log(port).matches("Starting session").count()));
    });
}

#[test]
fn what_compresses_travels_compressed_unless_the_host_has_no_gzip() {
    let (lab, host) = Lab::with_host();
    let (text, package) = (numbered_lines(500_000).into_bytes(), noise(4_000_000, 8));
    let sent = |bytes: &[u8]| {
        lab.write("upload", bytes);
        let relay = Relay::new(SSH_PORT, |_| Rules::default());
        let arguments = r#"
            file {
              source      = "upload"
              destination = "/srv/upload"
            }
            sudo = true
        "#;
        lab.bootstrap(&lab.login_at("deploy", relay.port), arguments).succeeds();
        assert!(host.bytes("/srv/upload") == bytes && host.leftovers().is_empty());
        relay.counts.bytes_up.load(SeqCst)
    };
    assert!(sent(&text[..1_500_000]) < 300_000);
    assert!(sent(&[&package[..], &text].concat()) < package.len() + text.len() / 3);
    host.sh("rm /usr/bin/gzip");
    assert!(sent(&text) > text.len());
}
