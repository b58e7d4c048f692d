//! NVIDIA's containers for device code, and the PTX text inside them.

pub mod fatbin;
pub mod listing;
