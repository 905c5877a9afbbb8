//! What a plugin's file asks of its process, read without loading it.

use std::path::Path;

use slurmd_installation::{Object, Version};

pub(crate) struct Imports {
    pub built_for: Version,
    names: Vec<String>,
}

impl Imports {
    pub fn read(path: &Path) -> Option<Self> {
        let mut file = Object::open(path)?;
        let mut names = file.imports()?;
        names.sort();
        Some(Self { built_for: file.built_for()?, names })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }
}
