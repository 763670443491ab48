//! The checks that are written into inline PowerShell, run by real PowerShell.

use crate::lab::{Lab, check_each};

const WRAPPER: &str = concat!(
    include_str!("../../templates/powershell/survey.ps1"),
    include_str!("../../templates/powershell/checks.ps1"),
    include_str!("../../templates/powershell/step.ps1")
);

/// A script that tells whether PowerShell pipes its output, behind the bytes of a PE header.
fn program(subsystem: u8) -> Vec<u8> {
    let mut bytes = b"#!/bin/sh\nexec sh /srv/tell \"$@\"\n".to_vec();
    bytes.resize(512, 0);
    (bytes[0x3c], bytes[128 + 92]) = (128, subsystem);
    bytes[128..130].copy_from_slice(b"PE");
    bytes
}

#[test]
fn a_script_stops_at_a_failing_program_and_is_otherwise_unchanged() {
    let lab = Lab::new();
    let host = lab.host();
    host.become_windows();
    host.write("/srv/step.ps1", WRAPPER);
    host.write_program("/usr/local/bin/fail", "#!/bin/sh\necho out; echo err >&2; exit $1\n");
    host.write_program("/usr/local/bin/quit", "#!/bin/sh\nexit $1\n");
    host.write(
        "/srv/tell",
        "if [ -p /dev/stdout ]; then how=piped; else how=direct; fi; echo $how >>/srv/output",
    );
    host.write("/usr/local/bin/windowed", program(2));
    host.write("/usr/local/bin/console.exe", program(3));
    host.sh("chmod +x /usr/local/bin/windowed /usr/local/bin/console.exe");

    let cases = include_str!("../fixtures/windows/inline-cases.txt").split("\n=== ").skip(1);
    check_each(cases, |case| {
        let (expected, script) = case.split_once('\n').unwrap();
        host.write("/srv/case.ps1", script);
        host.sh("cd /srv; rm -f output case.ps1.status
             TFBOOT_SCRIPT=/srv/case.ps1 TFBOOT_KIND=inline powershell -NoProfile -File step.ps1 >>output 2>&1");
        let (status, output) = (host.read("/srv/case.ps1.status"), host.read("/srv/output"));
        let code = status.split(' ').next().unwrap();
        assert_eq!(format!("{code} {}", output.trim().replace('\n', "|")).trim(), expected, "{script}");
    });
}
