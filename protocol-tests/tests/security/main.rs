//! TLS, SASL and vendors' configuration files, against real listeners.

mod acls;
mod bed;
mod kerberos;
mod msk;
mod oidc;
mod pki;
mod recovery;
mod renewal;
mod sasl;
mod shapes;
mod stores;
mod tls;
mod vendors;
