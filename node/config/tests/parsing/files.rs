use leveret_config::{Config, Errors, MAX_FILE_BYTES, load_all};

fn load_bytes(bytes: &[u8]) -> Result<Config, Errors> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    load_all(&[file.path().into()], "a@db1").map(|(config, _)| config)
}

#[test]
fn a_loaded_file_sees_the_process_environment() {
    assert_eq!(load_bytes(b"cluster_name = $(CARGO_PKG_NAME)").unwrap().cluster_name.unwrap(), "leveret-config");
}

#[test]
fn a_later_file_overrides_quietly_and_messages_name_the_right_one() {
    let directory = tempfile::tempdir().unwrap();
    let load = |texts: [&str; 3]| {
        let paths = ["a", "b", "c"].map(|name| directory.path().join(name));
        paths.iter().zip(texts).for_each(|(path, text)| std::fs::write(path, text).unwrap());
        load_all(&paths, "a@db1").map_err(|errors| errors.to_string().replace(directory.path().to_str().unwrap(), ""))
    };
    let (config, warnings) = load(["heartbeat = $(UNSET)\ncluster_name = $(heartbeat)", "", "heartbeat = 7"]).unwrap();
    assert_eq!((config.heartbeat_seconds, config.cluster_name.unwrap().as_str(), warnings), (7, "7", vec![]));
    assert_eq!(
        load(["\nlisteners.tcp.a = 1", "", "listeners.tcp.b = 1\n"]).unwrap_err(),
        "/c line 1: `listeners.tcp.b` repeats the address of /a line 2"
    );
}

#[test]
fn a_missing_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let errors = load_all(&[directory.path().join("absent.conf")], "a@db1").unwrap_err();
    assert!(errors.to_string().contains("absent.conf: cannot read the file"), "{errors}");
}

#[test]
fn a_file_in_another_encoding_is_refused() {
    assert!(load_bytes(b"default_vhost = caf\xe9\n").unwrap_err().to_string().contains("save it as UTF-8"));
}

#[test]
fn a_file_over_the_size_limit_is_refused() {
    assert!(load_bytes(&vec![b'#'; MAX_FILE_BYTES]).is_ok());
    assert!(load_bytes(&vec![b'#'; MAX_FILE_BYTES + 1]).unwrap_err().to_string().contains("at most 256 KiB"));
}
