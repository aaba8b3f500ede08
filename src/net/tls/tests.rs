use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// Laid out as the kubelet mounts a Secret: each file is a link through `..data` to one version.
struct Secret(TempDir);

impl Secret {
    fn mounted() -> Self {
        let secret = Self(TempDir::new().unwrap());
        secret.rotate("first");
        for name in ["ca.crt", "client.crt", "client.key"] {
            symlink(format!("..data/{name}"), secret.path(name)).unwrap();
        }
        secret
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn rotate(&self, version: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certs.sh");
        assert!(Command::new(script).arg(self.path(version)).status().unwrap().success());
        symlink(version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
    }

    fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let [ca_file, cert_file, key_file] =
            ["ca.crt", "client.crt", "client.key"].map(|name| Some(self.path(name)));
        client_config(&TlsFiles { ca_file, cert_file, key_file })
    }
}

#[test]
fn files_are_parsed_once_for_each_version_of_a_secret() {
    let secret = Secret::mounted();
    let first = secret.config().unwrap();
    assert!(Arc::ptr_eq(&first, &secret.config().unwrap()), "the same files were parsed again");

    secret.rotate("second");
    let second = secret.config().unwrap();
    assert!(!Arc::ptr_eq(&first, &second));
    assert!(Arc::ptr_eq(&second, &secret.config().unwrap()));
    assert_eq!(Arc::strong_count(&first), 1, "the old version is kept");
}

#[test]
fn a_broken_file_is_named_until_it_is_fixed() {
    let secret = Secret::mounted();
    let text = |name: &str| fs::read_to_string(secret.path(name)).unwrap();
    let half = |name: &str| text(name)[..text(name).len() / 2].to_owned();
    let no_certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (name, broken, words) in [
        ("ca.crt", String::new(), "it holds no certificate"),
        ("ca.crt", text("ca.crt") + &half("ca.crt"), "it is cut short"),
        ("ca.crt", no_certificate.to_owned(), "none of its certificates"),
        ("client.crt", half("client.crt"), "it is cut short"),
        ("client.key", half("client.key"), "it holds no unencrypted private key"),
        ("client.key", text("first/server.key"), "it is no key for"),
    ] {
        let whole = text(name);
        fs::write(secret.path(name), broken).unwrap();
        let problem = secret.config().unwrap_err().to_string();
        assert!(problem.contains(&format!("{name}: {words}")), "{problem}");
        fs::write(secret.path(name), whole).unwrap();
        secret.config().unwrap();
    }
}
