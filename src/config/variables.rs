//! `${NAME}` and `${NAME:-default}` in values, so that one file can serve many machines.

use std::env;

const OPEN: &str = "${";

pub(super) fn has_any(text: &str) -> bool {
    text.contains(OPEN)
}

/// The text that reads back as `text`.
pub fn escape(text: &str) -> String {
    text.replace(OPEN, "${:-$}{")
}

pub(super) fn expand(text: &str) -> Result<String, String> {
    expand_with(text, |name| env::var(name).ok())
}

fn expand_with(mut text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once(OPEN) {
        let (inner, rest) =
            after.split_once('}').ok_or("a \"${\" has no \"}\"; write a variable like ${NAME}")?;
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!("{name:?} cannot name a variable; write ${{NAME}} or ${{NAME:-default}}"));
        }
        let value =
            lookup(name).filter(|value| !value.is_empty()).or(default.map(Into::into)).ok_or_else(|| {
                format!("the environment variable {name} is not set; set it, or write ${{{name}:-default}}")
            })?;
        out.extend([before, &value]);
        text = rest;
    }
    Ok(out + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_is_unset_or_empty_needs_a_default() {
        let expand = |text: &str| {
            expand_with(text, |name| {
                ["A=${B}", "E="].iter().find_map(|set| set.strip_prefix(&format!("{name}="))).map(Into::into)
            })
        };
        assert_eq!(expand("$a ${A}:${B:-9042}${E:-e}").unwrap(), "$a ${B}:9042e");
        assert_eq!(expand(&escape("$${A}")).unwrap(), "$${A}");
        for (text, says) in
            [("${B}", "B is not set"), ("${E}", "E is not set"), ("${A", "has no"), ("${A:1}", "cannot name")]
        {
            assert!(expand(text).unwrap_err().contains(says), "{text}");
        }
    }
}
