//! The header is what the source says.

use std::path::Path;

#[test]
fn the_header_is_not_stale() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let (path, mut generated) = (folder.join("include/qgemm.h"), Vec::new());
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == generated,
        "the top of the header says how to renew it"
    );
}

#[test]
fn the_headers_version_is_the_packages() {
    let version = format!("{}.{}.", qgemm_c::QGEMM_VERSION_MAJOR, qgemm_c::QGEMM_VERSION_MINOR);
    assert!(env!("CARGO_PKG_VERSION").starts_with(&version));
}

#[test]
fn every_format_has_a_constant() {
    for format in qgemm::Format::ALL {
        let (name, number) = (format.to_string().to_uppercase(), format.ggml_type());
        let line = format!("#define QGEMM_FORMAT_{name} {number}\n");
        assert!(std::fs::read_to_string("include/qgemm.h").unwrap().contains(&line), "{line}");
    }
}
