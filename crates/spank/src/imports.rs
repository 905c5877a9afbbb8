//! What a plugin's file asks of its process, read without loading it.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{SHT_GNU_VERSYM, STB_GLOBAL};
use elf::endian::NativeEndian;
use elf::gnu_symver::VersionIndexTable;

use crate::version::Version;

pub(crate) struct Imports {
    pub built_for: Version,
    names: Vec<String>,
}

impl Imports {
    pub fn read(path: &Path) -> Option<Self> {
        let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        let (sections, class) = (file.section_headers().clone(), file.ehdr.class);
        let versions = sections.iter().find(|section| section.sh_type == SHT_GNU_VERSYM);
        let versions = versions.and_then(|table| Some(file.section_data(table).ok()?.0.to_vec()));
        let versions = versions.unwrap_or_default();
        let versions = VersionIndexTable::new(NativeEndian, class, &versions);
        let (symbols, texts) = file.dynamic_symbol_table().ok()??;
        let (mut names, mut number) = (Vec::new(), None);
        for (place, symbol) in symbols.iter().enumerate() {
            let name = texts.get(symbol.st_name as usize).ok()?;
            // One with a version is tied to a library that the plugin brings.
            let is_tied = versions.get(place).is_ok_and(|version| version.index() > 1);
            if symbol.is_undefined() && symbol.st_bind() == STB_GLOBAL && !is_tied {
                names.push(name.to_owned());
            } else if name == "plugin_version" {
                number = Some(symbol);
            }
        }
        let number = number?;
        let section = sections.get(usize::from(number.st_shndx))?;
        let offset = usize::try_from(number.st_value.checked_sub(section.sh_addr)?).ok()?;
        let number = *file.section_data(section).ok()?.0.get(offset..)?.first_chunk()?;
        names.sort();
        Some(Self { built_for: Version::from_number(u32::from_ne_bytes(number)), names })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }
}
