//! The admin client and statistics, checked against what Kafka and its own clients say.

mod groups;
mod stats;
mod topics;

use handover::{Admin, Client};
use protocol_tests::{Cluster, Shared, unique};

/// Two brokers, so that leaders, coordinators and the controller are not all in one place.
async fn kafka() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(2));
    KAFKA.get().await
}

/// With the client id by which the proxy knows it.
async fn admin() -> (&'static Cluster, Admin, String) {
    let (kafka, id) = (kafka().await, unique("admin"));
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .connect()
        .await
        .unwrap();
    (kafka, Admin::new(&client), id)
}
