//! Short chaos runs. `HANDOVER_SEED` repeats one.

use protocol_tests::Cluster;
use protocol_tests::chaos::{self, Plan, Trouble};
use protocol_tests::history::Anomaly;

/// One test, because the two runs share a cluster whose brokers the second one kills.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn faults_duplicate_records_without_idempotence_and_do_no_harm_with_it() {
    let kafka = chaos::cluster(Cluster::builder()).start().await;
    let seed = std::env::var("HANDOVER_SEED").map(|seed| seed.parse().expect("a number"));
    let plan = Plan {
        seed: seed.unwrap_or(1),
        troubles: Trouble::ALL,
        faults: Trouble::ALL.len(),
        records: 50_000,
        idempotence: true,
    };

    let careless = Plan {
        troubles: &[Trouble::CutAcknowledgements],
        faults: 1,
        records: 1000,
        idempotence: false,
        ..plan
    };
    let report = chaos::run(&kafka, careless).await;
    let duplicated = |anomaly: &Anomaly| matches!(anomaly, Anomaly::Duplicated(_));
    assert!(report.anomalies.iter().any(duplicated), "{report}");

    let report = chaos::run(&kafka, plan).await;
    println!("{report}");
    assert!(report.is_clean(), "{report}");
    assert!(report.acknowledged >= plan.records, "{report}");
}
