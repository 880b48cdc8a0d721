//! The Kubernetes programs that the sandbox runs, fetched from conda-forge on first use.
//!
//! Every package is pinned by file name and SHA-256, and is checked before it is unpacked. A program appears in the
//! cache by one rename, so one that exists is whole. A lock file keeps processes from fetching a package twice.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ring::digest;
use tokio::task::spawn_blocking;

use crate::files;

/// A program that the sandbox can fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `etcd`.
    Etcd,
    /// `etcdctl`.
    Etcdctl,
    /// `kube-apiserver`.
    ApiServer,
    /// `kube-controller-manager`.
    ControllerManager,
    /// `kube-scheduler`.
    Scheduler,
    /// `kubelet`.
    Kubelet,
    /// `kube-proxy`.
    KubeProxy,
    /// `kubectl`.
    Kubectl,
    /// The folder of CNI plugins.
    CniPlugins,
    /// `coredns`.
    CoreDns,
    /// `tofu`, which no cluster needs. See [`HostImage::opentofu`](crate::HostImage::opentofu).
    OpenTofu,
    /// `helm`, which no cluster needs.
    Helm,
}

impl Program {
    /// What clusters with containers run.
    pub(crate) const FOR_CONTAINERS: [Self; 9] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Kubelet,
        Self::KubeProxy,
        Self::Kubectl,
        Self::CniPlugins,
        Self::CoreDns,
    ];

    /// The rest, which are fetched when they are first used.
    const ON_DEMAND: [Self; 3] = [Self::Etcdctl, Self::OpenTofu, Self::Helm];

    /// The program's path in the cache, after fetching it if it is not there yet.
    pub async fn fetch(self) -> Result<PathBuf> {
        fetch_all(&[self]).await?;
        self.path()
    }

    /// Where the program is once it has been fetched.
    pub(crate) fn path(self) -> Result<PathBuf> {
        let (package, path) = self.source();
        Ok(cache()?.join(package.stem()).join(path))
    }

    fn source(self) -> (&'static Package, &'static str) {
        match self {
            Self::Etcd => (&ETCD, "bin/etcd"),
            Self::Etcdctl => (&ETCD, "bin/etcdctl"),
            Self::ApiServer => (&SERVER, "bin/kube-apiserver"),
            Self::ControllerManager => (&SERVER, "bin/kube-controller-manager"),
            Self::Scheduler => (&SERVER, "bin/kube-scheduler"),
            Self::Kubelet => (&NODE, "bin/kubelet"),
            Self::KubeProxy => (&NODE, "bin/kube-proxy"),
            Self::Kubectl => (&CLIENT, "bin/kubectl"),
            Self::CniPlugins => (&CNI_PLUGINS, "lib/cni"),
            Self::CoreDns => (&COREDNS, "bin/coredns"),
            Self::OpenTofu => (&OPENTOFU, "bin/tofu"),
            Self::Helm => (&HELM, "bin/helm"),
        }
    }
}

/// The version of Kubernetes that the sandbox runs.
pub const KUBERNETES_VERSION: &str = "v1.34.3";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Package {
    file: &'static str,
    bytes: u64,
    sha256: &'static str,
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    bytes: 23_939_076,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
};
const SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    bytes: 62_080_794,
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
};
const NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    bytes: 41_702_021,
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
};
const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    bytes: 26_335_888,
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
};
const CNI_PLUGINS: Package = Package {
    file: "cni-plugins-1.3.0-ha8f183a_0.conda",
    bytes: 30_645_988,
    sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
};
const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    bytes: 13_820_267,
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
};
const OPENTOFU: Package = Package {
    file: "opentofu-1.11.5-ha770c72_0.conda",
    bytes: 28_523_633,
    sha256: "e960bb0f76a530a78c50a36f9e4cbfc69c64dcf2162382a1d250afa7f8dca27b",
};
const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    bytes: 14_583_884,
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
};

/// The folder that holds the fetched programs.
pub(crate) fn cache() -> Result<PathBuf> {
    Ok(files::user_folder("XDG_CACHE_HOME", ".cache")?.join("programs"))
}

/// Fetches those of `programs` that the cache lacks, side by side.
pub(crate) async fn fetch_all(programs: &[Program]) -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the sandbox's Kubernetes programs are pinned for Linux on x86-64, and this is {} on {}; \
         use an x86-64 machine, or point Roadstead at clusters of your own with `--kubeconfig`",
        env::consts::OS,
        env::consts::ARCH,
    );
    let cache = cache()?;
    let sources = programs.iter().map(|program| program.source());
    let absent = sources.filter(|(package, path)| !cache.join(package.stem()).join(path).exists());
    let missing: BTreeSet<&Package> = absent.map(|(package, _)| package).collect();

    let progress = MultiProgress::new();
    try_join_all(missing.into_iter().map(|package| async {
        let installed = package.install(&cache, &progress).await;
        installed.with_context(|| format!("cannot fetch `{}` into `{}`", package.file, cache.display()))
    }))
    .await?;
    Ok(())
}

