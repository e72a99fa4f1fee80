//! Short chaos runs. `HANDOVER_SEED` repeats one.

use protocol_tests::Cluster;
use protocol_tests::chaos::{self, Plan, Trouble, jobs};
use protocol_tests::history::Anomaly;

/// Two clusters at once would starve each other on a small machine.
static MACHINE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn seed() -> u64 {
    std::env::var("HANDOVER_SEED").map_or(1, |seed| seed.parse().expect("a number"))
}

/// One test, because the two runs share a cluster whose brokers the second one kills.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn faults_duplicate_records_without_idempotence_and_do_no_harm_with_it() {
    let _alone = MACHINE.lock().await;
    let kafka = chaos::cluster(Cluster::builder()).start().await;
    let plan = Plan {
        seed: seed(),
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

#[tokio::test]
async fn three_copies_of_a_stateful_job_count_each_window_once_through_every_kind_of_fault() {
    let _alone = MACHINE.lock().await;
    let kafka = jobs::cluster(Cluster::builder()).start().await;
    let plan = jobs::Plan {
        seed: seed(),
        troubles: jobs::Trouble::ALL,
        faults: jobs::Trouble::ALL.len(),
    };
    let report = jobs::run(&kafka, plan).await;
    println!("{report}");
    assert!(report.is_clean(), "{report}");
    assert_eq!(report.faults.len(), jobs::Trouble::ALL.len(), "{report}");
}
