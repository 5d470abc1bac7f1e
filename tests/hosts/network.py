"""Hosts on one machine: Linux namespaces, joined by a bridge through slow links that can be cut.

The namespaces have no names, and last only while this process holds a pipe to each. So they, and
all that runs in them, end with it, even after SIGKILL. The machine's own network is never touched.
"""

import ctypes
import fcntl
import math
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc"]
CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
BARE_FRAMES = 0x1002  # IFF_TAP | IFF_NO_PI
MTU = 65_000  # every frame passes through Python, so they had better be few
ARP = b"\x08\x06"


def can_make_hosts():
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
        trial = "ip link add name bridge type bridge && tc qdisc show"
        subprocess.run([*UNSHARE, "sh", "-c", trial], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


class Host(ExitStack):
    """Has its own network, mounts and processes. At `scratch` it sees only its part of that."""

    def __init__(self, name, address, scratch):
        super().__init__()
        self.name = name
        self.address = address
        self.scratch = scratch
        self.folder = scratch / name
        self.folder.mkdir()
        self.started = []

    def __enter__(self):
        # Closing the pipe ends `cat`, and with a namespace's first process end all its others.
        first = ["sh", "-c", 'mount --bind "$0" "$1" && echo && exec cat']
        self.holder = subprocess.Popen(
            [*UNSHARE, *first, self.folder, self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.callback(self._wait_for_all)
        self.enter_context(self.holder)
        assert self.holder.stdout.readline(), f"cannot make the host {self.name}"
        self.namespaces = Path(f"/proc/{self.holder.pid}/ns")
        return self

    def start(self, command, **options):
        enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount"]
        enter.append(f"--pid={self.namespaces}/pid_for_children")
        there = ["env", f"--chdir={self.scratch}", f"TMPDIR={self.scratch}"]
        process = subprocess.Popen([*enter, *there, *command], **options)
        self.started.append(process)
        return process

    def do(self, line, *more):
        assert self.start([*line.split(), *more]).wait() == 0, f"{self.name}: {line}"

    def hide(self, folder):
        self.do("mount -t tmpfs hidden", folder)

    def call(self, function, *arguments):
        """Call a function on this host's network, which only the calling thread joins."""

        def joined():
            with (self.namespaces / "net").open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), f"cannot join {self.name}")
            return function(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(joined).result()

    def plug(self, device, megabits):
        """Add an interface that sends at this rate, and return the file of its frames."""
        tap = self.call(os.open, "/dev/net/tun", os.O_RDWR)
        self.callback(os.close, tap)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", device.encode(), BARE_FRAMES))
        self.do(f"ip link set dev {device} mtu {MTU} up")
        self.do(f"tc qdisc add dev {device} root tbf rate {megabits}mbit burst 256k limit 16m")
        return tap

    def traffic(self):
        """Return the bytes that the host's interface has received and sent."""
        counters = Path(f"/proc/{self.holder.pid}/net/dev").read_text()
        fields = counters.partition("eth0:")[2].split()
        return int(fields[0]), int(fields[8])

    def _wait_for_all(self):
        for process in self.started:
            process.wait()


class Link:
    """Carries frames between two interfaces, late. Not every kernel has netem to do that."""

    def __init__(self, ends, delay):
        self.other_end = dict(zip(ends, reversed(ends), strict=True))
        self.delay = delay
        self.lost = 0  # packets, since the last cut
        self.mend()
        self.closed = threading.Event()
        self.thread = threading.Thread(target=self._carry, daemon=True)
        self.thread.start()

    def cut(self, after_bytes, seconds=math.inf):
        """Lose every packet for a while, and tell nobody, once so many more bytes have passed."""
        self.lost = 0
        self.seconds = seconds
        self.bytes_left = after_bytes

    def mend(self):
        self.bytes_left = math.inf
        self.mended_at = 0

    def close(self):
        self.closed.set()
        self.thread.join()

    def _carry(self):
        under_way = deque()
        while not self.closed.is_set():
            wait = under_way[0][0] - time.monotonic() if under_way else 0.1
            ready, _, _ = select.select(self.other_end, [], [], max(wait, 0))
            for end in ready:
                frame = os.read(end, 2 * MTU)
                if self._passes(frame):
                    under_way.append((time.monotonic() + self.delay, self.other_end[end], frame))
            while under_way and under_way[0][0] <= time.monotonic():
                _, end, frame = under_way.popleft()
                with suppress(OSError):  # the interface is not up yet
                    os.write(end, frame)

    def _passes(self, frame):
        # Without ARP's answers, a sender would be told that the host is unreachable.
        if frame[12:14] == ARP:
            return True
        self.bytes_left -= len(frame)
        if self.bytes_left < 0:
            self.bytes_left = math.inf
            self.mended_at = time.monotonic() + self.seconds
        if time.monotonic() < self.mended_at:
            self.lost += 1
            return False
        return True


def join_hosts(stack, scratch, names, megabits, delay):
    """Return hosts by name, each with its `link`. A link delays by `delay` seconds each way."""
    switch = stack.enter_context(Host("switch", None, scratch))
    switch.do("ip link add name bridge up type bridge")
    hosts = {}
    for number, name in enumerate(names, 1):
        host = stack.enter_context(Host(name, f"10.77.0.{number}", scratch))
        ends = [host.plug("eth0", megabits), switch.plug(name, megabits)]
        host.link = Link(ends, delay)
        host.callback(host.link.close)
        switch.do(f"ip link set dev {name} master bridge")
        host.do("ip link set dev lo up")
        host.do(f"ip address add {host.address}/24 dev eth0")
        hosts[name] = host
    return hosts
