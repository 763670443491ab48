//! The HCL of the manual and the examples, and the manual's links and messages.

use std::fs;
use std::path::PathBuf;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::lab::{Lab, check_each, repository, run, tool};

fn pages() -> Vec<PathBuf> {
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain(["README.md", "CHANGELOG.md"].map(repository)).collect()
}

#[test]
fn every_example_is_valid_and_formatted() {
    let lab = Lab::new();
    let folders: Vec<PathBuf> = fs::read_dir(repository("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert_eq!(folders.len(), 10);
    for folder in folders {
        for command in [["validate", "-no-color"], ["fmt", "-check"]] {
            run(lab.command(lab.tool.program()).current_dir(&folder).args(command));
        }
    }
}

#[test]
fn every_hcl_block_in_the_manual_is_valid_and_formatted() {
    let lab = Lab::new();
    let provider = lab.home().join("providers");
    fs::create_dir(&provider).unwrap();
    let installed = run(lab.command("find").arg(tool("aws")).args([
        "-type",
        "f",
        "-name",
        "terraform-provider-aws*",
        "-size",
        "+1M",
    ]));
    std::os::unix::fs::symlink(installed.trim(), provider.join("terraform-provider-aws")).unwrap();
    lab.write(
        lab.home().join(".terraformrc"),
        format!("provider_installation {{\ndev_overrides {{ \"hashicorp/aws\" = {provider:?} }}\n}}"),
    );

    let mut count = 0;
    for text in pages().into_iter().map(|page| fs::read_to_string(page).unwrap()) {
        for block in text.split("```hcl\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            lab.write("main.tf", block);
            run(lab.command(lab.tool.program()).args(["fmt", "-check", "-diff"]));
            if !block.contains("resource \"") {
                lab.configure(block);
            }
            run(lab.command(lab.tool.program()).args(["validate", "-no-color"]));
            count += 1;
        }
    }
    assert!(count >= 10, "{count}");
}

/// The anchors that GitHub gives a page's headings.
fn anchors(markdown: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text.to_lowercase().replace(' ', "-"),
            Event::End(TagEnd::Heading(_)) => {
                anchors.push(heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_local_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut links = Vec::new();
    for page in pages() {
        for event in Parser::new_ext(&fs::read_to_string(&page).unwrap(), Options::ENABLE_TABLES) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.starts_with("http")
            {
                links.push((page.clone(), dest_url.to_string()));
            }
        }
    }
    assert!(links.iter().any(|(_, link)| link.contains('#')));
    check_each(links, |(page, link)| {
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
        assert!(target.exists());
        assert!(anchor.is_empty() || anchors(&fs::read_to_string(target).unwrap()).contains(&anchor.into()));
    });
}

#[test]
fn every_message_under_troubleshooting_is_one_that_the_product_has() {
    let source =
        run(std::process::Command::new("grep").args(["-rh", ""]).args(["src", "templates"].map(repository)));
    let page = fs::read_to_string(repository("docs/troubleshooting.md")).unwrap();
    let ours = page.split("## From tfboot").nth(1).unwrap();
    let messages: Vec<&str> =
        ours.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert!(messages.len() > 20);
    check_each(messages, |message| assert!(source.contains(message)));
}
