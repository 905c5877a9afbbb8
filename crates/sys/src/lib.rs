//! The kernel, behind safe interfaces.
