"""Finds the proxy that the environment names for a server.

A proxy sees the key in a plain HTTP request, so each form of `NO_PROXY` that is in common use is honoured.
The standard library reads only names, and would send `10.1.2.3` to the proxy despite `10.0.0.0/8`.
"""

import ipaddress
import urllib.request
from urllib.parse import SplitResult, urlsplit

from pytest_modeleval.errors import Misuse

_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(url: str) -> str | None:
    """A server on this machine is never behind one."""
    parts = urlsplit(url)
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_loopback(parts.hostname or ""):
        return None
    if any(_exempts(entry.strip().lower(), parts) for entry in proxies.get("no", "").split(",")):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        # It is not quoted, since it may hold a password.
        raise Misuse(
            f"the environment's proxy for {url} is not an HTTP proxy. "
            f"Name one in {parts.scheme.upper()}_PROXY, or put {parts.hostname} in NO_PROXY."
        )
    return proxy


def _exempts(entry: str, url: SplitResult) -> bool:
    """An entry of `NO_PROXY` is `*`, an address, a network or a domain. It may name a scheme and a port."""
    host = url.hostname or ""
    if entry == "*" or _is_within(host, entry):
        return True
    try:
        exempt = urlsplit(entry if "://" in entry else f"//{entry}")
        has_port = exempt.port in (None, url.port or _DEFAULT_PORTS.get(url.scheme))
    except ValueError:
        return False
    domain = (exempt.hostname or "").lstrip("*.")
    has_host = bool(domain) and (host == domain or host.endswith(f".{domain}"))
    return has_host and has_port and exempt.scheme in ("", "all", url.scheme)


def _is_loopback(host: str) -> bool:
    return host == "localhost" or _is_within(host, "127.0.0.0/8") or _is_within(host, "::1")


def _is_within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False
