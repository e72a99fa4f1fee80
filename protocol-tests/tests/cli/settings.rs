use crate::*;

#[tokio::test]
async fn the_default_file_serves_the_brokers_that_it_names_and_no_others() {
    let (kafka, id, home) = (kafka().await, unique("cli"), tempfile::tempdir().unwrap());
    let metadata = async |flags: &[&str]| {
        let mut command = handover_cli().await;
        command.env("XDG_CONFIG_HOME", "").env("HOME", home.path());
        Process::run(command.arg("metadata").args(flags), "").await
    };
    let (file, brokers) = (home.path().join(".config/handover.conf"), kafka.bootstrap());
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let save = |brokers: &str| {
        let text = format!("\u{feff}bootstrap.servers={brokers}\r\nclient.id={id}\r\n");
        std::fs::write(&file, text).unwrap();
    };

    save(&kafka.direct_bootstrap());
    let elsewhere = metadata(&["-b", &brokers]).await;
    elsewhere.success();
    assert!(elsewhere.stderr.contains("handover.conf` is not used"));
    save(&brokers);
    assert_fails(&metadata(&["-F", "none"]).await, 2, &["-b HOST:PORT"]);
    assert!(kafka.proxy().log(&id).is_empty());

    for flags in [&[][..], &["-b", &brokers]] {
        let before = kafka.proxy().log(&id).len();
        assert!(metadata(flags).await.success().contains(kafka.id()));
        assert!(kafka.proxy().log(&id).len() > before);
    }
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = Process::run(handover_cli().await.args(["completions", "bash"]), "").await;
    let ask = r#"COMP_WORDS=(handover group reset --to-ea); COMP_CWORD=3
        _handover handover --to-ea reset; echo "${COMPREPLY[@]}""#;
    let answer = Process::run(&Command::new("bash"), script.success() + ask).await;
    assert_eq!(answer.success(), "--to-earliest\n");
}
