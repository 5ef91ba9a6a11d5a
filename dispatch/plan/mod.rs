//! From a call's shapes to its kernels and tasks. Nothing here touches X, W or Y.

mod attention;
mod blocking;
mod cut;
mod grid;
mod obstacle;
mod options;
mod planner;
mod prepared;
mod routes;
mod select;
mod target;

pub(crate) use attention::AttentionPlan;
pub(crate) use blocking::LARGE_TEAM;
pub(crate) use cut::Cut;
pub(crate) use grid::{Bounds, Grids, MOST_NODES};
pub use obstacle::PassedOver;
pub(crate) use obstacle::check_backend;
pub use options::MatmulOptions;
pub(crate) use planner::{Plan, Problem, Stage};
pub(crate) use prepared::PreparedX;
pub(crate) use routes::Routes;
pub(crate) use select::{Selector, features_up_to};
pub(crate) use target::Operand;
pub use target::Target;
