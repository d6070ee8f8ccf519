//! `--format html`. tests/page/run looks at the page in a browser.

use std::fs;

use crate::common::{Run, tool};

/// A stall from 1 s to 4 s.
const STALL: &str = "9 1000000000 -42 a 2\na 4000000000 -42 a 0\n";

fn is_page(text: &str) -> bool {
    text.starts_with("<!DOCTYPE html>") && text.ends_with("</html>\n")
}

#[test]
fn a_page_has_charts_and_a_limit_still_decides_the_status() {
    let page = tool("report --format html --max-stall 1s -").feed(STALL).expect(3).stdout;
    assert!(is_page(&page) && page.contains("<title>3.00 s at 1.000s</title>"), "{page}");
}

#[test]
fn a_kernel_log_gives_a_page_of_its_incidents() {
    let page =
        tool("report --format html tests/cases/klog-mes-reset.log").finish().expect(0).stdout;
    assert!(page.contains(
        "<title>4210.250s: GPU 0000:c7:00.0: the scheduler (MES) did not answer REMOVE_QUEUE"
    ));
    assert!(!page.contains("kfd-watch diff"));
}

#[test]
fn the_name_of_a_report_implies_a_page_unless_a_format_is_given() {
    let folder = tempfile::tempdir().unwrap();
    for (name, format, expected) in [
        ("a.html", "", true),
        ("b.HTML", "", true),
        ("c.txt", "", false),
        ("d.txt", "--format html", true),
        ("e.html", "--format text", false),
    ] {
        let arguments = format!("run --simulate=healthy {format} --report {name} -- true");
        tool(&arguments).current_dir(&folder).finish().expect(0);
        let report = fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(report.contains("(simulated)") && is_page(&report) == expected, "{name}");
    }
}

#[test]
fn a_page_that_cannot_be_written_becomes_text_on_standard_error() {
    for report in
        ["/no/such/folder.html", "/no/such/folder --format html", "/dev/full --format html"]
    {
        let run = tool(&format!("run --simulate=healthy --report {report} -- true")).finish();
        assert!(!run.expect(0).says("cannot").says("\nChecked ").stderr.contains("<html"));
    }
}

#[test]
fn a_terminal_gets_advice_instead_of_markup() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let output = tool("report --format html /dev/null").stdout(terminal.slave).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("> report.html"));
}

#[test]
fn only_commands_that_can_give_a_page_offer_one() {
    for command in ["watch", "replay", "list", "doctor"] {
        assert!(!tool(&format!("{command} --help")).finish().stdout.contains("html"), "{command}");
        tool(&format!("{command} --format html")).finish().expect(2).says("invalid value 'html'");
    }
}

#[test]
fn a_report_in_a_file_leaves_its_verdict_on_standard_error() {
    let folder = tempfile::tempdir().unwrap();
    let run = |options: &str| {
        tool(&format!("run --simulate=healthy {options} -- true"))
            .current_dir(&folder)
            .finish()
            .expect(0)
            .stderr
    };
    for name in ["r.html", "r.txt"] {
        let said = run(&format!("--report {name}"));
        assert!(
            said.starts_with("kfd-watch: Nothing is wrong")
                && said.ends_with(&format!("[{name}]\n")),
            "{said}"
        );
    }
    serde_json::from_str::<serde_json::Value>(&run("--format json --report /dev/stderr")).unwrap();
}
