//! Answers for nss_slurm, which asks every step on the node until one knows the caller.

use slurmd_link::{Directory, User};
use slurmd_sys::names::{Families, look_up};
use slurmd_wire::Text;
use slurmd_wire::step_socket::{GroupEntry, HostEntry, Lookup, PasswdEntry, Response};

/// The modes of a [`Lookup`].
const ONE_FOR_MEMBERS: u32 = 0;
const ALL_FOR_ANYONE: u32 = 1;
const ALL_FOR_MEMBERS: u32 = 2;

/// The bits of a host request's mode.
const FOR_ANYONE: u32 = 1;
const IPV4: u32 = 2;
const IPV6: u32 = 4;

/// A step's directory, as one caller may see it.
#[derive(Clone, Copy)]
pub struct Lookups<'a> {
    pub user: &'a User,
    pub directory: &'a Directory,
    /// The calling process belongs to the step.
    pub from_member: bool,
}

impl Lookups<'_> {
    pub fn passwd(&self, lookup: &Lookup) -> Response {
        let User { uid, gid, name, .. } = self.user;
        let name = Text::from(name.as_os_str());
        match &self.directory.account {
            Some(account) if self.wants(lookup, *uid, &name) => Response::Passwd(PasswdEntry {
                name,
                uid: *uid,
                gid: *gid,
                gecos: account.gecos.as_os_str().into(),
                home: account.home.as_os_str().into(),
                shell: account.shell.as_os_str().into(),
            }),
            _ => Response::NotHere,
        }
    }

    pub fn groups(&self, lookup: &Lookup) -> Response {
        let entries = self.directory.groups.iter().map(|(gid, name)| GroupEntry {
            name: name.as_os_str().into(),
            gid: *gid,
            member: self.user.name.as_os_str().into(),
        });
        let found: Vec<_> = entries
            .filter(|entry| self.wants(lookup, entry.gid, &entry.name))
            .take(if lookup.mode == ONE_FOR_MEMBERS { 1 } else { usize::MAX })
            .collect();
        if found.is_empty() { Response::NotHere } else { Response::Groups(found) }
    }

    /// Asks the resolver, on another thread, only for a node whose `NodeAddr` is a name.
    pub async fn host(&self, mode: u32, name: &Text, enabled: Families) -> Response {
        let known = self.directory.hosts.iter().find(|(node, _)| Some(&**node) == name.to_str());
        let Some((_, address)) = known.filter(|_| self.from_member || mode & FOR_ANYONE != 0)
        else {
            return Response::NotHere;
        };
        let wanted = Families {
            ipv4: enabled.ipv4 && mode & IPV4 != 0,
            ipv6: enabled.ipv6 && mode & IPV6 != 0,
        };
        let addresses = look_up(address, 0, wanted).await.unwrap_or_default();
        match addresses.first().map(|address| address.ip()) {
            Some(address) => Response::Host(HostEntry {
                name: name.clone(),
                aliases: vec![name.clone()],
                address,
            }),
            None => Response::NotHere,
        }
    }

    fn wants(&self, lookup: &Lookup, id: u32, name: &Text) -> bool {
        let named = !name.as_bytes().is_empty() && lookup.name == *name;
        match lookup.mode {
            ONE_FOR_MEMBERS => self.from_member && (lookup.id == id || named),
            ALL_FOR_MEMBERS => self.from_member,
            mode => mode == ALL_FOR_ANYONE,
        }
    }
}

/// The directory of a job whose credential has `identity`. `hosts` are names with their `NodeAddr`.
pub fn directory(identity: &slurmd_wire::Identity, hosts: Vec<(String, String)>) -> Directory {
    let owned = |text: &Text| text.as_os_str().to_owned();
    let account = match (&identity.gecos, &identity.home, &identity.shell) {
        (Some(gecos), Some(home), Some(shell)) => Some(slurmd_link::Account {
            gecos: owned(gecos),
            home: owned(home),
            shell: owned(shell),
        }),
        _ => None,
    };
    let groups = identity.gids.iter().copied().zip(identity.group_names.iter().map(owned));
    // A group that the controller cannot name is left to the node's own database.
    Directory { account, groups: groups.filter(|(_, name)| !name.is_empty()).collect(), hosts }
}
