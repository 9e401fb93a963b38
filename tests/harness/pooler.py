"""A real PgBouncer in transaction mode, in front of a throwaway PostgreSQL."""
import signal
import socket

from .servers import PASSWORD, USER, Server, program


class PgBouncer(Server):
    stop_signal = signal.SIGKILL  # its SIGQUIT stays ignored where a shell has started the tests in the background

    def __init__(self, postgres, size):
        super().__init__()
        self.postgres, self.size = postgres, size

    def install(self):
        (self.directory / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {self.directory}/users\n"
            f"pool_mode = transaction\ndefault_pool_size = {self.size}\nserver_round_robin = 1\n"
        )
        self.start()

    def command(self):
        return [program("pgbouncer"), self.directory / "pgbouncer.ini"]

    def answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(self.log())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
