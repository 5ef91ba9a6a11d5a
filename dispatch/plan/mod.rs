//! From a call's shapes to its kernels and tasks. Nothing here touches X, W or Y.

mod attention;
mod blocking;
mod cut;
mod grid;
mod obstacle;
mod options;
mod planner;
mod routes;
mod select;
mod target;

pub(crate) use attention::AttentionPlan;
pub(crate) use blocking::LARGE_TEAM;
pub(crate) use cut::Cut;
pub(crate) use grid::{Bounds, Grids};
pub use obstacle::PassedOver;
pub(crate) use obstacle::check_backend;
pub use options::MatmulOptions;
pub(crate) use planner::{Operand, Plan, PreparedX, Problem};
pub(crate) use select::{Selector, features_up_to};
pub use target::Target;
