//! What the tests of the back ends for real processors share.

pub mod link;
pub mod pressure;
pub mod sizes;
