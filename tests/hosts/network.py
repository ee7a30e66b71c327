"""Hosts on one machine. Each has its own address, processes and disk, and no route out."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import COMMAND, wait_for

SUBNET = "10.77.0"
KEYS = {"AWS_ACCESS_KEY_ID": "test-user", "AWS_SECRET_ACCESS_KEY": "test-secret-9f3k"}


def unavailable():
    """Why there can be no hosts here, or None."""
    if os.geteuid():
        return "network namespaces need root"
    if missing := [it for it in ("unshare", "nsenter", "ip", "tc") if not shutil.which(it)]:
        return f"{missing[0]} is not installed"
    trial = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    return trial.stderr.strip() if trial.returncode else None


class Host:
    """All of its processes end with the first one."""

    def __init__(self, environment, log):
        self.environment, self._log, self._started = environment, log, []
        spaces = "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"
        # A shell that waits also reaps the orphans.
        first = "bash", "-c", "echo; sleep infinity & wait"
        self._keeper = subprocess.Popen(["unshare", *spaces, *first], stdout=subprocess.PIPE)
        with self._keeper.stdout as ready:
            ready.readline()
        [self.first] = psutil.Process(self._keeper.pid).children()
        self.shell("ip link set lo up")

    def run(self, *command, env=None, timeout=400):
        options = {"capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(self._entering(command), env=self._with(env), **options)

    def shell(self, script):
        done = self.run("sh", "-ec", script)
        assert done.returncode == 0, done.stderr

    def aso_ray(self, *arguments, **options):
        return self.run(*COMMAND, *arguments, **options)

    def python(self, code, *arguments, **options):
        done = self.run(sys.executable, "-c", code, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *command, log=None, env=None):
        with (log or self._log).open("a") as file:
            options = {"stdout": file, "stderr": file, "env": self._with(env)}
            self._started.append(subprocess.Popen(self._entering(command), **options))
        return self._started[-1]

    def processes(self):
        roots = [self.first, *(psutil.Process(it.pid) for it in self._started if it.poll() is None)]
        return [process for root in roots for process in root.children(recursive=True)]

    def destroy(self):
        with suppress(psutil.NoSuchProcess):
            self.first.kill()
        for process in *self._started, self._keeper:
            process.kill()
            process.wait()

    def _entering(self, command):
        spaces = "--net", "--mount", "--uts", "--pid"
        return ["nsenter", f"--target={self.first.pid}", *spaces, "--wd=.", *map(str, command)]

    def _with(self, changes):
        return self.environment | (changes or {})


class Network:
    """A switch. Each host has a disk of its own at `disk`, which is lost with it."""

    def __init__(self, folder):
        self.folder, self.disk, self.hosts = folder, folder / "disk", []
        self.disk.mkdir()
        self.environment = {n: it for n, it in os.environ.items() if not n.startswith("AWS_")}
        self.environment |= KEYS | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "HOME": str(self.disk),
            "TMPDIR": str(self.disk),
            "RAY_TMPDIR": str(self.disk),
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
        }
        self._switch = Host(self.environment, folder / "switch.log")
        self._switch.shell("ip link add switch type bridge; ip link set switch up")

    def add_host(self, hidden=()):
        """It finds the folders `hidden` empty."""
        number = len(self.hosts) + 1
        host = Host(self.environment, self.folder / f"host-{number}.log")
        host.address, host.port = f"{SUBNET}.{number}", f"port{number}"
        self.hosts.append(host)
        pair = [
            "ip",
            "link",
            "add",
            host.port,
            "netns",
            str(self._switch.first.pid),
            "type",
            "veth",
        ]
        subprocess.run([*pair, "peer", "eth0", "netns", str(host.first.pid)], check=True)
        self._switch.shell(f"ip link set {host.port} master switch up")
        host.shell(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        for folder in self.disk, *hidden:
            host.shell(f"mount -t tmpfs disk '{folder}'")
        # Ray asks a cloud's metadata addresses only if this file is missing.
        host.shell(f"echo '{{}}' > {self.disk}/ray_bootstrap_config.yaml")
        return host

    def cut(self, host):
        """Packets vanish, and neither end is told."""
        self._switch.shell(f"ip link set {host.port} nomaster")

    def heal(self, host):
        self._switch.shell(f"ip link set {host.port} master switch")

    def limit(self, host, megabits):
        shaper = f"root tbf rate {megabits}mbit burst {max(megabits // 2, 32)}kb latency 100ms"
        self._switch.shell(f"tc qdisc replace dev {host.port} {shaper}")

    def close(self):
        for host in *self.hosts, self._switch:
            host.destroy()


class HostCluster:
    """Ray as `ray start` makes it: a head without cores, and workers that cannot see `data`."""

    def __init__(self, network, data, workers=2):
        self.network, self._data, self.nodes = network, data, []
        self.head = network.add_host()
        self.address = f"{self.head.address}:6379"
        self.jobs_url = f"http://{self.head.address}:8265"
        self._start_ray(self.head, 0, "--head", f"--dashboard-host={self.head.address}")
        for _ in range(workers):
            self.add_node()

    def add_node(self):
        self.nodes.append(host := self.network.add_host(hidden=[self._data]))
        self._start_ray(host, 1, f"--address={self.address}")

    def remove_node(self, host):
        self.nodes.remove(host)
        host.destroy()

    def workers(self, host):
        return host.processes()

    def _start_ray(self, host, cores, *options):
        sizes = f"--num-cpus={cores}", "--num-gpus=0", "--object-store-memory=300000000"
        done = host.run("ray", "start", f"--node-ip-address={host.address}", *sizes, *options)
        assert done.returncode == 0, done.stdout + done.stderr


class Store:
    """MinIO, with one bucket. Every host of the network is pointed at it."""

    def __init__(self, network, host, address):
        self._host, self._address, self._folder = host, address, network.folder / "objects"
        (self._folder / "bucket").mkdir(parents=True)
        network.environment["AWS_ENDPOINT_URL"] = f"http://{address}:9000"
        self.start()

    def start(self):
        user, password = KEYS.values()
        settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        where = "--address", f"{self._address}:9000"
        self._server = self._host.start("minio", "server", self._folder, *where, env=settings)
        ready = f"import urllib.request as r; r.urlopen('http://{where[1]}/minio/health/cluster')"
        wait_for(lambda: self._host.run(sys.executable, "-c", ready).returncode == 0, 60)

    def stop(self):
        inside(self._server).kill()
        self._server.wait()

    def copy(self, source, target):
        """Folders, to or from the store."""
        self._host.python(
            "import sys, pyarrow.fs as fs; fs.copy_files(*sys.argv[1:])", source, target
        )

    def names(self, folder):
        """MinIO keeps a folder for each object."""
        return sorted(path.name for path in (self._folder / "bucket" / folder).glob("*"))


def inside(started):
    """The process on a host, for the one that `Host.start` gave."""
    return wait_for(psutil.Process(started.pid).children)[0]
