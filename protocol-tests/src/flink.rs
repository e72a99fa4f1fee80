//! Real Flink, in one JVM.

use std::process::Command;

use crate::{QUICK_JVM, compile_java, maven_classpath};

/// The main class of this Java source, with Flink and `LocalFlink` on its classpath.
pub async fn flink_job(class: &str, source: &str) -> Command {
    // Flink needs its own kafka-clients, so these stay apart from the broker's jars.
    let jars = [
        "connector-kafka:3.4.0-1.20",
        "streaming-java:1.20.5",
        "clients:1.20.5",
        "connector-base:1.20.5",
    ];
    let jars = maven_classpath(&jars.map(|jar| format!("org.apache.flink:flink-{jar}"))).await;
    let local = ("LocalFlink.java", include_str!("../java/LocalFlink.java"));
    let classes = compile_java(&[(&format!("{class}.java"), source), local], &jars).await;
    let mut java = Command::new("java");
    java.args(QUICK_JVM).args([
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "-Dfile.encoding=UTF-8",
    ]);
    java.args(["-cp", &format!("{jars}:{}", classes.display()), class]);
    java
}
