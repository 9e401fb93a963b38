"""A network namespace with nothing but loopback, in which packets can vanish without a word. Needs root."""
import ctypes
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from .servers import program

CLONE_NEWNET = 0x40000000


class Island:
    def __init__(self):
        self.name = f"waybill-test-{os.getpid()}"
        self.prefix = [program("ip"), "netns", "exec", self.name]
        subprocess.run([program("ip"), "netns", "add", self.name], check=True, capture_output=True)
        self.run(program("ip"), "link", "set", "lo", "up")
        self.nft("add table inet hole; add chain inet hole input { type filter hook input priority 0; }")

    def run(self, *command):
        subprocess.run([*self.prefix, *command], check=True)

    def nft(self, commands):
        self.run(program("nft"), commands)

    def listen(self, address):
        """For a relay: a socket inside the namespace, which carries on to a server outside it."""

        def inside():
            with open(f"/run/netns/{self.name}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.create_server(address)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def drop(self, port):
        self.nft(f"add rule inet hole input tcp dport {port} drop; add rule inet hole input tcp sport {port} drop")

    def heal(self):
        self.nft("flush chain inet hole input")

    def close(self):
        subprocess.run([program("ip"), "netns", "delete", self.name], check=True)
