//! pam_slurm_adopt asks the node that a login comes from which job made the connection.

use std::net::{IpAddr, SocketAddr};

use crate::codec::{Codec, layout};
use crate::{ReturnCode, StepId};

/// A TCP connection, as the asker sees it: the source is on the node that is asked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallerIdRequest {
    /// Sixteen bytes, of which IPv4 uses the first four.
    pub source_address: Vec<u8>,
    pub destination_address: Vec<u8>,
    pub source_port: u32,
    pub destination_port: u32,
    pub family: u32,
}
layout!(CallerIdRequest:
    source_address => Codec::blob, destination_address => Codec::blob,
    source_port, destination_port, family,
);

impl CallerIdRequest {
    /// The source and the destination, unless they are no TCP addresses.
    pub fn ends(&self) -> Option<(SocketAddr, SocketAddr)> {
        let end = |address: &[u8], port: u32| {
            let address = match self.family {
                2 => IpAddr::from(*address.first_chunk::<4>()?),
                10 => IpAddr::from(*address.first_chunk::<16>()?),
                _ => return None,
            };
            Some(SocketAddr::new(address, port.try_into().ok()?))
        };
        end(&self.source_address, self.source_port)
            .zip(end(&self.destination_address, self.destination_port))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallerIdResponse {
    /// Job `NO_VAL` if there is none, or if it is not the asker's. Before 25.11, only the job's
    /// number is sent.
    pub job_id: StepId,
    /// Always `SUCCESS`.
    pub return_code: ReturnCode,
    pub node_name: String,
}
layout!(CallerIdResponse: job_id => Codec::job_id, return_code, node_name);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_says_how_much_of_an_address_counts() {
        let padded = |start: [u8; 4]| [start, [0; 4], [0; 4], [0, 0, 0, 1]].concat();
        let request = CallerIdRequest {
            source_address: padded([10, 0, 0, 1]),
            destination_address: padded([0; 4]),
            source_port: 40000,
            destination_port: 22,
            family: 2,
        };
        let shown = |request: CallerIdRequest| request.ends().map(|(a, b)| format!("{a} {b}"));
        assert_eq!(shown(request.clone()).unwrap(), "10.0.0.1:40000 0.0.0.0:22");
        let six = CallerIdRequest { family: 10, ..request.clone() };
        assert_eq!(shown(six).unwrap(), "[a00:1::1]:40000 [::1]:22");
        assert_eq!(shown(CallerIdRequest { family: 1, ..request.clone() }), None);
        assert_eq!(shown(CallerIdRequest { source_port: 1 << 16, ..request.clone() }), None);
        assert_eq!(shown(CallerIdRequest { source_address: vec![1], ..request }), None);
    }
}
