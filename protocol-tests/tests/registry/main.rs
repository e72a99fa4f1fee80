//! Schemas, against Apicurio and with Confluent's Python serializers on the other side.

mod access;
mod bed;
mod formats;
mod jobs;
mod tool;
