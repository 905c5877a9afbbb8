//! Where other nodes are. The controller's word comes before slurm.conf, since the address of a cloud
//! or dynamic node is in no file.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use slurmd_auth::Authenticator;
use slurmd_conf::{Config, DebugFlags, HostList, NodeKind, SwitchRoute};
use slurmd_release::Release;
use slurmd_rpc::{Answer, Controller, NodeResolver};
use slurmd_wire::{Credential, Message, NodeAddresses, parse_aliases};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{debug, info};

use super::{Uplink, node_info};
use crate::config::Setup;

/// Any user can name nodes to forward to, and must not flood the controller through us.
static QUESTIONS: Semaphore = Semaphore::const_new(4);

/// A host's name or IP address, and its slurmd's port.
pub type Place = (String, u16);
pub type Places = HashMap<String, Place>;

/// The nodes of one job, as its credential places them.
pub struct JobNodes<'a> {
    config: &'a Config,
    told: Places,
}

impl<'a> JobNodes<'a> {
    pub fn new(config: &'a Config, credential: &Credential) -> Self {
        let mut told = HashMap::new();
        let aliases = credential.alias_list.as_ref().and_then(|list| list.to_str());
        for (name, host) in aliases.into_iter().flat_map(parse_aliases) {
            told.insert(name.to_owned(), (host.to_owned(), port_of(config, name)));
        }
        if !credential.job_node_addresses.is_empty() {
            told.extend(pair_up(&credential.job_nodes, &credential.job_node_addresses));
        }
        Self { config, told }
    }

    pub fn place(&self, name: &str) -> Option<Place> {
        let listed = || self.config.nodes.by_name(name).map(|node| (node.address, node.port));
        self.told.get(name).cloned().or_else(listed)
    }
}

fn pair_up(nodes: &str, addresses: &[Option<SocketAddr>]) -> Places {
    let place = |address: &SocketAddr| (address.ip().to_string(), address.port());
    let names = HostList::parse(nodes).unwrap_or_default();
    names
        .iter()
        .zip(addresses)
        .filter_map(|(name, address)| Some((name, place(address.as_ref()?))))
        .collect()
}

fn port_of(config: &Config, name: &str) -> u16 {
    config.nodes.by_name(name).map_or(config.slurmd_port, |node| node.port)
}

pub struct Peers {
    setup: Arc<Setup>,
    release: Release,
    controller: Controller,
    auth: Authenticator,
}

impl Uplink {
    pub fn peers(&self) -> Peers {
        Peers {
            setup: self.config.setup(),
            release: self.release(),
            controller: self.controller.clone(),
            auth: self.auth.clone(),
        }
    }
}

impl Peers {
    pub async fn addresses_in_job(&self, credential: &Credential, name: &str) -> Vec<SocketAddr> {
        self.look_up(self.places_in_job(credential, &[name.to_owned()]).await.remove(name)).await
    }

    /// The nodes of a heterogeneous step's other parts are not in the credential.
    pub async fn places_in_job(&self, credential: &Credential, names: &[String]) -> Places {
        self.complete(JobNodes::new(&self.setup.config, credential).told, names).await
    }

    /// Adds the `names` that `places` lacks. Answers are not kept, as an address may pass to another node.
    async fn complete(&self, mut places: Places, names: &[String]) -> Places {
        let (config, mut movable) = (&self.setup.config, Vec::new());
        for name in names {
            if places.contains_key(name) {
                continue;
            }
            let listed = config.nodes.by_name(name);
            let moves = listed.as_ref().is_none_or(|node| match node.kind {
                NodeKind::Fixed => false,
                NodeKind::Cloud => !config.slurmctld_parameters.cloud_dns,
                NodeKind::Future | NodeKind::Dynamic => true,
            });
            movable.extend(moves.then_some(name));
            places.extend(listed.map(|node| (node.name, (node.address, node.port))));
        }
        if !movable.is_empty() {
            // Whoever sent the request must not give up on us meanwhile.
            let _ = timeout(config.message_timeout / 3, self.ask_controller(&movable, &mut places))
                .await;
        }
        places
    }

    async fn ask_controller(&self, names: &[&String], places: &mut Places) -> Option<()> {
        let _turn = QUESTIONS.acquire().await.ok()?;
        let nodes = HostList::from_names(names).to_string();
        debug!("asking the controller for the address of {nodes}");
        if !self.release.signs_node_addresses {
            for &name in names {
                let address = node_info(&self.controller, name).await.ok()??.address?;
                // The port that these releases show for a dynamic node is not the one that they use.
                places
                    .insert(name.clone(), (address.to_string(), port_of(&self.setup.config, name)));
            }
            return Some(());
        }
        let question = NodeAddresses { addresses: Vec::new(), nodes };
        let answer = self.controller.call(&Message::NodeAddressRequest(question)).await.ok()?;
        let Answer::Reply(Message::SignedNodeAddresses(token)) = answer else { return None };
        let table = self.auth.verify_addresses(&token, self.controller.version()?).await.ok()?;
        places.extend(pair_up(&table.nodes, &table.addresses));
        Some(())
    }

    async fn look_up(&self, place: Option<Place>) -> Vec<SocketAddr> {
        let Some((host, port)) = place else { return Vec::new() };
        self.setup.look_up(&host).await.into_iter().map(|ip| SocketAddr::new(ip, port)).collect()
    }
}

impl NodeResolver for Peers {
    async fn resolve(&self, node: &str) -> Option<SocketAddr> {
        self.look_up(self.complete(Places::new(), &[node.to_owned()]).await.remove(node))
            .await
            .into_iter()
            .next()
    }

    async fn resolve_for_broadcast(&self, node: &str) -> Option<SocketAddr> {
        let listed = self.setup.config.nodes.by_name(node);
        match listed.and_then(|listed| Some((listed.broadcast_address?, listed.port))) {
            Some(place) => self.look_up(Some(place)).await.into_iter().next(),
            None => self.resolve(node).await,
        }
    }

    fn route(&self, nodes: &[String]) -> Option<SwitchRoute<'_>> {
        let route = self.release.network(&self.setup.config).route(nodes)?;
        if self.setup.debugging.flags().intersects(DebugFlags::ROUTE) {
            for branch in &route.branches {
                let (switch, nodes) =
                    (branch.switch.unwrap_or("none"), HostList::from_names(&branch.nodes));
                info!("ROUTE: switch={switch} :: {nodes}");
            }
        }
        Some(route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credential_places_a_node_before_the_file_does() {
        let text = "ClusterName=c\nSlurmctldHost=h\nSlurmdPort=7\nNodeName=a,b,c NodeAddr=old Port=[1-3]\n";
        let config = Config::parse(text, "/none/slurm.conf").unwrap().config;
        let mut credential = Credential {
            job_nodes: "a,b,c,d".into(),
            alias_list: Some("b:[fe80::1]:host,d:10.0.0.4:host,TBD".into()),
            ..Default::default()
        };
        let places = |credential: &Credential| {
            let nodes = JobNodes::new(&config, credential);
            ["a", "b", "d", "e"].map(|name| {
                nodes.place(name).map(|(host, port)| format!("{host} {port}")).unwrap_or_default()
            })
        };
        assert_eq!(places(&credential), ["old 1", "fe80::1 2", "10.0.0.4 7", ""]);
        credential.job_node_addresses = vec![None, None, None, "10.0.0.5:9".parse().ok()];
        assert_eq!(places(&credential), ["old 1", "fe80::1 2", "10.0.0.5 9", ""]);
    }
}
