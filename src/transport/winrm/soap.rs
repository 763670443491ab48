//! The WS-Management messages of a remote shell, and their replies.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use roxmltree::{Document, Node};

use crate::transport::Output;

const SHELL: &str = "http://schemas.microsoft.com/wbem/wsman/1/windows/shell";
const TRANSFER: &str = "http://schemas.xmlsoap.org/ws/2004/09/transfer";
const ADDRESSING: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";
const MANAGEMENT: &str = "http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd";
const ENVELOPE: &str = "http://www.w3.org/2003/05/soap-envelope";

/// What every Windows version takes by default.
pub const SMALL_ENVELOPE: usize = 150 * 1024;
pub const OPERATION_SECONDS: u64 = 20;
/// Ends a shell, and its commands, if we die without deleting it.
const IDLE_SECONDS: u64 = 180;

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Create,
    Command(&'a str),
    Send { command: &'a str, bytes: &'a [u8], is_last: bool },
    Receive { command: &'a str },
    Terminate { command: &'a str },
    Delete,
}

impl Request<'_> {
    pub fn envelope(&self, endpoint: &str, shell: Option<&str>) -> String {
        let (action, options, body): (_, &[(&str, &str)], _) = match self {
            Request::Create => (
                (TRANSFER, "Create"),
                &[("WINRS_CODEPAGE", "65001"), ("WINRS_NOPROFILE", "FALSE")],
                format!(
                    "<rsp:Shell><rsp:IdleTimeOut>PT{IDLE_SECONDS}S</rsp:IdleTimeOut><rsp:InputStreams>stdin</rsp:InputStreams>\
                     <rsp:OutputStreams>stdout stderr</rsp:OutputStreams></rsp:Shell>"
                ),
            ),
            // In console mode, stdin is transcoded and may never end.
            Request::Command(line) => (
                (SHELL, "Command"),
                &[("WINRS_CONSOLEMODE_STDIN", "FALSE"), ("WINRS_SKIP_CMD_SHELL", "FALSE")],
                format!("<rsp:CommandLine><rsp:Command>{}</rsp:Command></rsp:CommandLine>", escape(line)),
            ),
            Request::Send { command, bytes, is_last } => {
                let (end, data) =
                    (if *is_last { r#" End="true""# } else { "" }, BASE64_STANDARD.encode(bytes));
                let stream = format!(
                    r#"<rsp:Stream Name="stdin" CommandId="{}"{end}>{data}</rsp:Stream>"#,
                    escape(command)
                );
                ((SHELL, "Send"), &[], format!("<rsp:Send>{stream}</rsp:Send>"))
            }
            Request::Receive { command } => (
                (SHELL, "Receive"),
                &[("WSMAN_CMDSHELL_OPTION_KEEPALIVE", "TRUE")],
                format!(
                    r#"<rsp:Receive><rsp:DesiredStream CommandId="{}">stdout stderr</rsp:DesiredStream></rsp:Receive>"#,
                    escape(command)
                ),
            ),
            Request::Terminate { command } => (
                (SHELL, "Signal"),
                &[],
                format!(
                    r#"<rsp:Signal CommandId="{}"><rsp:Code>{SHELL}/signal/terminate</rsp:Code></rsp:Signal>"#,
                    escape(command)
                ),
            ),
            Request::Delete => ((TRANSFER, "Delete"), &[], String::new()),
        };
        let options: String = options
            .iter()
            .map(|(name, value)| format!(r#"<w:Option Name="{name}">{value}</w:Option>"#))
            .collect();
        let options =
            if options.is_empty() { options } else { format!("<w:OptionSet>{options}</w:OptionSet>") };
        let selector = shell.map(|id| {
            format!(
                r#"<w:SelectorSet><w:Selector Name="ShellId">{}</w:Selector></w:SelectorSet>"#,
                escape(id)
            )
        });
        let (must, (namespace, verb)) = (r#"s:mustUnderstand="true""#, action);
        format!(
            "<s:Envelope xmlns:s=\"{ENVELOPE}\" xmlns:a=\"{ADDRESSING}\" xmlns:w=\"{MANAGEMENT}\" xmlns:rsp=\"{SHELL}\"><s:Header>\
             <a:To>{}</a:To><a:ReplyTo><a:Address {must}>{ADDRESSING}/role/anonymous</a:Address></a:ReplyTo>\
             <a:Action {must}>{namespace}/{verb}</a:Action><a:MessageID>uuid:{}</a:MessageID>\
             <w:ResourceURI {must}>{SHELL}/cmd</w:ResourceURI><w:MaxEnvelopeSize {must}>{SMALL_ENVELOPE}</w:MaxEnvelopeSize>\
             <w:OperationTimeout>PT{OPERATION_SECONDS}S</w:OperationTimeout>{}{options}</s:Header><s:Body>{body}</s:Body></s:Envelope>",
            escape(endpoint),
            uuid::Uuid::new_v4(),
            selector.unwrap_or_default(),
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// What any of the replies may hold.
#[derive(Debug, Default)]
pub struct Reply {
    pub shell_id: Option<String>,
    pub command_id: Option<String>,
    pub output: Vec<Output>,
    pub is_done: bool,
    pub exit_code: Option<i64>,
}

/// A refusal, told by its code: the words are in the host's language.
#[derive(Debug, thiserror::Error)]
#[error("WinRM fault {code}: {words}")]
pub struct Fault {
    pub code: u32,
    words: String,
}

impl Fault {
    pub const BUSY: u32 = 170;
    pub const TIMED_OUT: u32 = 2_150_858_793;
    pub const SHELLS_DISABLED: u32 = 2_150_859_180;
    /// HTTP's status for it, since Windows has several ways to say so.
    pub const TOO_LARGE: u32 = 413;

    pub fn too_large() -> Self {
        Self { code: Self::TOO_LARGE, words: "the request is larger than MaxEnvelopeSizekb".into() }
    }

    pub fn code_of(error: &anyhow::Error) -> Option<u32> {
        error.downcast_ref::<Self>().map(|fault| fault.code)
    }
}

/// Reads a reply. A fault is an error that holds a [`Fault`].
pub fn parse(xml: &[u8]) -> Result<Reply> {
    let text = String::from_utf8_lossy(xml);
    // The parser recurses, and real replies have a few elements for each line of output at most.
    ensure!(deepest_nesting(&text) <= crate::base::limits::NESTING, "the reply nests too deeply");
    let document = Document::parse(&text).context("the reply is not XML")?;
    let body = document.root_element().children().find(|node| node.has_tag_name((ENVELOPE, "Body")));
    let body = body.context("the reply is not SOAP")?;
    if body.children().any(|node| node.has_tag_name((ENVELOPE, "Fault"))) {
        return Err(fault(body).into());
    }

    let mut reply = Reply::default();
    for node in body.descendants() {
        let text = node.text().unwrap_or_default().trim();
        match (node.tag_name().namespace(), node.tag_name().name()) {
            (Some(SHELL), "ShellId") => reply.shell_id = Some(text.into()),
            (Some(MANAGEMENT), "Selector") if node.attribute("Name") == Some("ShellId") => {
                reply.shell_id = Some(text.into())
            }
            (Some(SHELL), "CommandId") => reply.command_id = Some(text.into()),
            (Some(SHELL), "Stream") if !text.is_empty() => {
                let bytes = BASE64_STANDARD.decode(text).context("the reply's output is not base64")?.into();
                reply.output.push(if node.attribute("Name") == Some("stderr") {
                    Output::Stderr(bytes)
                } else {
                    Output::Stdout(bytes)
                });
            }
            (Some(SHELL), "CommandState") => {
                reply.is_done |= node.attribute("State").is_some_and(|state| state.ends_with("/Done"))
            }
            // The same 32 bits come signed or unsigned.
            (Some(SHELL), "ExitCode") => {
                reply.exit_code = text.parse::<i64>().ok().map(|code| (code as i32).into())
            }
            _ => {}
        }
    }
    Ok(reply)
}

/// An upper bound, from the tags alone.
fn deepest_nesting(xml: &str) -> usize {
    let depths = xml.split('<').skip(1).scan(0_usize, |depth, tag| {
        let is_empty = tag
            .split_once('>')
            .is_some_and(|(inside, _)| inside.ends_with('/') && inside.matches('"').count() % 2 == 0);
        match tag.as_bytes().first() {
            Some(b'/') => *depth = depth.saturating_sub(1),
            Some(b'?' | b'!') => {}
            _ => *depth += usize::from(!is_empty),
        }
        Some(*depth)
    });
    depths.max().unwrap_or_default()
}

fn fault(body: Node<'_, '_>) -> Fault {
    let named = |name: &'static str| body.descendants().filter(move |node| node.tag_name().name() == name);
    let has_subcode = |subcode: &str| {
        named("Value").any(|node| node.text().is_some_and(|text| text.trim().ends_with(subcode)))
    };
    let mut numbers = named("WSManFault")
        .filter_map(|node| node.attribute("Code"))
        .chain(named("error_Code").filter_map(|node| node.text()));
    let code = match () {
        () if has_subcode(":TimedOut") => Fault::TIMED_OUT,
        () if has_subcode(":EncodingLimit") => Fault::TOO_LARGE,
        () => numbers.find_map(|number| number.trim().parse().ok()).unwrap_or_default(),
    };
    let mut words = named("Text").chain(named("Message")).filter_map(|node| node.text()).map(str::trim);
    Fault { code, words: words.find(|words| !words.is_empty()).unwrap_or_default().escape_debug().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The replies in one of pypsrp's recordings of real Windows, which `scripts/test` downloads.
    fn recorded(name: &str) -> Vec<Result<Reply>> {
        let path = format!("{}/.tools/recordings/{name}", env!("CARGO_MANIFEST_DIR"));
        let text =
            std::fs::read_to_string(&path).unwrap_or_else(|_| panic!("{path} is missing: run scripts/test"));
        let replies = text.split("\n  response: ").skip(1).map(|rest| {
            let (start, end) = (rest.find("<s:Envelope").unwrap(), rest.find("</s:Envelope>").unwrap());
            rest[start..end + "</s:Envelope>".len()].replace("''", "'")
        });
        replies.map(|xml| parse(xml.as_bytes())).collect()
    }

    fn printed(name: &str) -> (String, String, Option<i64>) {
        let (mut stdout, mut stderr, mut code) = (String::new(), String::new(), None);
        for reply in recorded(name).into_iter().flatten() {
            code = code.or(reply.exit_code.filter(|_| reply.is_done));
            for output in reply.output {
                match output {
                    Output::Stdout(bytes) => stdout += &String::from_utf8_lossy(&bytes),
                    Output::Stderr(bytes) => stderr += &String::from_utf8_lossy(&bytes),
                    _ => unreachable!(),
                }
            }
        }
        (stdout, stderr, code)
    }

    #[test]
    #[ignore = "reads the recordings that scripts/test downloads, and runs there"]
    fn every_reply_recorded_from_windows_is_read() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/recordings"))
            .expect("run scripts/test");
        let replies: Vec<_> =
            folder.flat_map(|entry| recorded(entry.unwrap().file_name().to_str().unwrap())).collect();
        let mut faults: Vec<u32> = replies
            .iter()
            .filter_map(|reply| reply.as_ref().err())
            .map(|error| Fault::code_of(error).unwrap())
            .collect();
        faults.sort();
        faults.dedup();
        assert_eq!((replies.len(), faults), (76, vec![87, 2_147_942_402, Fault::TIMED_OUT, 2_150_858_843]));

        let standard = recorded("test_winrs_standard.yml");
        assert_eq!(
            standard[0].as_ref().unwrap().shell_id.as_deref(),
            Some("4283CBDC-3706-415B-88BD-B385F3E51A53")
        );
        assert_eq!(standard[1].as_ref().unwrap().command_id.as_ref().unwrap().len(), 36);
        assert_eq!(printed("test_winrs_stderr_rc.yml"), ("out \r\n".into(), "err \r\n".into(), Some(1)));
        assert!(printed("test_winrs_unicode.yml").0.contains("こんにちは"));
    }

    #[test]
    fn exit_codes_arrive_whole_and_a_missing_one_is_not_zero() {
        let done = |inside: &str| {
            let state = format!(
                r#"<CommandState xmlns="{SHELL}" State="{SHELL}/CommandState/Done">{inside}</CommandState>"#
            );
            parse(format!(r#"<Envelope xmlns="{ENVELOPE}"><Body>{state}</Body></Envelope>"#).as_bytes())
                .unwrap()
                .exit_code
        };
        for (text, code) in [("3010", 3010), ("-1", -1), ("4294967295", -1), ("2147942402", -2_147_024_894)] {
            assert_eq!(done(&format!("<ExitCode>{text}</ExitCode>")), Some(code));
        }
        assert_eq!((done(""), done("<ExitCode/>")), (None, None));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse("<a>".repeat(200_000).as_bytes()).is_err());
    }
}
