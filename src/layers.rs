//! Tests that imports point one way: a module uses only those that are declared before it.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The names that follow each `prefix`: `a` in `crate::a::b`, and `a` and `d` in `crate::{a::{b, c}, d}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let word = |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next();
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        names.extend(word(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth <= 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                names.extend(word(&rest[at + 1..]));
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// A module's files, but for those that hold only tests.
fn files(module: &Path) -> Vec<PathBuf> {
    if module.file_stem().unwrap().to_string_lossy().ends_with("tests") {
        return Vec::new();
    }
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(module.with_extension("rs")).filter(|file| file.exists())),
    }
}

/// Each use of a module that `root` declares by one that it declares earlier.
fn upward_imports(root: &str, absolute_prefix: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    let declarations = fs::read_to_string(&root).unwrap();
    let order = names_after(&declarations, "mod ");
    assert!(order.len() > 10, "{order:?}");
    let mut found = Vec::new();
    for (rank, module) in order.iter().enumerate().filter(|(_, module)| **module != "layers") {
        let module = root.with_file_name(module);
        for file in files(&module) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let mut used = names_after(code, absolute_prefix);
            if file == module.with_extension("rs") || file == module.join("mod.rs") {
                used.extend(names_after(code, "super::"));
            }
            used.extend(names_after(code, "super::super::"));
            let later = used.iter().filter(|name| order[rank + 1..].contains(name));
            found.extend(later.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    found
}

#[test]
fn imports_point_one_way_between_the_layers() {
    assert_eq!(upward_imports("src/lib.rs", "crate::"), [""; 0]);
}

#[test]
fn imports_point_one_way_inside_admission() {
    assert_eq!(upward_imports("src/admission/mod.rs", "admission::"), [""; 0]);
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{a::{b, c},\n d};\nfn f() { crate::e::g(h, i) }";
    assert_eq!(names_after(code, "crate::"), ["a", "d", "e"]);
}
