//! What becomes of a file's owner, links and place when it is created or replaced.

use crate::lab::{Lab, Outcome, check_each, noise};

fn place(lab: &Lab, user: &str, destination: &str, more: &str) -> Outcome {
    let sudo = user == "deploy";
    let block = format!(
        r#"
            sudo = {sudo}
            file {{
              content     = "new"
              destination = "{destination}"
              {more}
            }}
        "#
    );
    lab.bootstrap(&lab.login(user), &block)
}

#[test]
fn another_users_link_counts_as_absent() {
    let (lab, host) = Lab::with_host();
    host.sh(
        "cd /srv; echo old >victim; chmod 4777 victim; ln -s victim theirs; ln -s /etc folder; ln -s victim second
         ln -s second ours; chown -h plain theirs folder second",
    );
    check_each([("theirs", "theirs"), ("folder", "folder"), ("ours", "second")], |(destination, placed)| {
        place(&lab, "root", &format!("/srv/{destination}"), "").succeeds();
        assert_eq!(host.sh(&format!("stat -c '%F %a' /srv/{placed}")), "regular file 644\n");
    });
    assert_eq!(host.read("/srv/victim"), "old\n");
}

#[test]
fn a_trusted_link_to_a_long_name_is_written_through() {
    let (lab, host) = Lab::with_host();
    let name = "n".repeat(250);
    host.sh(&format!("cd /srv; echo old >{name}; chmod 640 {name}; ln -s {name} link"));
    place(&lab, "root", "/srv/link", "").succeeds();
    assert_eq!(
        host.sh(&format!("cd /srv; readlink link; stat -c %a {name}; cat {name}")),
        format!("{name}\n640\nnew")
    );
    assert_eq!(host.leftovers(), "");
}

#[test]
fn without_sudo_another_users_file_keeps_its_owner_or_the_run_fails() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /srv; chown plain .; echo old | tee shared closed group; chown www-data:plain shared closed
         chown plain:www-data group; chmod 660 shared group; chmod 640 closed");
    place(&lab, "plain", "/srv/shared", "").succeeds();
    place(&lab, "plain", "/srv/group", "").succeeds();
    place(&lab, "plain", "/srv/closed", "").fails().says("Permission denied");
    assert_eq!(
        host.sh("cd /srv; stat -c '%a %U:%G' shared group closed; cat shared group closed"),
        "660 www-data:plain\n660 plain:www-data\n640 www-data:plain\nnewnewold\n"
    );
}

#[test]
fn a_file_is_written_in_place_where_no_rename_can_work() {
    let (lab, host) = Lab::with_host();
    host.sh("cd /srv; echo old | tee real mounted writable; mount --bind real mounted; chown plain writable");
    place(&lab, "root", "/srv/mounted", "mode = \"0640\"").succeeds();
    place(&lab, "root", "/proc/sys/kernel/domainname", "").succeeds();
    place(&lab, "plain", "/srv/writable", "").succeeds();
    assert_eq!(host.sh("cat /srv/real /srv/writable /proc/sys/kernel/domainname"), "newnewnew\n");
    assert_eq!((host.access("/srv/real"), host.leftovers()), ("640 0:0".into(), String::new()));
}

#[test]
fn extended_attributes_and_access_lists_are_kept() {
    let (lab, host) = Lab::with_host();
    let python = |code: &str| host.sh(&format!("/mnt/python/bin/python -c \"import os; {code}\""));
    let list = "0200000001000600ffffffff020004008b13000004000400ffffffff10000400ffffffff20000000ffffffff";
    host.write("/srv/file", "old");
    python(&format!("os.setxattr('/srv/file', 'system.posix_acl_access', bytes.fromhex('{list}'))"));
    python("os.setxattr('/srv/file', 'trusted.note', b'kept')");
    place(&lab, "root", "/srv/file", "mode = \"0640\"\nowner = \"root\"").succeeds();
    let read = "print(os.getxattr('/srv/file', 'system.posix_acl_access').hex(), os.getxattr('/srv/file', 'trusted.note'))";
    assert_eq!(python(read), format!("{list} b'kept'\n"));
}

