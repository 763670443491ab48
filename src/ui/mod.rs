//! What people and programs see of `tfboot apply`.
//!
//! The events of a workspace are recorded in one model, the [`run::Run`]. The [`view::View`] shows it
//! as plain lines, as JSON or as [`live`] frames, and [`report`] writes it as a page. All of them
//! print through the [`printer`].

pub mod inventory;
mod live;
pub mod printer;
pub mod report;
pub mod run;
pub mod view;
