//! What a task prolog says to its task.

/// One line of a task prolog's output.
#[derive(Debug, PartialEq)]
pub enum Directive<'a> {
    Print(&'a [u8]),
    Export { name: &'a [u8], value: &'a [u8] },
    Unset(&'a [u8]),
}

impl<'a> Directive<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let after = |word: &[u8]| line.strip_prefix(word).map(<[u8]>::trim_ascii_start);
        if let Some(text) = after(b"print ") {
            Some(Self::Print(text))
        } else if let Some(name) = after(b"unset ") {
            Some(Self::Unset(name.trim_ascii_end()))
        } else {
            let mut parts = after(b"export ")?.splitn(2, |byte| *byte == b'=');
            let (name, value) = (parts.next()?.trim_ascii_end(), parts.next()?);
            (!name.is_empty() && !line.contains(&0)).then_some(Self::Export { name, value })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prolog_speaks_in_three_kinds_of_line() {
        assert_eq!(Directive::parse(b"print   two  words"), Some(Directive::Print(b"two  words")));
        assert_eq!(
            Directive::parse(b"export  A = b=c "),
            Some(Directive::Export { name: b"A", value: b" b=c " })
        );
        assert_eq!(Directive::parse(b"unset B "), Some(Directive::Unset(b"B")));
        for other in [&b"export A"[..], b"export =1", b"export A=\0", b" print x", b"hello"] {
            assert_eq!(Directive::parse(other), None);
        }
    }
}