impl Package {
    fn stem(&self) -> &'static str {
        self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    /// The paths of the programs that we run from this package, and that its `folder` in the cache lacks.
    fn lacking(&self, folder: &Path) -> Vec<&'static str> {
        let sources = Program::FOR_CONTAINERS.into_iter().chain(Program::ON_DEMAND).map(Program::source);
        let paths = sources.filter(|(package, _)| *package == self).map(|(_, path)| path);
        paths.filter(|path| !folder.join(path).exists()).collect()
    }

    async fn install(&'static self, cache: &Path, progress: &MultiProgress) -> Result<()> {
        fs::create_dir_all(cache)?;
        let lock = File::create(cache.join(format!("{}.lock", self.stem())))?;
        let lock = spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        let folder = cache.join(self.stem());
        if self.lacking(&folder).is_empty() {
            return Ok(());
        }

        // The lock makes this folder ours, so whatever is in it was left by an interrupted run.
        let scratch = cache.join(format!("{}.partial", self.stem()));
        files::remove(&scratch)?;
        fs::create_dir(&scratch)?;

        let style = ProgressStyle::with_template("{prefix:36} {bar:24} {bytes}/{total_bytes} {msg}")?;
        let bar = progress.add(ProgressBar::new(self.bytes).with_style(style).with_prefix(self.stem()));
        if bar.is_hidden() {
            eprintln!("Fetching {} ({} MB), once", self.stem(), self.bytes / 1_000_000);
        }
        self.download(&scratch.join(self.file), &bar).await?;
        bar.set_message("unpacking");
        spawn_blocking(move || {
            // Unpacking outlives a caller that gives up, and so must the lock.
            let _lock = lock;
            self.unpack(&scratch, &folder)
        })
        .await??;
        bar.finish_with_message("done");
        Ok(())
    }

    async fn download(&self, archive: &Path, bar: &ProgressBar) -> Result<()> {
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::from("/")));
        let url = channel.platform_url(Subdir::Linux64).join(self.file)?;
        crate::install_crypto_provider();
        let patience = Duration::from_secs(60);
        let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
        let mut body = client.get(url.as_str()).send().await?.error_for_status()?.bytes_stream();

        let mut file = File::create(archive)?;
        let mut hash = digest::Context::new(&digest::SHA256);
        while let Some(chunk) = body.try_next().await? {
            bar.inc(chunk.len() as u64);
            ensure!(bar.position() <= self.bytes, "the download is longer than the pinned {} bytes", self.bytes);
            hash.update(&chunk);
            file.write_all(&chunk)?;
        }
        self.verify(hash.finish())
    }

    fn verify(&self, hash: digest::Digest) -> Result<()> {
        let found = files::hex(hash.as_ref());
        ensure!(
            found == self.sha256,
            "the download's SHA-256 is {found}, not the pinned {}; check for a proxy that alters downloads",
            self.sha256
        );
        Ok(())
    }

    /// Keeps only the programs that we run: the rest would double the cache. Those in `folder` stay, and may be running.
    fn unpack(&self, scratch: &Path, folder: &Path) -> Result<()> {
        let whole = scratch.join("whole");
        rattler_package_streaming::fs::extract(&scratch.join(self.file), &whole)?;
        for path in self.lacking(folder) {
            let target = folder.join(path);
            fs::create_dir_all(target.parent().unwrap_or(folder))?;
            fs::rename(whole.join(path), target).with_context(|| format!("the package has no `{path}`"))?;
        }
        files::remove(scratch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_that_differs_from_its_pin_is_refused() {
        let error = ETCD.verify(digest::digest(&digest::SHA256, b"something else")).unwrap_err();
        assert!(error.to_string().contains(ETCD.sha256), "{error}");
    }

    #[test]
    fn a_package_is_wanted_until_all_of_its_programs_are_in_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        files::write(folder.path().join("bin/etcd"), "").unwrap();
        assert_eq!(ETCD.lacking(folder.path()), ["bin/etcdctl"]);
        files::write(folder.path().join("bin/etcdctl"), "").unwrap();
        assert!(ETCD.lacking(folder.path()).is_empty());
    }

    #[test]
    fn the_stated_version_is_the_pinned_one() {
        for package in [SERVER, NODE, CLIENT] {
            assert!(package.file.contains(&KUBERNETES_VERSION.replace('v', "-")), "{}", package.file);
        }
    }
}
