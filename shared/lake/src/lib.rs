//! Keeps topics as tables.
