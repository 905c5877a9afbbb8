//! The libraries that Slurm's plugins use: libpmix and libmunge.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::object::strings;
use crate::places::multiarch_directory;
use crate::{Found, Object};

/// Every version from 2 on has this name.
pub(crate) const LIBPMIX: &str = "libpmix.so.2";
const LIBMUNGE: &str = "libmunge.so.2";

/// A plugin has the library's directory as a constant or in its run path, or leaves it to the linker.
pub(crate) fn libpmix(directory: &Path) -> Vec<Found<PathBuf>> {
    let names = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = names.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with("mpi_pmix") && name.ends_with(".so"));
    // The default, then the newest.
    names.sort_by_key(|name| (name != "mpi_pmix.so", std::cmp::Reverse(name.clone())));
    let mut found: Vec<Found<PathBuf>> = Vec::new();
    for mut plugin in names.iter().filter_map(|name| Object::open(&directory.join(name))) {
        let named = plugin.constants(is_library_directory).into_iter().map(PathBuf::from);
        for library in named.chain(plugin.run_path()).map(|directory| directory.join(LIBPMIX)) {
            if found.iter().all(|known| known.value != library) {
                found.push(Found::new(library, &plugin));
            }
        }
    }
    found
}

/// It is not looked at, since it may be mounted later or hang.
fn is_library_directory(text: &str) -> bool {
    let is_source = [".c", ".h"].iter().any(|ending| text.ends_with(ending));
    let has_lib = text.split('/').any(|part| ["lib", "lib64"].contains(&part));
    text.starts_with('/') && has_lib && !is_source && !text.contains(['%', ':'])
}

/// The default of the libmunge that the dynamic linker would give Slurm's plugin in `directory`.
pub(crate) fn munge_socket(directory: Option<&Path>) -> Option<Found<PathBuf>> {
    let plugin = directory.and_then(|directory| Object::open(&directory.join("auth_munge.so")));
    let linked = plugin.map(|mut plugin| plugin.run_path()).unwrap_or_default();
    let variable = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let named =
        env::split_paths(&variable).filter(|directory| directory.is_absolute()).chain(linked);
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached =
        strings(&cache).map(Path::new).filter(|it| it.is_absolute() && it.ends_with(LIBMUNGE));
    let usual = [multiarch_directory(), "/usr/lib64".into(), "/usr/lib".into()];
    let files = named.map(|directory| directory.join(LIBMUNGE)).chain(cached.map(Into::into));
    let mut files = files.chain(usual.map(|directory| directory.join(LIBMUNGE)));
    let mut library = files.find_map(|file| Object::open(&file))?;
    // The ending shows that it is whole: a compiler may split a string that is only copied.
    let is_socket = |text: &str| {
        let is_named = ["socket.2", "socket", ".sock"].iter().any(|ending| text.ends_with(ending));
        text.starts_with('/') && is_named && !text.contains(['%', ' '])
    };
    let socket = library.constants(is_socket).into_iter().next()?;
    Some(Found::new(socket.into(), &library))
}