#[test]
fn replacing_needs_no_room_for_the_old_content_with_gnu_or_busybox() {
    let (lab, host) = Lab::with_host();
    host.sh("mount -t tmpfs -o size=10m small /srv");
    for _ in 0..2 {
        host.write("/srv/file", noise(7_000_000, 1));
        host.sh("chown plain:ops /srv/file; chmod 4750 /srv/file");
        place(&lab, "root", "/srv/file", "").succeeds();
        assert_eq!(
            (host.read("/srv/file"), host.access("/srv/file")),
            ("new".into(), "4750 5003:5002".into())
        );
        host.sh(
            "for tool in cp stat chown chmod mv ls; do ln -sf /usr/bin/busybox /usr/local/bin/$tool; done",
        );
    }
}

#[test]
fn what_sudo_creates_under_the_login_folder_belongs_to_the_login_user() {
    let (lab, host) = Lab::with_host();
    host.sh("echo old >/home/deploy/roots");
    place(&lab, "deploy", "~/.kube/deep/config", "").succeeds();
    place(&lab, "deploy", "~/.kube/given", "owner = \"ops\"").succeeds();
    place(&lab, "deploy", "~/roots", "").succeeds();
    assert_eq!(
        host.sh("cd /home/deploy; stat -c %U:%G .kube .kube/deep .kube/deep/config .kube/given roots"),
        "deploy:deploy\ndeploy:deploy\ndeploy:deploy\nops:deploy\nroot:root\n"
    );
}

#[test]
fn root_need_not_be_able_to_enter_the_login_folder() {
    let (lab, host) = Lab::with_host();
    // Without these capabilities root is held to a folder's mode, as under NFS root_squash.
    let sudo = "#!/bin/sh\nshift 2\nexec /usr/bin/sudo -H -n setpriv --bounding-set -dac_override,-dac_read_search \"$@\"\n";
    host.write_program("/usr/local/bin/sudo", sudo);
    for program in ["mkdir", "mkfifo"] {
        let opens_up = format!("#!/bin/sh\n/bin/{program} \"$@\" && shift 2 && chmod a+rwx \"$@\"\n");
        host.write_program(&format!("/usr/local/bin/{program}"), &opens_up);
    }
    host.write_program("/usr/local/bin/head", "#!/bin/sh\nchmod a+r /proc/$$/fd/1; exec /bin/head \"$@\"\n");
    host.sh("chmod 700 /home/deploy");
    place(&lab, "deploy", "/srv/file", "").succeeds();
    assert_eq!(host.read("/srv/file"), "new");
}

#[test]
fn a_new_folder_of_secrets_admits_only_those_who_may_read_them() {
    let (lab, host) = Lab::with_host();
    lab.write("keys/inner/key", "the key");
    let block = |name: &str, more: &str| {
        format!(
            r#"
                file {{
                  source      = "keys/"
                  destination = "/srv/{name}"
                  secret      = true
                  {more}
                }}
            "#
        )
    };
    let blocks = block("private", "") + &block("shared", "mode = \"0640\"\nowner = \":ops\"");
    lab.bootstrap(&lab.login("root"), &blocks).succeeds();
    assert_eq!(host.sh("cd /srv; stat -c %a . private private/inner shared/inner"), "755\n700\n700\n750\n");
}

#[test]
fn without_sudo_a_file_keeps_its_group_whatever_else_is_given() {
    let (lab, host) = Lab::with_host();
    host.sh("sed -i '/^ops:/s/$/plain/' /etc/group; cd /srv; chown plain .; echo old | tee same taken locked
         chown www-data:ops same taken; chown plain:www-data locked; chmod 660 same taken; chmod 440 locked");
    let cases = [
        ("same", "mode = \"0660\"", "660 www-data:ops"),
        ("taken", "owner = \"plain\"", "660 plain:ops"),
        ("locked", "", "440 plain:www-data"),
    ];
    check_each(cases, |(name, more, access)| {
        place(&lab, "plain", &format!("/srv/{name}"), more).succeeds();
        assert_eq!(
            host.sh(&format!("cd /srv; stat -c '%a %U:%G' {name}; cat {name}")),
            format!("{access}\nnew")
        );
    });
}
