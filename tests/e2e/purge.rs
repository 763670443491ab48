//! `exclude` and `purge`.

use crate::changes::{file, on_each_host, snapshot, source};
use crate::lab::{Host, Lab, Relay, Rules, SSH_PORT, check_each, noise};

fn names(host: &Host, folder: &str) -> String {
    host.sh(&format!("cd {folder}; find . | sort | cut -c3- | xargs")).trim().into()
}

#[test]
fn what_is_excluded_is_neither_sent_nor_removed() {
    on_each_host(|lab, host| {
        for name in ["a", "a.log", "keep.log", "cache/x", "sub/cache/y", ".git/config"] {
            lab.write(format!("app/{name}"), "new");
        }
        std::os::unix::fs::symlink("absent", lab.path("app/broken.log")).unwrap();
        lab.write("ignored", "\u{feff}# logs\r\n*.log\r\n!keep.log\r\n");
        host.sh(r#"mkdir -p /srv/app/cache /srv/app/old/deep /srv/app/logs; cd /srv/app
                   touch cache/z old/deep/.a logs/b.log logs/c ./-rf "$(printf 'caf\351\nx')""#);
        let block = source(
            "app/",
            "/srv/app",
            "purge = true\nexclude = [file(\"ignored\"), \"/cache/\", \".git\"]\non_change = [\"echo reload\"]",
        );
        let apply = || lab.bootstrap(&lab.login("root"), &block);
        apply().succeeds().says("0 unchanged, 6 removed");
        assert_eq!(
            names(host, "/srv/app"),
            "a cache cache/z keep.log logs logs/b.log sub sub/cache sub/cache/y"
        );
        assert!(apply().succeeds().never_says("removed").host_lines().is_empty());
        host.write("/srv/app/stray", "");
        assert_eq!(
            apply().succeeds().says("3 unchanged, 1 removed (/srv/app/stray)").host_lines(),
            ["reload"]
        );
    });
}

#[test]
fn a_purge_follows_no_link_crosses_no_mount_and_spares_other_destinations() {
    on_each_host(|lab, host| {
        lab.write("app/sub/a", "new");
        lab.write("plugins/p", "new");
        host.sh("cd /srv; mkdir -p outside bound 'real/old/my disk' real/bind real/plugins; touch outside/o bound/b real/plugins/q real/old/x
                 ln -s real app; ln -s ../outside real/link; ln -s ../outside real/sub
                 mount -t tmpfs disk 'real/old/my disk'; touch 'real/old/my disk/m'; mount --bind bound real/bind");
        let blocks = file("/srv/real/conf/one", "1", "")
            + &source("app/", "/srv/app", "purge = true")
            + &format!("step {{\n{}}}\n", source("plugins", "/srv/app", ""));
        lab.bootstrap(&lab.login("root"), &blocks).succeeds();
        let expected =
            "bind bind/b conf conf/one old old/my disk old/my disk/m plugins plugins/p plugins/q sub sub/a";
        assert_eq!([names(host, "/srv/real"), names(host, "/srv/outside")], [expected, "o"]);
        lab.bootstrap(&lab.login("root"), &blocks).succeeds().never_says("removed").never_says("1 changed");
    });
}

#[test]
fn a_path_that_leads_to_the_root_a_home_or_a_top_level_folder_is_refused() {
    let (lab, host) = Lab::with_host();
    lab.write("app/a", "new");
    host.sh("cd /srv; mkdir -p data/home mine; touch mine/x; ln -s /opt top; ln -s / root; ln -s /home/plain home; ln -s mine theirs; chown -h plain theirs
             echo app:x:6000:6000::/srv/data/home:/bin/sh >>/etc/passwd");
    let before = [snapshot(&host, "/srv"), snapshot(&host, "/opt")];
    check_each(
        ["/srv/top", "/srv/root", "/srv/home", "/srv/data/home", "/srv/data", "/srv/mine/..", "/srv/theirs"],
        |path| {
            lab.bootstrap(&lab.login("root"), &source("app/", path, "purge = true"))
                .fails()
                .says("purge refuses");
        },
    );
    assert_eq!([snapshot(&host, "/srv"), snapshot(&host, "/opt")], before);
}

#[test]
fn a_source_with_nothing_to_upload_cannot_purge() {
    let (lab, _host) = Lab::with_host();
    lab.write("app/sub/a.log", "");
    let block = source("app/", "/srv/app", "purge = true\nexclude = [\"*.log\"]");
    lab.bootstrap(&lab.login("root"), &block).fails().says("has no file to upload").never_says("Connecting");
}

#[test]
fn what_cannot_be_listed_or_removed_fails_the_run() {
    let (lab, host) = Lab::with_host();
    lab.write("app/a", "new");
    host.sh("mkdir -p /home/plain/app/roots; touch /home/plain/app/roots/x; chown plain /home/plain/app");
    lab.bootstrap(&lab.login("plain"), &source("app/", "~/app", "purge = true"))
        .fails()
        .says("Permission denied");
    host.sh("mv /usr/bin/find /usr/bin/found");
    lab.bootstrap(&lab.login("root"), &source("app/", "/home/plain/app", "purge = true"))
        .fails()
        .says("needs the program find");
}

#[test]
fn the_file_behind_another_destinations_link_is_spared_and_a_link_in_the_folder_makes_way() {
    on_each_host(|lab, host| {
        lab.write("site/page", "new");
        host.sh("cd /srv; mkdir -p site/conf; echo old | tee site/conf/app outside; ln -s site/conf/app link; ln -s ../outside site/page");
        let blocks = file("/srv/link", "new", "") + &source("site/", "/srv/site", "purge = true");
        lab.bootstrap(&lab.login("root"), &blocks).succeeds().says("1 removed (/srv/site/page)");
        assert_eq!(host.sh("cd /srv; cat site/conf/app site/page outside"), "newnewold\n");
        lab.bootstrap(&lab.login("root"), &blocks).succeeds().says("0 changed").never_says("removed");
    });
}

#[test]
fn a_purge_with_checks_works_on_a_terminal_and_through_cuts() {
    let (lab, host) = Lab::with_host();
    lab.write("app/large", noise(3_000_000, 1));
    host.sh("mkdir -p /srv/app/old; cd /srv/app/old; seq -f 'stray-%g' 3000 | xargs touch");
    let relay =
        Relay::new(SSH_PORT, |number| Rules { cut_after: Some(60_000 << number), ..Rules::default() });
    let block =
        source("app/", "/srv/app", "purge = true\nvalidate = \"test -s %s\"\non_change = [\"echo reload\"]");
    let outcome = lab.bootstrap(&lab.login_at("deploy", relay.port), &(block + "sudo = true\npty = true"));
    assert_eq!(
        outcome.succeeds().says("3001 removed").says("The connection is back").host_lines(),
        ["reload"]
    );
    assert!(names(&host, "/srv/app") == "large" && host.bytes("/srv/app/large") == noise(3_000_000, 1));
    host.wait_until_clean();
}
