//! Tests of the test bed itself.

mod harness;
mod proxy;
