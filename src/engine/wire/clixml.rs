//! Turns the XML that Windows PowerShell writes to a redirected stderr back into text.

use memchr::memmem;

const HEADER: &[u8] = b"#< CLIXML";
/// Past this, what seemed a record is passed on as text.
const LONGEST_RECORD: usize = 1 << 20;

/// Text outside the XML, which may be interleaved with it, is left as it is.
#[derive(Default)]
pub struct Clixml {
    held: Vec<u8>,
    /// From a header until the end of its objects.
    is_inside: bool,
}

enum Next {
    /// This many bytes become this text.
    Replace(usize, String),
    /// The first byte starts nothing of ours.
    Text,
    Incomplete,
}

impl Clixml {
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let input = [&std::mem::take(&mut self.held), bytes].concat();
        let (mut text, mut rest) = (Vec::new(), &input[..]);
        while let Some(start) = memchr::memchr2(b'#', b'<', rest) {
            text.extend(&rest[..start]);
            rest = &rest[start..];
            match self.next(rest) {
                Next::Replace(length, replacement) => {
                    text.extend(replacement.bytes());
                    rest = &rest[length..];
                }
                Next::Incomplete if rest.len() < LONGEST_RECORD => {
                    self.held = rest.to_vec();
                    return text;
                }
                Next::Text | Next::Incomplete => {
                    self.is_inside &= rest.len() < LONGEST_RECORD;
                    text.push(rest[0]);
                    rest = &rest[1..];
                }
            }
        }
        text.extend(rest);
        text
    }

    /// What was held back in case more followed.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(self).held
    }

    fn next(&mut self, rest: &[u8]) -> Next {
        let through = |end: &[u8]| memmem::find(rest, end).map(|at| at + end.len());
        let openings: &[&[u8]] =
            if self.is_inside { &[HEADER, b"<Objs ", b"</Objs>", b"<S S=", b"<Obj S="] } else { &[HEADER] };
        let Some(&opening) =
            openings.iter().find(|opening| opening.starts_with(&rest[..rest.len().min(opening.len())]))
        else {
            return Next::Text;
        };
        let length = match opening {
            _ if rest.len() < opening.len() => None,
            HEADER => through(b"\n"),
            b"<S S=" => through(b"</S>"),
            b"<Obj S=" => end_of_object(rest),
            _ => through(b">"),
        };
        let Some(length) = length else {
            return Next::Incomplete;
        };
        self.is_inside = opening != b"</Objs>";
        // Objects are progress bars, and copies of what went to stdout too.
        Next::Replace(length, if opening == b"<S S=" { message(&rest[..length]) } else { String::new() })
    }
}

fn end_of_object(rest: &[u8]) -> Option<usize> {
    let mut openings = memmem::find_iter(rest, b"<Obj ").skip(1);
    let closing = memmem::find_iter(rest, b"</Obj>")
        .find(|closing| openings.next().is_none_or(|opening| opening > *closing))?;
    Some(closing + b"</Obj>".len())
}

fn message(record: &[u8]) -> String {
    let record = String::from_utf8_lossy(record);
    let Ok(document) = roxmltree::Document::parse(&record) else {
        return record.into_owned();
    };
    let element = document.root_element();
    let mut units: Vec<u16> = Vec::new();
    let mut rest = element.text().unwrap_or_default();
    while let Some((before, after)) = rest.split_once("_x") {
        units.extend(before.encode_utf16());
        let digits = after.get(..5).and_then(|escape| escape.strip_suffix('_'));
        match digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) {
            Some(unit) => (units.push(unit), rest = &after[5..]),
            None => (units.extend("_x".encode_utf16()), rest = after),
        };
    }
    let text = String::from_utf16_lossy(&units) + rest;
    // An error comes in pieces that hold their own line endings.
    match element.attribute("S").map(str::to_uppercase) {
        Some(stream) if stream != "ERROR" => format!("{stream}: {text}\n"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_become_text_and_progress_is_dropped_in_any_chunking() {
        let stream = "a # b <S S=\"x\">\n#< CLIXML\r\n<Objs Version=\"1.1.0.1\" xmlns=\"urn:x\">\
            <Obj S=\"progress\" RefId=\"0\"><MS><Obj N=\"inner\"><S N=\"t\">50%</S></Obj></MS></Obj>1 < 2\n\
            <S S=\"Error\">失敗 &lt;x&gt; _xD83D__xDE00_ _x005F_x000A_ a_xb_x000D__x000A_</S><S S=\"warning\">hm</S></Objs><Objs end #<";
        for size in 1..=stream.len() {
            let mut decoder = Clixml::default();
            let mut text: Vec<u8> =
                stream.as_bytes().chunks(size).flat_map(|chunk| decoder.push(chunk)).collect();
            text.extend(decoder.finish());
            assert_eq!(
                String::from_utf8(text).unwrap(),
                "a # b <S S=\"x\">\n1 < 2\n失敗 <x> 😀 _x000A_ a_xb\r\nWARNING: hm\n<Objs end #<"
            );
        }
    }
}
