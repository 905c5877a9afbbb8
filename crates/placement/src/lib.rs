//! What an allocation means on this node.
