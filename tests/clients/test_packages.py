"""The .deb, the RPM and the tarball. The .deb is installed on this machine, and taken off again."""

import contextlib
import grp
import os
import pwd
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS
from harness.client import confirming, connected, declare, eventually, unique
from harness.cluster import reserved_port
from harness.node import REPOSITORY, binary

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PACKAGES = ["leveret-rabbitmq-tools", "leveret"]
LINKS = [
    "rabbitmqctl",
    "rabbitmq-diagnostics",
    "rabbitmq-plugins",
    "rabbitmq-queues",
    "rabbitmq-streams",
    "rabbitmq-upgrade",
]
UNDER_PREFIX = [
    "bin/leveret",
    "lib/systemd/system/leveret.service",
    "lib/sysusers.d/leveret.conf",
    "share/bash-completion/completions/leveret",
    "share/doc/leveret/docs/installing.md",
    "share/fish/vendor_completions.d/leveret.fish",
    "share/leveret/leveret.conf",
    "share/leveret/seccomp.json",
    "share/man/man1/leveret.1.gz",
    "share/man/man1/leveret-doctor.1.gz",
    "share/zsh/site-functions/_leveret",
]
CONFIG, DATA = Path("/etc/leveret/leveret.conf"), Path("/var/lib/leveret")
UNIT = Path("/usr/lib/systemd/system/leveret.service")
AS_SERVICE = {"user": "leveret", "group": "leveret", "extra_groups": [], "cwd": "/", "env": {}}


def attempt(*command, **options):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, **options)


