"""HOST:PORT, as operators write it and as sockets want it."""

import ipaddress
import re
import socket
from typing import Any, NamedTuple

_HOST_NAME = re.compile(r"(?=.{1,254}$)([A-Za-z0-9_][A-Za-z0-9_-]{0,62}\.?)(?:(?<=\.)[\w-]{1,63}\.?)*", re.A)
_MAPPED_PREFIX = "::ffff:"


class Address(NamedTuple):
    """`host` is an IP address, a DNS name, or empty for every local address."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def wildcard(self) -> bool:
        return self.host in ("", "0.0.0.0", "::")


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def family_of(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def unmapped(ip: str) -> str:
    """An IPv4 address as itself, where a dual-stack socket reports it inside an IPv6 one."""
    return ip.removeprefix(_MAPPED_PREFIX) if "." in ip else ip


def mapped(ip: str) -> str:
    """An address as a dual-stack socket takes it."""
    return ip if ":" in ip else _MAPPED_PREFIX + ip


def unzoned(ip: str) -> str:
    return ip.partition("%")[0]


def socket_address(ip: str, port: int) -> tuple[Any, ...]:
    """What `bind` and `sendto` take. Given only a host and a port, they would drop the zone."""
    return socket.getaddrinfo(ip.encode(), port)[0][4] if "%" in ip else (ip, port)


def zoned_host(address: tuple[Any, ...]) -> str:
    """The reverse of `socket_address`."""
    host = unzoned(address[0])
    return f"{host}%{address[3]}" if any(address[3:]) else host


def parse_host(text: str) -> str:
    """An IP address in its usual spelling, or a DNS name. Raises ValueError."""
    host = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if is_ip(host):
        return str(ipaddress.ip_address(host))
    # The C library would read "10.1" or "7470" as an IPv4 address that nobody meant.
    if not _HOST_NAME.fullmatch(host) or host.replace(".", "").isdigit():
        raise ValueError(f"{text!r} is neither an IP address nor a DNS name")
    return host


def parse_address(text: str, default_port: int | None) -> Address:
    """Read HOST, HOST:PORT, [IPV6]:PORT or :PORT. Raises ValueError."""
    if "://" in text:
        raise ValueError(f"{text!r} is a URL; write HOST:PORT")
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]") or is_ip(text):
        if default_port is None or text.isdigit():
            raise ValueError(f"{text!r} is not HOST:PORT")
        return Address(parse_host(text), default_port)
    if not (port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ValueError(f"the port in {text!r} is not a number from 0 to 65535")
    return Address(parse_host(host) if host else "", int(port))
