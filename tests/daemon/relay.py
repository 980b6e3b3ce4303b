"""A gateway in user space, which forwards one port's TCP and UDP to a daemon and records what passes."""

import contextlib
import select
import socket
import threading
import time


class Relay:
    def __init__(self, outside, inside, udp_delay_s=0.0):
        self.requests = []  # what each TCP client sent
        self.datagrams = []  # what came from outside
        self._inside, self._udp_delay_s = inside, udp_delay_s
        self._tcp = socket.create_server(outside)
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind(outside)
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._thread.join()
        self._tcp.close()
        self._udp.close()

    def _serve(self):
        while not self._closed:
            ready = select.select([self._tcp, self._udp], [], [], 0.05)[0]
            if self._tcp in ready:
                threading.Thread(target=self._stream, args=self._tcp.accept(), daemon=True).start()
            if self._udp in ready:
                threading.Thread(target=self._datagram, args=self._udp.recvfrom(2048), daemon=True).start()

    def _stream(self, client, source):
        sent = b""
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(self._inside, source_address=(source[0], 0)) as server,
        ):
            while data := (end := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if end is client else client).sendall(data)
                sent += data if end is client else b""
        self.requests.append(sent)

    def _datagram(self, data, source):
        self.datagrams.append(data)
        time.sleep(self._udp_delay_s)
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as inner:
            inner.bind((source[0], 0))
            inner.settimeout(1)
            inner.sendto(data, self._inside)
            self._udp.sendto(inner.recv(2048), source)
