use leveret_config::{Config, Errors, MAX_FILE_BYTES, load};

fn load_bytes(bytes: &[u8]) -> Result<Config, Errors> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    load(file.path()).map(|(config, _)| config)
}

#[test]
fn a_loaded_file_sees_the_process_environment() {
    assert_eq!(load_bytes(b"cluster_name = $(CARGO_PKG_NAME)").unwrap().cluster_name.unwrap(), "leveret-config");
}

#[test]
fn a_missing_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let errors = load(&directory.path().join("absent.conf")).unwrap_err();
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