def output(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def traces():
    """Of an installation on this machine."""
    found = [name for name in PACKAGES if attempt("dpkg", "--status", name).returncode == 0]
    found += ["the user"] * any(user.pw_name == "leveret" for user in pwd.getpwall())
    found += ["the group"] * any(group.gr_name == "leveret" for group in grp.getgrall())
    return found + [str(path) for path in (CONFIG.parent, DATA, UNIT, Path("/usr/bin/leveret")) if path.exists()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives the one file that matches a pattern."""
    folder = tmp_path_factory.mktemp("packages")
    output(REPOSITORY / "node/deploy/build-packages", folder, env=os.environ | {"LEVERET": str(binary())})

    def find(pattern):
        [path] = folder.glob(pattern)
        return path

    return find


@pytest.fixture
def installed(built):
    if found := traces():
        pytest.fail(f"this test would remove an installation of Leveret, and so does not run beside {found}")
    try:
        output("dpkg", "--install", built("leveret_*.deb"))
        yield
    finally:
        attempt("dpkg", "--purge", *PACKAGES)
        for folder in (CONFIG.parent, DATA):
            shutil.rmtree(folder, ignore_errors=True)
        attempt("userdel", "leveret")
        attempt("groupdel", "leveret")
    assert traces() == []


@contextlib.contextmanager
def service(name, port):
    """The unit's command, as the unit's user, since systemd may not be running here."""
    unit = dict(line.split("=", 1) for line in UNIT.read_text().splitlines() if "=" in line)
    assert (unit["User"], unit["Group"], unit["Type"]) == ("leveret", "leveret", "notify")
    with subprocess.Popen([*shlex.split(unit["ExecStart"]), "--node-name", name], **AS_SERVICE) as process:
        try:
            check = ["/usr/bin/leveret", "diagnostics", "check_running", "--data-dir", DATA]
            eventually(lambda: process.poll() is not None or attempt(*check).returncode == 0, "the service")
            with connected(f"amqp://guest:guest@127.0.0.1:{port}/") as connection:
                yield confirming(connection)
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            process.kill()


@pytest.mark.usefixtures("installed")
def test_the_deb_serves_as_its_user_and_its_data_outlives_an_upgrade_and_a_purge(built):
    verified = attempt("systemd-analyze", "verify", UNIT)
    assert verified.returncode == 0
    assert "leveret" not in verified.stdout + verified.stderr
    assert "--data-dir" in output("man", "leveret-doctor")
    assert attempt("cat", CONFIG, user="nobody", group="nogroup", extra_groups=[]).returncode != 0

    name = unique("packaged")
    with reserved_port() as port:
        settings = f"listeners.tcp.1 = 127.0.0.1:{port}\nmanagement.tcp.listener = none\nprometheus.tcp.listener = none"
        settings += "\nstream.listeners.tcp = none"
        CONFIG.write_text(settings)
        with service(name, port) as channel:
            channel.basic_publish("", declare(channel, "kept", "quorum"), b"m")
            assert "kept" in output("/usr/bin/leveret", "ctl", "-n", name, "list_queues", cwd="/")
            output("/usr/bin/leveret", "doctor", "--config", CONFIG, "--data-dir", DATA, **AS_SERVICE)
        assert {path.owner() for path in [DATA, *DATA.rglob("*")]} == {"leveret"}

        output("dpkg", "--install", built("leveret_*.deb"))
        output("dpkg", "--remove", "leveret")
        assert CONFIG.read_text() == settings
        output("dpkg", "--purge", "leveret")
        assert traces() == ["the user", "the group", str(DATA)]

        output("dpkg", "--install", built("leveret_*.deb"))
        (CONFIG.parent / "conf.d/test.conf").write_text(settings)
        with service(name, port) as channel:
            assert channel.basic_get("kept")[2] == b"m"


def test_the_links_are_a_deb_of_their_own_that_conflicts_with_rabbitmq(built, tmp_path):
    server, tools = built("leveret_*.deb"), built("leveret-rabbitmq-tools_*.deb")
    assert "rabbitmq" not in output("dpkg-deb", "--contents", server)
    assert output("dpkg-deb", "--field", tools, "Conflicts") == "rabbitmq-server\n"
    for package in (server, tools):
        output("dpkg-deb", "--extract", package, tmp_path)
    for link in LINKS:
        assert f"Usage: {link}" in output(tmp_path / "usr/sbin" / link, "--help")
        assert (tmp_path / f"usr/share/man/man1/{link}.1.gz").is_file()
        assert link in (tmp_path / f"usr/share/zsh/vendor-completions/_{link}").read_text()


def test_the_rpms_have_the_same_files_and_keep_the_configuration(built, tmp_path):
    def query(package, *arguments):
        return output("rpm", "--dbpath", tmp_path, "--query", "--package", package, *arguments).splitlines()

    server, tools = built("leveret-[0-9]*.rpm"), built("leveret-rabbitmq-tools-*.rpm")
    columns = "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME}:%{FILEGROUPNAME} %{FILEFLAGS:fflags}\n]"
    files = {path: rest for path, *rest in map(str.split, query(server, "--queryformat", columns))}
    assert {f"/usr/{path}" for path in UNDER_PREFIX} <= files.keys()
    assert not any("rabbitmq" in path for path in files)
    assert files["/usr/bin/leveret"] == ["-rwxr-xr-x", "root:root"]
    assert files[str(CONFIG)] == ["-rw-r--r--", "root:root", "cn"]
    assert files[str(CONFIG.parent)] == ["drwxr-x---", "root:leveret"]
    assert files[str(DATA)] == ["drwx------", "leveret:leveret"]
    assert any(need.startswith("libc.so.6") for need in query(server, "--requires"))
    assert any("useradd --system" in line for line in query(server, "--scripts"))
    assert {f"/usr/sbin/{link}" for link in LINKS} <= set(query(tools, "--list"))
    assert query(tools, "--conflicts") == ["rabbitmq-server"]


def test_the_tarball_works_where_it_is_unpacked(built, tmp_path):
    with tarfile.open(built("*.tar.gz")) as archive:
        assert {(member.uid, member.gid) for member in archive} == {(0, 0)}
    output("tar", "--extract", "--strip-components=1", "--file", built("*.tar.gz"), "--directory", tmp_path)
    assert [path for path in UNDER_PREFIX if not (tmp_path / path).is_file()] == []
    assert "ExecStart=/usr/local/bin/leveret serve" in (tmp_path / "lib/systemd/system/leveret.service").read_text()
    for link in LINKS:
        assert f"Usage: {link}" in output(tmp_path / "libexec/leveret" / link, "--help")
