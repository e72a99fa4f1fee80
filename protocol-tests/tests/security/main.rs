//! TLS, SASL and vendors' configuration files, against real listeners.

mod bed;
mod pki;
mod renewal;
mod sasl;
mod tls;
mod vendors;
